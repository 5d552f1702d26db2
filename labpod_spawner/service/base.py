"""Who is asking, and which workspaces they may see. Every route gets its workspaces through here."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any, TypeVar, cast

from jupyterhub.services.auth import HubOAuthenticated
from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, RequestHandler

from ..core.errors import Clash, Refused, Unavailable
from ..core.placement.grant import Defaults
from ..core.placement.pool import Pool
from ..core.requests.request import Request, parse_request
from ..core.status.workload import WorkloadStatus
from ..hub.service_settings import DEFAULTS_PATH
from .change_feed import Subscriber
from .hub_api import UNREACHABLE, Answer, HubApi
from .insides import Insides
from .logins import Login, Logins
from .problems import HubDown, Problem
from .rights import Rights
from .ssh import SshService
from .workspaces import WorkspaceService

T = TypeVar("T")
EVENT_STREAM = "text/event-stream"
STREAM_FOR_S = 240
# As READS_FOR_S, for a stream. It is longer, since every open page asks the Hub this often.
STREAM_LOGIN_S = 30

log = logging.getLogger(__name__)


class Handler(HubOAuthenticated, RequestHandler):
    """The base of every route. It checks the login, and finds the workspaces that the caller may see."""

    login: Login
    _subscriber: Subscriber | None = None
    # This keeps clocks and the history current, and shows that the line is alive.
    redraw_every_s = 30

    @property  # type: ignore[misc]
    def hub_auth(self) -> Logins:
        """The one that knows who a token stands for."""
        return cast(Logins, self.settings["logins"])

    @property
    def rights(self) -> Rights:
        """What the caller may see and do."""
        return self.login.rights

    @property
    def service(self) -> WorkspaceService:
        """The service through which routes see the machine."""
        return cast(WorkspaceService, self.settings["service"])

    @property
    def insides(self) -> Insides:
        """The way into running workspaces."""
        return cast(Insides, self.settings["insides"])

    @property
    def ssh(self) -> SshService:
        """The logins for ssh."""
        return cast(SshService, self.settings["ssh"])

    @property
    def me(self) -> str | None:
        """The caller's user name, or None for a service."""
        return self.rights.me

    @property
    def only_workspace(self) -> tuple[str, str] | None:
        """The user and server of the one workspace that the token was made for, or None for any other login."""
        return self.rights.only_workspace

    @property
    def hub_as_caller(self) -> HubApi:
        """The Hub's API, with the caller's own token."""
        return HubApi(self.hub_auth.api_url, self.login.token)

    @property
    def hub_as_service(self) -> HubApi:
        """The Hub's API, with the service's token."""
        return HubApi(self.hub_auth.api_url, self.hub_auth.api_token)

    @property
    def is_admin(self) -> bool:
        """Whether the caller is an admin of everyone's servers."""
        return self.rights.is_admin

    def check_xsrf_cookie(self) -> None:
        """Checks the XSRF cookie of a read.

        For a change it is put off to `prepare`, where it is known whether a token or a cookie is in use.
        """
        if self.request.method in ("GET", "HEAD"):
            self.hub_auth.check_xsrf_cookie(self)

    def set_default_headers(self) -> None:
        """Forbids caching, guessing the content type, and showing a page in a frame.

        A page on another host may call with a token, as JupyterLab does under `subdomain_host`. For the origin `*`,
        a browser lets no script read an answer that a cookie got.
        """
        if "Authorization" in self.request.headers or self.request.method == "OPTIONS":
            self.set_header("Access-Control-Allow-Origin", "*")
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Content-Security-Policy", "frame-ancestors 'none'")

    def compute_etag(self) -> None:
        """Turns ETags off, since no answer is cached."""
        return None

    async def prepare(self) -> None:
        """Checks the caller's login, and for a change also the XSRF cookie."""
        if self.request.method == "OPTIONS":
            return
        began_at, known = time.monotonic(), await self.identify()
        if known and not self.current_user:
            raise Problem(403, "This login or token lacks the scope access:services!service=labpod.")
        if not known:
            self.ask_for_login()
        elif self.request.method not in ("GET", "HEAD"):
            self.hub_auth.check_xsrf_cookie(self)
            await self._confirm_login(began_at)

    async def identify(self) -> bool:
        """Tells whether the Hub knows the caller. Until this has run, `current_user` would ask the Hub and block."""
        with _asking_the_hub():
            if model := await self.hub_auth.get_user(self, sync=False):
                self.login = model["login"]
        return bool(model)

    async def _confirm_login(self, since: float) -> None:
        """Brings the caller's rights up to that time, or raises Problem if their login has ended."""
        with _asking_the_hub():
            login = await self.hub_auth.login_of(self.login.token, since)
        is_same = login and login.model["name"] == self.login.model["name"]
        if not (login and is_same and self.hub_auth.check_scopes(self.hub_scopes, login.model)):
            raise Problem(403, "This login or token has just ended or changed. Try again.")
        self.login = login

    def options(self, *names: str) -> None:
        """Answers the question that a browser asks, with no token, before it calls another host."""
        self.set_header("Access-Control-Allow-Headers", "Authorization")
        self.set_header("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
        self.set_header("Access-Control-Max-Age", 7200)
        self.set_status(204)

    def ask_for_login(self) -> None:
        """Answers a caller who is not logged in."""
        raise Problem(403, "Log in to the Hub, or send a Hub token in the Authorization header.")

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Logs why a request failed. Tornado would add the query, which may hold a token."""
        request = self.request
        if isinstance(error, HTTPError):
            log.warning(
                "%d %s %.200s: %s", error.status_code, request.method, request.path, error.get_message()
            )
        else:
            log.error("%s %.200s failed.", request.method, request.path, exc_info=error)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        """Answers with a Problem's message, or with the status's usual name for any other error."""
        error = kwargs.get("exc_info", (None, None))[1]
        self.write_problem(
            status_code,
            getattr(error, "message", HTTPStatus(status_code).phrase),
            **getattr(error, "figures", {}),
        )

    def write_problem(self, status_code: int, message: str, **figures: Any) -> None:
        """Sends an error as JSON."""
        self.finish({"status": status_code, "message": message, **figures})

    async def ask(self, blocking: Callable[..., T], *arguments: Any, threads: Executor | None = None) -> T:
        """Runs a blocking call on a thread, and turns its failure into an answer."""
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, blocking, *arguments)
        except Refused as refusal:
            raise Problem(400, str(refusal)) from refusal
        except Clash as busy:
            raise Problem(409, str(busy), "", **busy.figures) from busy
        except Unavailable as error:
            raise Problem(503, str(error), error.detail) from None

    def json_body(self, example: str) -> dict[str, Any]:
        """Returns the request's JSON object, which is empty if there is no body."""
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(self.request.body.strip() or b"{}"), dict):
                return found
        raise Problem(400, f"The body must be a JSON object, such as {example}.")

    @property
    def wants_stream(self) -> bool:
        """Whether the caller asked for server-sent events."""
        return self.request.headers.get("Accept") == EVENT_STREAM

    async def stream(self, draw: Callable[[], Awaitable[object]]) -> None:
        """Sends what `draw` gives, as JSON, and again whenever what it last read has changed."""
        subscriber = self._subscriber = Subscriber()
        ends_at, drawn = time.monotonic() + STREAM_FOR_S, await draw()
        self.set_header("Content-Type", EVENT_STREAM)
        self.set_header("X-Accel-Buffering", "no")
        # Once the stream has begun an error has no way out. The next request gets it.
        with self.settings["change_feed"].subscribed(subscriber), suppress(StreamClosedError, Problem):
            while True:
                self.write(f"data: {json.dumps(drawn)}\n\n")
                await self.flush()
                await subscriber.wait(self.redraw_every_s)
                if self._subscriber is None or time.monotonic() > ends_at:
                    return
                await self._confirm_login(time.monotonic() - STREAM_LOGIN_S)
                drawn = await draw()

    def on_connection_close(self) -> None:
        """Ends the stream, if there is one, because the caller has gone."""
        subscriber, self._subscriber = self._subscriber, None
        if subscriber:
            subscriber.woken.set()

    def follow_the_machine(self) -> None:
        """Makes the stream, if there is one, draw again on any change on the machine."""
        if self._subscriber:
            self._subscriber.user = self._subscriber.workspaces = None

    async def workspaces_of(self, user: str | None) -> list[WorkloadStatus]:
        """Returns one user's workspaces, or with None everyone's and the jobs. A stream follows them from now on."""
        if subscriber := self._subscriber:
            if subscriber.user == user and subscriber.workspaces is not None:
                return subscriber.workspaces
            subscriber.user, subscriber.workspaces = user, None
        if user is None:
            return await self.ask(self.service.everyones)
        return await self.ask(self.service.workspaces, [user])

    def may_read(self, user: str, server: str) -> bool:
        """Returns whether the caller may see that workspace."""
        return self.rights.may_read(user, server)

    def refuse_workspace_token(self) -> None:
        """Raises Problem if the caller has only a workspace's own token."""
        if self.only_workspace:
            raise Problem(403, "A workspace's own token can read only that workspace.")

    def require_admin(self) -> None:
        """Raises Problem unless the caller is an admin."""
        if not self.is_admin:
            raise Problem(403, "Only an admin may do this. It needs the scope admin:servers, with no filter.")

    async def defaults_for(self, user: str, server: str, request: Request) -> Defaults:
        """Asks the Hub for the limits and the image that this start would get. Without a hook, it may not know."""
        body = {"server": server, "user_options": request.to_options()}
        answer = await self.hub_as_service.user("POST", user, DEFAULTS_PATH, body)
        return Defaults(**answer.model) if answer.ok else self.service.defaults

    async def pool(self) -> Pool:
        """Returns the cards as they are now. A workspace's own token may not see them."""
        self.refuse_workspace_token()
        return await self.ask(self.service.pool)

    def readable(self, workspaces: list[WorkloadStatus]) -> list[WorkloadStatus]:
        """Returns those of the workspaces that the caller may read."""
        rights = self.rights
        if not rights.sees_others:
            workspaces = [each for each in workspaces if each.user in rights.names]
        return [
            self._as_shown(each)
            for each in workspaces
            if not each.job_id and rights.may_read(each.user, each.server)
        ]

    def _as_shown(self, workspace: WorkloadStatus) -> WorkloadStatus:
        """Leaves out the news of its owner's jobs, unless the caller may read those."""
        if not workspace.notices or self.rights.may_read_jobs(workspace.user):
            return workspace
        return replace(workspace, notices=tuple(each for each in workspace.notices if each.kind != "job"))

    async def visible_workspaces(self) -> list[WorkloadStatus]:
        """Returns every workspace that the caller may read."""
        whose = self.only_workspace[0] if self.only_workspace else self.me or ""
        return self.readable(await self.workspaces_of(None if self.rights.sees_others else whose))

    async def find_workspace(self, user: str, server: str) -> WorkloadStatus:
        """Returns one workspace. Someone else's gets the same 404 as one that does not exist."""
        if self.may_read(user, server):
            for workspace in await self.workspaces_of(user):
                if workspace.server == server:
                    return self._as_shown(workspace)
            if (user, server) == (self.me, ""):
                return WorkloadStatus(user, server)
            # The Hub knows of workspaces that were never started.
            if (in_hub := await self.hub_as_caller.server("GET", user, server)).ok:
                return _never_started(user, server, in_hub.model)
        raise Problem(404, "There is no such workspace, or it is not yours.")


def require_ok(answer: Answer) -> dict[str, Any]:
    """Returns the model that the Hub answered with, or passes its error on to our caller."""
    if not answer.ok:
        raise Problem(answer.status, answer.message)
    return answer.model


@contextmanager
def _asking_the_hub() -> Iterator[None]:
    """Turns a failure of JupyterHub's own calls to the Hub into HubDown."""
    try:
        yield
    except (HTTPError, *UNREACHABLE) as error:
        if isinstance(error, HTTPError) and error.status_code < 500:
            raise
        raise HubDown(error) from None


def _never_started(user: str, server: str, in_hub: dict[str, Any]) -> WorkloadStatus:
    never_started = WorkloadStatus(user, server, title=in_hub.get("display_name"))
    with suppress(Refused):
        if options := in_hub.get("user_options"):
            return replace(never_started, request=parse_request(options))
    return never_started
