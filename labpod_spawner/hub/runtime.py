"""What all the spawners of one Hub share, and the threads that keep its event loop free."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ..core.errors import StartFailed
from ..host import kit
from ..lifecycle.machine import Machine
from ..lifecycle.watch import Watch
from ..store.records import Account
from .settings import LabPod

T = TypeVar("T")

log = logging.getLogger(__name__)


class Runtime:
    _by_state_dir: ClassVar[dict[str, "Runtime"]] = {}

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.watch = Watch(machine)
        # A start holds its thread until the server answers, so no form or poll may queue behind one.
        self._threads = ThreadPoolExecutor(512, "labpod")
        self._in_order = ThreadPoolExecutor(1, "labpod-accounts")
        self._relay: asyncio.AbstractServer | None = None
        self._opening = asyncio.Lock()

    @classmethod
    def of(cls, spawner: Any) -> "Runtime":
        settings = LabPod(config=spawner.config)
        if settings.state_dir not in cls._by_state_dir:
            machine = Machine(Path(settings.state_dir), spawner.podman_url, settings.policy())
            cls._by_state_dir[settings.state_dir] = cls(machine)
        return cls._by_state_dir[settings.state_dir]

    async def run(self, blocking: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._threads.submit(blocking, *arguments))

    def rename_user(self, account: Account, new_name: str | None) -> None:
        def rename() -> None:
            try:
                self.machine.table.rename_user(account, new_name)
            except StartFailed as error:
                log.error("Could not record that %s was renamed or deleted. %s", account.name, error.detail)

        self._in_order.submit(rename)

    async def renames_recorded(self) -> None:
        """Until then, a new user could be mistaken for the last one of that name."""
        await asyncio.wrap_future(self._in_order.submit(lambda: None))

    async def open_kit(self, hub_bind_url: str) -> None:
        async with self._opening:
            if self._relay is None:
                folder = self.machine.kit_dir
                try:
                    await self.run(kit.write_kit, folder)
                    self._relay = await kit.relay_to_hub(await self.run(kit.listen, folder), hub_bind_url)
                except OSError as error:
                    raise StartFailed(
                        "The Hub cannot write its own files. Please tell your admin.",
                        f"{error}. The Hub must be able to write to c.LabPod.state_dir.",
                    ) from error
