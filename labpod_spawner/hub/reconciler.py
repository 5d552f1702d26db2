"""The upkeep that only the Hub can do, since only it knows which servers it has."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from jupyterhub import orm
from tornado.ioloop import PeriodicCallback

from ..core.errors import StartFailed
from ..store.records import Account, GrantRecord
from .accounts import account_of
from .links import SERVICE_NAME
from .runtime import Runtime

KEEP_EVERY_S = 2
SERVICE_POLL_S = 1

log = logging.getLogger(__name__)


class HubReconciler:
    def __init__(self, hub: Any, runtime: Callable[[], Runtime]) -> None:
        self._hub, self._runtime = hub, cache(runtime)
        self._releasing: dict[str, asyncio.Task[None]] = {}

    def start(self) -> None:
        PeriodicCallback(self._keep, KEEP_EVERY_S * 1000).start()

    async def _keep(self) -> None:
        if self._hub.http_server is None:  # It is still starting.
            return
        self._watch_the_service()
        runtime = self._runtime()
        try:
            await runtime.prepare(self._hub.hub.bind_url)
            await runtime.renames_recorded()
            live, tickets = await runtime.run(runtime.allocator.table.snapshot)
            await self._follow_groups(
                {each.workspace.account for each in live} | {each.workspace.account for each in tickets}
            )
        except StartFailed:
            return  # The service logs why.
        # The Hub has a server from before its grant until after it. So this must be read second.
        known = self._servers() if live else set()
        for record in live:
            forgotten = (record.workspace.account.key, record.workspace.server) not in known
            if forgotten and record.id not in self._releasing:
                self._releasing[record.id] = asyncio.create_task(self._release(record))
        with suppress(StartFailed):
            await runtime.remove_strays()

    async def _follow_groups(self, accounts: set[Account]) -> None:
        """The service reads each waiter's and holder's groups from the table."""
        if not accounts:
            return
        groups: dict[str, list[str]] = {}
        for user, group in self._hub.db.query(orm.User.name, orm.Group.name).join(orm.User.groups):
            groups.setdefault(user, []).append(group)
        for account in accounts:
            if (now := tuple(sorted(groups.get(account.name, ())))) != account.groups:
                await self._runtime().run(
                    self._runtime().allocator.table.set_groups, replace(account, groups=now)
                )

    def _servers(self) -> set[tuple[str, str | None]]:
        rows = (
            self._hub.db.query(orm.User.id, orm.User.created, orm.User.name, orm.Spawner.name.label("server"))
            .join(orm.Spawner, orm.Spawner.user_id == orm.User.id)
            .filter(orm.Spawner.server_id.is_not(None))
        )
        return {(account_of(row).key, row.server) for row in rows}

    async def _release(self, record: GrantRecord) -> None:
        runtime = self._runtime()
        try:
            await runtime.release_forgotten(record)
        except StartFailed as error:
            log.warning("%r's grant will be released later. %s", record.workspace.account.name, error.detail)
        finally:
            del self._releasing[record.id]

    def _watch_the_service(self) -> None:
        """The Hub starts a dead service again, but by itself looks only every 30 s, and has no setting for that."""
        process = getattr(self._hub.tornado_settings["services"].get(SERVICE_NAME), "spawner", None)
        if process is not None and process.poll_interval != SERVICE_POLL_S:
            process.poll_interval = SERVICE_POLL_S
            process.start_polling()
