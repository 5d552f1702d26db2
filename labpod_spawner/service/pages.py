"""The service's pages. Each has a part that is drawn alone, whenever it changes, to keep the page current."""

import json
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment

from ..core.errors import Busy, Refused
from ..core.placement.grant import Defaults
from ..core.requests.offers import free_instead, opens_on_demand
from ..core.requests.request import Request
from ..core.requests.take import needs_a_restart
from ..core.status.workload import WorkloadStatus
from ..core.wording.reasons import voice
from ..hub.links import ALREADY_ACTIVE, detail_url, safe_start_url, service_url, workspace_path
from ..scheduling.server import Inside
from .actions import Actions
from .gpu_sizes import choices_for

LARGEST_HOMES = 10
LONGEST_LIST = 50
SAID_COOKIE = "labpod-said"
MAX_SAID = 600
INSIDE_LASTS_S = 10


@dataclass(frozen=True)
class Links:
    """Makes the links that templates use."""

    base_url: str

    @property
    def overview(self) -> str:
        """The link to the GPUs page."""
        return service_url(self.base_url)

    @property
    def jobs(self) -> str:
        """The link to the Jobs page."""
        return f"{self.overview}jobs"

    @property
    def calendar(self) -> str:
        """The link to the calendar."""
        return f"{self.overview}calendar"

    @property
    def fair_share(self) -> str:
        """The link to the Fair share page."""
        return f"{self.overview}fair-share"

    @property
    def notifications(self) -> str:
        """The link to the Notifications page."""
        return f"{self.overview}notifications"

    def job(self, user: str, job_id: str) -> str:
        """Returns the link to one job's page."""
        return f"{self.jobs}/{self.job_path(user, job_id)}"

    def job_path(self, user: str, job_id: str) -> str:
        """Returns USER/ID, by which a button names a job."""
        return workspace_path(user, job_id)

    def detail(self, workspace: WorkloadStatus) -> str:
        """Returns the link to the workspace's page, or to that of the job that it stands for."""
        if workspace.job_id:
            return self.job(workspace.user, workspace.job_id)
        return detail_url(self.base_url, workspace.user, workspace.server)

    def open(self, workspace: WorkloadStatus) -> str:
        """Returns the link to the workspace's running server."""
        return f"{self.base_url}user/{workspace_path(workspace.user, workspace.server)}/"

    def app(self, workspace: WorkloadStatus, port: int) -> str:
        """Returns the link to the web app on one of the workspace's ports."""
        return f"{self.open(workspace)}proxy/{port}/"

    def ssh(self, workspace: WorkloadStatus) -> str:
        """Returns the link to which the workspace's ssh section posts."""
        return f"{self.overview}ssh/{self.path(workspace)}"

    def form(self, workspace: WorkloadStatus) -> str:
        """Returns the link to the form that starts the workspace."""
        return f"{self.base_url}hub/spawn/{workspace_path(workspace.user, workspace.server)}"

    def ask(self, action: str, workspace: WorkloadStatus) -> str:
        """Returns the link to the page that asks before it does this to the workspace. A job's own page asks."""
        if workspace.job_id:
            return self.detail(workspace)
        return f"{self.overview}ask/{action}/{self.path(workspace)}"

    def path(self, workspace: WorkloadStatus) -> str:
        """Returns USER or USER/SERVER, or for a job USER/ID, by which a button names it."""
        if workspace.job_id:
            return self.job_path(workspace.user, workspace.job_id)
        return workspace_path(workspace.user, workspace.server)

    def buttons(self, workspace: WorkloadStatus) -> str:
        """Returns the link to which the buttons of this kind of workload post."""
        return f"{self.overview}do-job" if workspace.job_id else f"{self.overview}do"

    def start(self, workspace: WorkloadStatus, instead: Request | None = None) -> str:
        """Returns the link that starts the workspace with its saved request, or with `instead`.

        With options in its query, the Hub's spawn page starts at once.
        """
        request = instead or workspace.request
        options = request.to_options() if request else {}
        return f"{self.form(workspace)}?{urlencode({f'opt-{key}': value for key, value in options.items()})}"

    def start_safely(self, workspace: WorkloadStatus) -> str:
        """Returns the link that starts the workspace in safe mode."""
        return safe_start_url(self.base_url, workspace.user, workspace.server)


class Page(Actions):
    """The base of every page. `part` names its template, which an open page keeps current if it `is_live`."""

    part: str
    is_live = True

    def initialize(self, part_only: bool = False) -> None:
        """Notes whether this route gives the whole page or only its part."""
        self._part_only = part_only
        self._templates: Environment = self.settings["jinja"]
        self.links = Links(self.settings["base_url"])

    def ask_for_login(self) -> None:
        """Sends the browser to the Hub's login."""
        self.redirect(self.get_login_url())

    def say(self, sentence: str) -> None:
        """Has the next page that this browser loads show a sentence, once."""
        self.set_signed_cookie(
            SAID_COOKIE, sentence[:MAX_SAID], None, path=self.links.overview, max_age=60, httponly=True
        )

    def _take_sentence(self) -> str:
        if said := self.get_signed_cookie(SAID_COOKIE):
            self.clear_cookie(SAID_COOKIE, path=self.links.overview)
            return said.decode()
        if self.get_query_argument(ALREADY_ACTIVE, ""):
            return (
                "It had been started already, so your new choice was not applied. Stop it first to change it."
            )
        return ""

    async def content(self, *names: Any, **named: Any) -> dict[str, Any]:
        """Returns the values for `part`, and the page's `page_title`."""
        raise NotImplementedError

    def part_to_draw(self, values: dict[str, Any]) -> str:
        """Returns the template that draws what has changed since the last call."""
        return self.part

    async def get(self, *names: Any) -> None:
        """Answers with the whole page, with its part, or with a stream of its part."""

        async def values() -> dict[str, Any]:
            warnings = self.service.warnings if self.is_admin else ()
            return {**await self.content(*names), "links": self.links, "me": self.me, "warnings": warnings}

        async def part() -> str:
            shown = await values()
            return self._templates.get_template(self.part_to_draw(shown)).render(shown)

        if not self._part_only:
            prefix, shown = self.links.overview, {**await values(), "said": self._take_sentence()}
            part_url = (
                f"{prefix}parts/{(self.request.uri or '').removeprefix(prefix)}" if self.is_live else None
            )
            self._show_in_hub_page("labpod/page.html", part=self.part, part_url=part_url, **shown)
        elif self.wants_stream:
            await self.stream(part)
        else:
            self.finish(await part())

    def write_problem(self, status_code: int, message: str, **figures: int) -> None:
        """Shows an error on the Hub's error page."""
        self._show_in_hub_page("error.html", status_code=status_code, status_message="", message=message)

    def _show_in_hub_page(self, name: str, **values: Any) -> None:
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
            "xsrf_token": self.xsrf_token.decode(),
        }
        self.finish(self._templates.get_template(name).render(page | self.settings["template_vars"] | values))


class Overview(Page):
    """The GPUs page."""

    part = "labpod/overview_part.html"

    async def content(self) -> dict[str, Any]:
        """Returns the cards, the queue, and the workspaces and homes that the caller may see."""
        self.refuse_workspace_token()
        board = await self.ask(self.service.board, await self.workspaces_of(None))
        self.is_live = not self.get_query_argument("all", "")
        visible = self.readable(board.holders_first)
        return {
            "page_title": "GPUs",
            "board": board,
            "waiters": self._shortened(board.waiters),
            "workspaces": self._shortened(visible),
            "workspace_count": len(visible),
            "may_see": self.rights.may_see,
            "is_admin": self.is_admin,
            "homes": (await self.ask(self.service.homes))[:LARGEST_HOMES] if self.is_admin else (),
            "show_holders": self.service.policy.show_holders,
        }

    def _shortened(self, workspaces: list[WorkloadStatus]) -> list[WorkloadStatus]:
        """Returns the first ones and the caller's own. The page with all of them is not kept current."""
        if not self.is_live:
            return workspaces
        me = self.me
        return workspaces[:LONGEST_LIST] + [each for each in workspaces[LONGEST_LIST:] if each.user == me]


class Home(Page):
    """The section on the Hub's home page."""

    part = "labpod/home_part.html"

    async def content(self) -> dict[str, Any]:
        """Returns the caller's own workspaces."""
        return {"workspaces": self.readable(await self.workspaces_of(self.me or ""))}


class Detail(Page):
    """One workspace's page."""

    part = "labpod/detail_part.html"
    # A stream draws the page many times, and asks the Hub once for each request's defaults.
    _asked: tuple[Request | None, Defaults | None] = None, None
    _largest: tuple[object, tuple[int, int] | None] = None, None
    _inside: tuple[object, object, float, dict[str, Any]] = None, None, 0, {}
    _drawn: dict[str, Any] | None = None

    def part_to_draw(self, values: dict[str, Any]) -> str:
        """Returns the template of the GPU's figures if only they have changed, and otherwise the whole part."""
        before, self._drawn = self._drawn, values
        if before and before["workspace"].devices != values["workspace"].devices:
            old = before["workspace"]
            but_for_gpu = replace(values["workspace"], devices=old.devices, activity=old.activity)
            if values | {"workspace": but_for_gpu} == before and _cards(old) == _cards(values["workspace"]):
                return "labpod/gpu_use_part.html"
        return self.part

    async def content(self, user: str, server: str) -> dict[str, Any]:
        """Returns the workspace and, if it waits, why it does and what would start now."""
        workspace = await self.find_workspace(user, server)
        choices = dict(await self._ways_in(workspace))
        if workspace.grant and workspace.grant.mode == "shared":
            choices["largest"] = await self._largest_share(workspace)
        access = workspace.gpu_access
        if access.can_change and not (workspace.devices or workspace.place or access.is_arriving):
            self.follow_the_machine()
            choices["gpu_choices"] = await self.ask(choices_for, self.service, workspace)
            choices["ticked"] = self.get_query_argument("choice", "")
        if access.can_change and workspace.place and workspace.limits:
            choices["gpu_arrives"] = not needs_a_restart(workspace.place.request, workspace.limits)
        if workspace.waiting or workspace.place:
            choices["gpus_move"] = await self.ask(self.service.why_gpus_stay) is None
            self.refuse_workspace_token()
            choices["cpu_is_offered"] = "none" in (await self.ask(self.service.policy_of, user)).gpu_modes
        if workspace.waiting and workspace.request:
            self.follow_the_machine()
            if workspace.request != self._asked[0]:
                defaults = await self.defaults_for(user, workspace.server, workspace.request)
                self._asked = workspace.request, defaults
            choices |= await self.ask(self._choices, workspace, *self._asked)
        choices |= voice(None if user == self.me else user)
        return {
            "page_title": workspace.name or ("My Server" if user == self.me else user),
            "workspace": workspace,
            **choices,
        }

    async def _ways_in(self, workspace: WorkloadStatus) -> dict[str, Any]:
        """Returns its kernels, ports and ssh keys.

        A stream asks again at once for a new GPU process, and soon after RAM or CPU moved, as when an app has started.
        """
        facts = workspace.state, {each.pid for each in workspace.processes or ()}
        known, resources, asked_at, found = self._inside
        if facts != known or (
            resources != workspace.resources and time.monotonic() - asked_at > INSIDE_LASTS_S
        ):
            found = await self.ask(self._look_inside, workspace, found.get("inside"))
            self._inside = facts, workspace.resources, time.monotonic(), found
        return found

    def _look_inside(self, workspace: WorkloadStatus, before: Inside | None) -> dict[str, Any]:
        user, server = workspace.user, workspace.server
        found: dict[str, Any] = {}
        if workspace.state == "running":
            # A server that is slow once must not take a field away from someone who is typing in it.
            found["inside"] = self.insides.look(user, server) or before
        if self.ssh.is_on and user == self.me and not self.only_workspace:
            found["ssh_logins"] = self.ssh.logins_of(user, server)
        return found

    async def _largest_share(self, workspace: WorkloadStatus) -> tuple[int, int] | None:
        """Returns the most that the share could have. A stream asks again only if its room may have changed."""
        facts = workspace.grant, workspace.state, self.service.room_stamp()
        if facts != self._largest[0]:
            self._largest = (
                facts,
                await self.ask(self.service.largest_share, workspace.user, workspace.server),
            )
        return self._largest[1]

    def _choices(self, workspace: WorkloadStatus, request: Request, defaults: Defaults) -> dict[str, Any]:
        """Says why a saved request would not start now, and what would."""
        pool = self.service.pool_for(workspace.user, workspace.server)
        choices: dict[str, Any] = {}
        start = partial(self.service.check_start, workspace.user, workspace.server, defaults=defaults)
        try:
            start(request)
        except (Busy, Refused) as error:
            choices.update(obstacle=error.why, smaller=free_instead(request, pool, defaults))
            if self.service.why_gpus_stay() is None and opens_on_demand(request, start):
                choices["on_demand"] = replace(request, on_demand=True)
        return choices


def _cards(workspace: WorkloadStatus) -> list[int | None]:
    return [device.card_index for device in workspace.devices]
