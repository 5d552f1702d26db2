"""What all the spawners of one Hub share, and the threads that keep its event loop free."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, TypeVar

from ..core.errors import StartFailed
from ..scheduling.allocator import Allocator
from ..store.database import BUSY_TIMEOUT_S, TableError
from ..store.records import Account, GrantRecord
from .settings import LabPod

RETRY_AFTER_S = 2
T = TypeVar("T")

log = logging.getLogger(__name__)


class Runtime:
    _by_state_dir: ClassVar[dict[str, "Runtime"]] = {}

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        # A start holds its thread until the server answers, so no form or poll may queue behind one.
        self._threads = ThreadPoolExecutor(512, "labpod")
        self._in_order = ThreadPoolExecutor(1, "labpod-accounts")

    @classmethod
    def of(cls, spawner: Any) -> "Runtime":
        settings = LabPod(config=spawner.config)
        if settings.state_dir not in cls._by_state_dir:
            cls._by_state_dir[settings.state_dir] = spawner._make_runtime(settings)
        return cls._by_state_dir[settings.state_dir]

    async def run(self, blocking: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._threads.submit(blocking, *arguments))

    def rename_user(self, account: Account, new_name: str | None) -> None:
        def rename() -> None:
            # Giving up could hand a deleted user's home to the next user of that name.
            while threading.main_thread().is_alive():
                try:
                    return self.allocator.table.rename_user(account, new_name)
                except StartFailed as error:
                    log.error(
                        "Cannot record yet that %r was renamed or deleted. %s", account.name, error.detail
                    )
                    time.sleep(RETRY_AFTER_S)

        self._in_order.submit(rename)

    async def renames_recorded(self) -> None:
        """Until then, a new user could be mistaken for the last one of that name."""
        try:
            await asyncio.wait_for(asyncio.wrap_future(self._in_order.submit(lambda: None)), BUSY_TIMEOUT_S)
        except asyncio.TimeoutError:
            raise TableError("A user's rename or deletion is still not recorded.") from None

    async def prepare(self, hub_bind_url: str) -> None:
        """Makes whatever running workspaces need of the Hub's process."""

    async def remove_strays(self) -> None:
        """Whatever runs with no grant, unless the service sees to that."""

    async def release_forgotten(self, record: GrantRecord) -> None:
        """The Hub has no server for this grant."""
        raise NotImplementedError
