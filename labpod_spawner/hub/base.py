"""The spawner that both engines' spawners extend. It hands JupyterHub's calls to the lifecycle, on other threads."""

import asyncio
import gc
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from jupyterhub import orm
from sqlalchemy.orm import object_session
from traitlets import TraitError, default
from traitlets.config import Config, LoggingConfigurable

from ..core.errors import StartFailed, Unavailable
from ..core.placement.grant import Defaults
from ..core.requests.request import Request
from ..core.status.standing import budget_line
from ..core.status.workload import QueuePlace
from ..core.wording.reasons import because
from ..scheduling.engine import Abort, Start
from ..scheduling.estimator import for_the_form
from ..store.records import Account, Job, Run
from ..workspace.job_command import PRIVATE_FOLDER, encode
from ..workspace.laptop import LOGOUT_PATH
from . import accounts, compat, forwarding, interruptions, ssh_refusal
from .compat import admin_panel
from .defaults import AccountHandler, DefaultsHandler
from .form import FormFacts
from .fresh_form import FreshFormHandler
from .jobs import CheckJobHandler, StartJobHandler
from .links import ACCESS_SCOPE, FORM_PATH, MAX_NOTE
from .logout import LogoutHandler
from .mail_settings import mail_settings
from .options import OptionsMixin
from .progress import Progress
from .runtime import Runtime
from .service_settings import ACCOUNT_PATH, DEFAULTS_PATH, JOBS_PATH, ServiceSettings
from .settings import LabPod

BOOT_TIMEOUT_S = 120
# What `start()` returns for a job. A subclass may expect a URL.
NO_SERVER = "http://127.0.0.1:0"
S = TypeVar("S", bound="BaseSpawner")


@cache
def mend_the_hub() -> None:
    """Installs our changes to the Hub's own handlers. A second call does nothing."""
    admin_panel.mend(Runtime.all_renames_recorded)
    interruptions.mend()
    compat.add_api_route(f"/api/users/([^/]+){DEFAULTS_PATH}", DefaultsHandler)
    compat.add_api_route(f"/api/users/([^/]+){ACCOUNT_PATH}", AccountHandler)
    compat.add_api_route(f"/api/users/([^/]+){FORM_PATH}([^/]*)", FreshFormHandler)
    compat.add_api_route(f"/api/users/([^/]+){JOBS_PATH}", CheckJobHandler)
    compat.add_api_route(rf"/api/users/([^/]+){JOBS_PATH}/(\d+(?:_\d+)?)", StartJobHandler)
    compat.add_api_route(f"{forwarding.PATH}.*", forwarding.ForwardingHandler)
    compat.add_api_route(f"/api/{LOGOUT_PATH}", LogoutHandler)
    compat.add_route_outside_hub(ssh_refusal.PATTERN, ssh_refusal.NotRunningHandler)
    compat.before_each_stop(lambda spawner, *asked: setattr(spawner, "_stopped_by", asked))
    # A full search for garbage holds up the event loop, and most of it would go through modules, which stay.
    gc.freeze()


class BaseSpawner(OptionsMixin):
    """Starts, polls and stops a workspace on any engine. An engine's spawner fills in the first group of methods."""

    # The module whose `__main__` runs the service on this engine.
    _service_module: ClassVar[str]
    # Advice for settings that another spawner has and this one lacks, by their name.
    _instead: ClassVar[Mapping[str, str]] = {}
    # The user or service that asked the Hub for the stop that is under way, and the reason that they gave.
    _stopped_by: tuple[Any, str] = None, ""
    # Whether someone's request to stop is cancelling a start.
    _cancelling = False
    # Set on a spawner that was made to start this job, and nothing else.
    _job: Job | None = None

    @property
    def ready(self) -> bool:
        """Whether the server can be used. The Hub takes a cancelled start for a ready one until it has stopped it."""
        return not self._cancelling and bool(super().ready)

    def _make_runtime(self) -> Runtime:
        """Opens the engine, once for the whole Hub."""
        raise NotImplementedError

    def _engine_settings(self) -> dict[str, Any]:
        """Returns the engine's own fields of `ServiceSettings`."""
        raise NotImplementedError

    def _spec(self) -> Any:
        """Returns what the engine needs besides the run to make this start's container."""
        raise NotImplementedError

    async def _url_of(self, run: Run) -> str | None:
        """Returns the address at which the proxy reaches a run's server."""
        raise NotImplementedError

    def _grace_s(self, *, by_owner: bool, now: bool = False) -> int:
        """Returns the time from SIGTERM to SIGKILL at a stop."""
        raise NotImplementedError

    async def _check_job(self, cwd: str | None) -> None:
        """Raises Refused if a job of this user's could not run, or not in this folder."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        """Raises TraitError for a setting with which this engine cannot work."""

    def _settings_without_effect(self) -> Iterator[str]:
        """Says which of the admin's settings do nothing on this engine, each with what to do instead."""
        yield from ()

    # Settings

    @classmethod
    def _engine_class(cls) -> "type[BaseSpawner]":
        """Returns our own class that this one is, or that an admin's subclass extends."""
        return next(each for each in cls.__mro__ if "_service_module" in vars(each))

    @classmethod
    def _for_settings(cls: type[S], config: Config) -> S:
        """Returns a spawner with no user, which can tell the settings. A subclass's constructor may need a user."""
        spawner = cls.__new__(cls)
        LoggingConfigurable.__init__(spawner, config=config)
        try:
            spawner._check_settings()
            spawner._engine_settings()
            spawner._defaults()
        except Exception as error:
            if isinstance(error, TraitError) or cls is cls._engine_class():
                raise
            # The subclass works a setting out from the user.
            return cast(S, cls._engine_class()._for_settings(config))
        return spawner

    def _service_settings(self, **fields: Any) -> ServiceSettings:
        """Returns the settings of the whole hub, whichever user's spawner this is."""
        shared = self._for_settings(self.config)
        settings = LabPod(config=self.config)
        return ServiceSettings(
            policy=settings.policy(),
            defaults=shared._defaults(),
            state_dir=Path(settings.state_dir),
            notice_webhook=settings.notice_webhook,
            mail=mail_settings(settings),
            **{**shared._engine_settings(), **fields},
        )

    @default("poll_interval")
    def _default_poll_interval(self) -> int:
        return 5

    @default("http_timeout")
    def _default_http_timeout(self) -> int:
        return BOOT_TIMEOUT_S

    @default("server_token_scopes")
    def _default_server_token_scopes(self) -> Any:
        """The `server` role's, and the service, where such a token reads only its own workspace."""
        return lambda it: [*orm.Role.find(object_session(it.orm_spawner), "server").scopes, ACCESS_SCOPE]

    @default("oauth_client_allowed_scopes")
    def _default_oauth_client_allowed_scopes(self) -> list[str]:
        """For the status bar item in JupyterLab."""
        return [ACCESS_SCOPE]

    # The table

    @cached_property
    def _runtime(self) -> Any:
        runtime = Runtime.of(self)
        accounts.follow_changes("table", runtime.rename_user)
        mend_the_hub()
        return runtime

    @property
    def _workspace(self) -> tuple[Account, str]:
        return accounts.with_groups(self.user), self.name

    async def _form_facts(self, defaults: Defaults, model: str) -> FormFacts:
        runtime: Runtime = self._runtime
        account, server = self._workspace

        def gather() -> FormFacts:
            workspace = runtime.table.workspace(account, server)
            allocations = runtime.allocator.for_form(account, workspace)
            offers = allocations.offers(account, workspace, defaults, None)
            figures = allocations.offers(
                account, workspace, defaults, model if model in offers.models else None
            )
            facts = FormFacts(
                offers,
                figures,
                seat=allocations.open_seat(account),
                notices=allocations.maintenance(),
                gpus_move=runtime.allocator.engine.why_gpus_stay() is None,
                budget=budget_line(allocations.fair.use(account)),
                exceptions=[each.notice for each in allocations.fair.exceptions(account.name)],
            )
            if ticket := allocations.ticket_of(workspace):
                position = allocations.positions().get(ticket.workload.id)
                return replace(facts, place=QueuePlace(position, ticket.request, 0))
            last_message = workspace.said if workspace and not workspace.waiting else None
            return replace(facts, last_message=last_message, expected=for_the_form(runtime.allocator))

        return await runtime.run(gather)

    async def rename(self, old_name: str, new_name: str) -> None:
        """Moves a named server's saved request to its new name."""
        await self._runtime.run(self._runtime.table.rename_server, self._workspace[0], old_name, new_name)

    async def delete_forever(self) -> None:
        """Forgets a deleted server's saved request and ticket. The home stays."""
        await self._runtime.run(self._runtime.table.rename_server, *self._workspace, None)

    # Start, poll and stop

    @cached_property
    def _abort(self) -> Abort:
        """Ends the start that is under way. A cancel does not, since the Hub also cancels when it shuts down."""
        return Abort()

    @cached_property
    def _progress(self) -> Progress:
        return Progress()

    def _become_job(self, job: Job) -> None:
        """Makes `start()` run the job in place of a server. It has no token."""
        self._job = job

    def _job_argument(self) -> str | None:
        """Returns the job as its runner takes it. Admins can read that, so the engine mounts the private part."""
        if self._job is None:
            return None
        return encode(
            {
                "cwd": self._job.request.cwd,
                "time_limit_s": self._job.request.time_limit_s,
                "private": PRIVATE_FOLDER,
                "snapshot": self._job.request.snapshot and self._job.request.snapshot.copy,
                "follows": bool(self._job.request.after or self._job.request.after_any),
                "id": self._job.id,
                "attempt": self._job.attempt_number,
                "attempts": self._job.most_attempts if self._job.request.requeue else 1,
                "submitted_at": self._job.submitted_at,
                "grace_s": self._grace_s(by_owner=True),
            }
        )

    async def _start_workspace(self, request: Request) -> str:
        runtime: Runtime = self._runtime
        self._abort = abort = Abort()
        await runtime.turn_to_start()
        await runtime.renames_recorded()
        await runtime.prepare(self.hub.bind_url)
        loop, progress = asyncio.get_running_loop(), self._progress
        start = Start(
            *self._workspace,
            request,
            self._defaults(),
            self._spec(),
            grace_s=self._grace_s(by_owner=True),
            title=self.display_name if self.name and not self._job else None,
            job=self._job.workload if self._job else None,
            report=lambda percent, message: loop.call_soon_threadsafe(progress.add, percent, message),
            abort=abort,
        )
        try:
            run = await runtime.run(runtime.lifecycle.start, start)
        except asyncio.CancelledError:
            # The Hub's own timeout tells the user nothing, and can end a failed start that is still cleaning up.
            if start.failure:
                raise start.failure from None
            raise
        if url := NO_SERVER if self._job else await self._url_of(run):
            return url
        raise StartFailed(because("server_gone"))

    async def _poll_workspace(self) -> int | None:
        runtime: Runtime = self._runtime
        try:
            if self.pending == "check":  # The Hub has just started, and servers are waiting to reach it.
                await runtime.prepare(self.hub.bind_url)
            check = runtime.reconciler.is_running
            return None if await runtime.run(check, *self._workspace, self.poll_interval, self._abort) else 0
        except Unavailable as error:
            # Any other answer would make the Hub forget a server that may be running well.
            self.log.warning("Cannot check on %s. %s", self.user.name, error.detail)
            return None

    async def get_url(self) -> str:
        """Returns the server's address. After a start that a restart cut short, the Hub does not have it."""
        runtime: Runtime = self._runtime
        with suppress(Unavailable):
            run = await runtime.run(runtime.table.run_at, *self._workspace)
            if run and run.location and (url := await self._url_of(run)):
                return url
        return str(self.server.url)

    async def stop(self, now: bool = False) -> None:
        """Stops the workspace, which frees its devices. During an outage, the service does that later."""
        by, note = self._stopped_by
        grace_s = self._grace_s(by_owner=by is self.user, now=now)
        # A service may act for the owner, and our own has given its order already.
        is_another = by is not None and by is not self.user and (by.kind == "user" or note)
        reason = because("stopped", by=by.name, note=note[:MAX_NOTE]) if is_another else None
        self._abort.reason = reason
        self._abort.set()
        runtime: Runtime = self._runtime
        try:
            if workspace := await runtime.run(runtime.table.workspace, *self._workspace):
                await runtime.run(runtime.lifecycle.stop, workspace, reason, grace_s)
        except Unavailable as error:
            self.log.error("%s's workspace will be stopped later. %s", self.user.name, error.detail)

    async def _drop_ticket(self) -> None:
        """Ends the ticket that the start under way is for, if it is for one. Someone has asked to cancel it."""
        table = self._runtime.table

        def drop(account: Account, server: str, options: dict[str, Any]) -> None:
            ticket = (workspace := table.workspace(account, server)) and table.tickets.of(workspace)
            if ticket and ticket.options.items() <= options.items():
                table.tickets.end(ticket, because("start_cancelled"))

        with suppress(Unavailable):
            await self._runtime.run(drop, *self._workspace, dict(self.user_options))

    def clear_state(self) -> None:
        """Forgets the last start. The Hub calls this before each start, and after each stop."""
        super().clear_state()  # type: ignore[no-untyped-call]
        self._abort.set()
        self._abort, self._progress = Abort(), Progress()
        self._stopped_by = None, ""
