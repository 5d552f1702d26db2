"""The routes below the server's own `labpod/`."""

from __future__ import annotations

import asyncio
import hmac
import inspect
import json
import os
import re
from typing import Any

from tornado.web import HTTPError, RequestHandler

from . import app_pages, apps, ports, shutdown, sshd, terminals
from .nvml import OwnNvml
from .signs import Signs
from .ssh_refusal import SSH_PATH, SshRefusal


class ForTheService(RequestHandler):
    """A route that takes only the server's own token. Unlike Jupyter's routes, asking it is no sign of use."""

    def initialize(self, server: Any, signs: Signs) -> None:
        """Takes the Jupyter server, and its signs of use."""
        self.server = server
        self.signs = signs

    def check_xsrf_cookie(self) -> None:
        """Does nothing, since no cookie counts here."""

    def prepare(self) -> None:
        """Refuses any other token."""
        own, given = os.environ.get("JUPYTERHUB_API_TOKEN"), self.request.headers.get("Authorization", "")
        if not (own and hmac.compare_digest(given.encode(), f"token {own}".encode())):
            raise HTTPError(403)


class Use(ForTheService):
    """The route labpod/use."""

    async def get(self) -> None:
        """Answers with the last sign of use, and with the times at which we wrote to the terminals."""
        used_at = await asyncio.get_running_loop().run_in_executor(None, self.signs.latest)
        self.finish({"used_at": used_at, "warned_at": list(self.signs.warned_at)})


class Warnings(ForTheService):
    """The route labpod/warnings."""

    def post(self) -> None:
        """Shows a line in every terminal."""
        self.signs.note_warning()
        terminals.tell_all(json.loads(self.request.headers["Labpod-Parts"]))


class Inside(ForTheService):
    """The route labpod/inside."""

    async def get(self) -> None:
        """Answers with the kernels, the ports that are listening, and what the image lacks for ssh and apps."""
        sessions = self.server.session_manager.list_sessions()
        notebooks = {
            each["kernel"]["id"]: each["path"]
            for each in (await sessions if inspect.isawaitable(sessions) else sessions)
        }
        manager = self.server.kernel_manager
        leaders = {
            kernel_id: getattr(getattr(manager.get_kernel(kernel_id), "provisioner", None), "pid", 0) or 0
            for kernel_id in manager.list_kernel_ids()
        }
        sessions_of, listening = await asyncio.get_running_loop().run_in_executor(
            None, lambda: (ports.sessions(), ports.listening(self.server.port))
        )
        # A kernel leads a session, in which its workers stay even after it has died.
        kernels = [
            {
                "id": name,
                "notebook": notebooks.get(name),
                "pids": sessions_of.get(leader, []) if leader else [],
            }
            for name, leader in leaders.items()
        ]
        self.finish(
            {
                "kernels": kernels,
                "ports": listening,
                "has_proxy": apps.has_proxy(self.server),
                "ssh_user": sshd.user_name(),
                "ssh_lacks": sshd.lacks(),
            }
        )


class Nvml(ForTheService):
    """The route labpod/nvml. It works on the event loop, so that no other route is inside NVML meanwhile."""

    own = OwnNvml()

    def delete(self) -> None:
        """Lets go of the GPU's device nodes."""
        self.own.close()

    def put(self) -> None:
        """Looks for GPUs anew."""
        self.own.close()
        self.own.reopen()


def add_routes(server: Any) -> None:
    """Adds our routes to a Jupyter server."""
    signs, web_app = Signs(os.path.expanduser("~")), server.web_app
    base_url = web_app.settings["base_url"]
    # JupyterLab tells its pages this, and Notebook 7 does not. "Run on a GPU" needs it for the job's folder.
    web_app.settings.setdefault("page_config_data", {})["serverRoot"] = web_app.settings["server_root_dir"]
    shared = {"server": server, "signs": signs}
    routes: list[tuple[str, type, dict[str, Any]]] = [
        ("labpod/use", Use, shared),
        ("labpod/warnings", Warnings, shared),
        ("labpod/inside", Inside, shared),
        ("labpod/nvml", Nvml, shared),
        (apps.INPUT_PATH, apps.InputScript, {"signs": signs}),
        (app_pages.SCRIPT_PATH, app_pages.PrefixScript, {}),
    ]
    if lacking := sshd.lacks():
        why = f"This workspace's image needs {' and '.join(lacking)} for ssh. Please tell your admin."
        routes.append((SSH_PATH, SshRefusal, {"why": why}))
    else:
        from .ssh import SshSocket

        routes.append((SSH_PATH, SshSocket, {"signs": signs}))
    web_app.add_handlers(".*", [(re.escape(base_url + path), *rest) for path, *rest in routes])
    web_app.add_transform(lambda request: apps.ScriptAdder(request, web_app))
    shutdown.count_our_signs(server, signs)
    # An admin's own rewriting of answers needs each one whole.
    is_rewritten = "non_service_rewrite_response" in server.config.get("ServerProxy", {})
    if apps.has_proxy(server) and sshd.has_recent_proxy() and not is_rewritten:
        _carry_apps(web_app, signs)


def _carry_apps(web_app: Any, signs: Signs) -> None:
    """Takes over jupyter-server-proxy's two routes to a port of this workspace."""
    from .app_proxy import AppProxy

    base = re.escape(web_app.settings["base_url"])
    routes = [
        (rf"{base}{path}/([0-9]+)(/.*|)", AppProxy, {"signs": signs, "absolute_url": is_absolute})
        for path, is_absolute in (("proxy", False), ("proxy/absolute", True))
    ]
    web_app.add_handlers(".*", routes)
    # Tornado has put them just before its last rule, and the first that matches wins.
    rules = web_app.default_router.rules
    rules.insert(0, rules.pop(-2))
