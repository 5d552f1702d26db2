"""The service's pages. Each has a part that is drawn alone, again and again, to keep the page current."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import urlencode

from jinja2 import Template

from ..core.errors import Busy, Refused
from ..core.picker import pick
from ..core.status import WorkspaceStatus
from ..hub.links import detail_url, service_url, workspace_path
from .base import Handler
from .models import gpu_models


@dataclass(frozen=True)
class Links:
    base_url: str

    @property
    def overview(self) -> str:
        return service_url(self.base_url)

    def detail(self, workspace: WorkspaceStatus) -> str:
        return detail_url(self.base_url, workspace.user, workspace.server)

    def open(self, workspace: WorkspaceStatus) -> str:
        return f"{self.base_url}user/{workspace_path(workspace.user, workspace.server)}/"

    def form(self, workspace: WorkspaceStatus) -> str:
        return f"{self.base_url}hub/spawn/{workspace_path(workspace.user, workspace.server)}"

    def start(self, workspace: WorkspaceStatus) -> str:
        """With options in its query, the Hub's spawn page starts at once."""
        options = workspace.request.to_options() if workspace.request else {}
        return f"{self.form(workspace)}?{urlencode({f'opt-{key}': value for key, value in options.items()})}"


class Page(Handler):
    part: ClassVar[str]

    def initialize(self, part_only: bool = False) -> None:
        self._part_only = part_only
        self.links = Links(self.settings["base_url"])

    def ask_for_login(self) -> None:
        self.redirect(self.get_login_url())

    def show(self, title: str, **values: Any) -> None:
        values.update(links=self.links, me=self.me, warnings=self.observer.warnings if self.is_admin else ())
        if self._part_only:
            self.finish(self._template(self.part).render(values))
            return
        prefix = self.links.overview
        part_url = f"{prefix}parts/{self.request.path.removeprefix(prefix)}"
        self._show_in_hub_page(
            "labpod/page.html", page_title=title, part=self.part, part_url=part_url, **values
        )

    def write_problem(self, status_code: int, message: str) -> None:
        self._show_in_hub_page("error.html", status_code=status_code, status_message="", message=message)

    def _template(self, name: str) -> Template:
        template: Template = self.settings["jinja"].get_template(name)
        return template

    def _show_in_hub_page(self, template: str, **values: Any) -> None:
        """With what the Hub's page.html needs."""
        hub_url, user = f"{self.links.base_url}hub/", self.current_user
        escaped = user and json.dumps(user["name"])[1:-1].replace("<", "\\u003c")
        page = {
            "base_url": hub_url,
            "prefix": self.links.base_url,
            "login_url": f"{hub_url}login",
            "logout_url": f"{hub_url}logout",
            "static_url": lambda path, **_: f"{hub_url}static/{path}",
            "user": user and {"name": user["name"], "json_escaped_name": escaped},
            "parsed_scopes": user["scopes"] if user else [],
            "no_spawner_check": True,
        }
        self.finish(self._template(template).render({**page, **self.settings["template_vars"], **values}))


class Overview(Page):
    part = "labpod/overview_part.html"

    async def get(self) -> None:
        pool = await self.pool()
        workspaces = await self.visible_workspaces()
        self.show("GPUs", gpus=gpu_models(pool), driver_down=pool.inventory.fault, workspaces=workspaces)


class Home(Page):
    """The section on the Hub's home page."""

    part = "labpod/home_part.html"

    async def get(self) -> None:
        own = await self.observe(self.observer.workspaces, self.me or "")
        self.show("Workspaces", workspaces=[each for each in own if self.may_read(each.user, each.server)])


class Detail(Page):
    part = "labpod/detail_part.html"

    async def get(self, user: str, server: str | None) -> None:
        workspace = await self.find_workspace(user, server)
        self.show(
            workspace.server or "My Server", workspace=workspace, obstacle=await self._obstacle(workspace)
        )

    async def _obstacle(self, workspace: WorkspaceStatus) -> str | None:
        """Why a saved request would not start now."""
        if not (workspace.waiting and workspace.request):
            return None
        try:
            pick(workspace.request, await self.pool(workspace.user))
        except Busy as busy:
            return busy.reason
        except Refused as refusal:
            return str(refusal)
        return None
