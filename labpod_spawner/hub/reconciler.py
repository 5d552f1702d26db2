"""The upkeep that only the Hub can do, since only it knows its servers, its groups and its spawners' settings."""

import asyncio
import heapq
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from jupyterhub import orm
from jupyterhub.utils import utcnow
from sqlalchemy.exc import SQLAlchemyError
from tornado.ioloop import PeriodicCallback

from ..core.errors import Unavailable
from ..store.records import Account, Run, Ticket
from . import blocking, compat
from .accounts import account_of
from .defaults import defaults_of
from .links import SERVICE_NAME
from .runtime import Runtime

LOOK_EVERY_S = 2
SERVICE_POLL_S = 1
# A function's answer may change with nothing that we can see.
DEFAULTS_LAST_S = 60
# Each takes a new spawner, on the event loop. So a long queue takes longer to go through, and no more of the Hub.
DEFAULTS_AT_ONCE = 5
ACTIVITY_EVERY_S = 5
# How long the Hub's start waits for a table or an engine that does not answer.
FIRST_LOOK_WITHIN_S = 10

log = logging.getLogger(__name__)


class HubReconciler:
    """Tells the table of changes in the Hub, and stops the workspaces that the Hub has no server for."""

    def __init__(self, hub: Any, runtime: Callable[[], Runtime]) -> None:
        self._hub = hub
        self._runtime = cache(runtime)
        self._stopping: dict[str, asyncio.Task[None]] = {}
        self._asked_at: dict[tuple[Account, int], float] = {}
        self._without_ssh: set[str] = set()
        self._active_at = -math.inf

    def start(self) -> None:
        """Begins to look, on the Hub's event loop."""
        PeriodicCallback(self._look, LOOK_EVERY_S * 1000).start()
        PeriodicCallback(self._prepare_for_forms, LOOK_EVERY_S * 1000).start()
        compat.once_users_are_loaded(self._hub, self._first_look)

    async def _first_look(self) -> None:
        """Comes before the queue can start a blocked user's work, and before an idle culler's first round."""
        try:
            await asyncio.wait_for(self._follow_users(), FIRST_LOOK_WITHIN_S)
        except Exception as error:  # The Hub must start all the same, and each later look does this again.
            log.warning(
                "Cannot see to blocked users and activity yet: %s", getattr(error, "detail", repr(error))
            )

    async def _follow_users(self) -> None:
        runtime = self._runtime()
        await runtime.renames_recorded()
        # The last Hub may have been killed between its deletion of a user and our record of that.
        for owner in (await runtime.run(runtime.table.owners_by_name)).values():
            if owner.is_leaving and owner.account.key not in self._keys():
                await runtime.run(runtime.table.rename_user, owner.account, None)
        if blocked := set(self._hub.authenticator.blocked_users):
            await runtime.run(blocking.end_ssh, runtime.table, blocked - self._without_ssh)
            self._without_ssh = blocked
            await runtime.run(blocking.end_work, runtime.table, blocked)
        if time.monotonic() - self._active_at >= ACTIVITY_EVERY_S:
            self._note_activity(*await runtime.run(runtime.table.snapshot))

    def _note_activity(self, live: Sequence[Run], tickets: Sequence[Ticket]) -> None:
        """Counts a job that runs, and anything that waits, as its owner's activity. A culler would delete them."""
        self._active_at = time.monotonic()
        busy = [each.workload for each in live if each.workload.is_job]
        busy += [each.workload for each in tickets if not each.paused]
        if names := {each.account.name for each in busy}:
            for user in self._hub.db.query(orm.User).filter(orm.User.name.in_(names)):
                user.last_activity = utcnow(with_tz=False)
            try:
                self._hub.db.commit()
            except SQLAlchemyError as error:
                # The Hub has one session, which would refuse every request until this.
                self._hub.db.rollback()
                log.warning("Cannot note the activity of those who have jobs: %s", type(error).__name__)

    async def _look(self) -> None:
        if not compat.is_serving(self._hub):
            return
        compat.poll_service_every(self._hub, SERVICE_NAME, SERVICE_POLL_S)
        runtime = self._runtime()
        try:
            await self._follow_users()
            await runtime.prepare(self._hub.hub.bind_url)
            live, tickets = await runtime.run(runtime.table.snapshot)
            everyones: list[Run | Ticket] = [*live, *tickets]
            await self._follow_groups({each.workload.account for each in everyones})
            await self._follow_defaults(tickets)
            await self._follow_titles()
        except Unavailable:
            return  # The service logs why.
        # The Hub has a server from before its run until after it. So this must be read second.
        known = self._servers() if live else set()
        for run in live:
            workspace = run.workload
            forgotten = not workspace.is_job and (workspace.account.key, workspace.server) not in known
            if forgotten and run.id not in self._stopping:
                self._stopping[run.id] = asyncio.create_task(self._stop(run))

    async def _prepare_for_forms(self) -> None:
        """Apart from the other upkeep, which must not wait for a driver that hangs."""
        if compat.is_serving(self._hub):
            with suppress(Unavailable):
                await self._runtime().run(self._runtime().allocator.prepare_for_forms)

    async def _follow_groups(self, accounts: set[Account]) -> None:
        """Stores each waiter's and holder's groups, which the service reads from the table."""
        if not accounts:
            return
        runtime = self._runtime()
        groups: dict[str, list[str]] = {}
        for user, group in self._hub.db.query(orm.User.name, orm.Group.name).join(orm.User.groups):
            groups.setdefault(user, []).append(group)
        for account in accounts:
            if (now := tuple(sorted(groups.get(account.name, ())))) != account.groups:
                await runtime.run(runtime.table.set_groups, replace(account, groups=now))

    async def _follow_titles(self) -> None:
        """Stores the names that owners typed for their named servers. The Hub tells a spawner only of a new slug."""
        if not self._hub.allow_named_servers:
            return
        runtime = self._runtime()
        overview = await runtime.run(runtime.table.overview)
        rows = self._hub.db.query(orm.User.name, orm.Spawner.name, orm.Spawner.display_name)
        typed = rows.join(orm.Spawner, orm.Spawner.user_id == orm.User.id).filter(
            orm.Spawner.display_name != orm.Spawner.name
        )
        titles = {(user, server): title for user, server, title in typed}
        for workspace, _ in overview:
            title = titles.get(workspace.names, workspace.server)
            if workspace.server and title != (workspace.title or workspace.server):
                await runtime.run(runtime.table.set_title, workspace, title)

    async def _follow_defaults(self, tickets: Sequence[Ticket]) -> None:
        """Stores what each waiter's start would get, after a restart, a change of groups, or a while."""
        now = time.monotonic()
        waiting = {(each.workload.account, each.workload.id): each for each in tickets}
        self._asked_at = {key: self._asked_at.get(key, -math.inf) for key in waiting}
        for key in heapq.nsmallest(DEFAULTS_AT_ONCE, waiting, key=self._asked_at.__getitem__):
            if now - self._asked_at[key] > DEFAULTS_LAST_S:
                self._asked_at[key] = now
                await self._ask_for_defaults(waiting[key])

    async def _ask_for_defaults(self, ticket: Ticket) -> None:
        runtime, workload = self._runtime(), ticket.workload
        job = await runtime.run(runtime.table.jobs.get, workload.job_id) if workload.is_job else None
        if (user := self._hub.users.get(workload.account.name)) is None:
            return
        try:
            found = await defaults_of(
                user, job.request.server if job else workload.server or "", ticket.options
            )
        except Exception as error:  # The admin's own code. The start will fail, and say so.
            log.warning("Cannot work out %r's limits: %s", user.name, getattr(error, "detail", error))
            return
        if (defaults := runtime.allocator.unless_usual(found)) != ticket.defaults:
            await runtime.run(lambda: runtime.table.tickets.change(ticket, defaults=defaults))
            if job:
                await runtime.run(runtime.table.jobs.set_defaults, job, defaults)
        await asyncio.sleep(0)

    def _keys(self) -> set[str]:
        return {
            account_of(row).key for row in self._hub.db.query(orm.User.id, orm.User.created, orm.User.name)
        }

    def _servers(self) -> set[tuple[str, str | None]]:
        rows = (
            self._hub.db.query(orm.User.id, orm.User.created, orm.User.name, orm.Spawner.name.label("server"))
            .join(orm.Spawner, orm.Spawner.user_id == orm.User.id)
            .filter(orm.Spawner.server_id.is_not(None))
        )
        return {(account_of(row).key, row.server) for row in rows}

    async def _stop(self, run: Run) -> None:
        runtime = self._runtime()
        try:
            await runtime.run(runtime.lifecycle.stop_forgotten, run)
        except Unavailable as error:
            log.warning("%r's workspace will be stopped later. %s", run.workload.account.name, error.detail)
        finally:
            del self._stopping[run.id]
