"""The Podman engine's part of the runtime: the poll's shared list, and the kit that workspaces mount."""

import asyncio

from ...core.errors import StartFailed
from ...hub.runtime import Runtime
from ...scheduling.reconciler import release_forgotten
from ...scheduling.watch import Watch
from ...store.records import GrantRecord
from . import kit
from .engine import PodmanEngine


class MachineRuntime(Runtime):
    def __init__(self, machine: PodmanEngine) -> None:
        super().__init__(machine)
        self.machine, self.watch = machine, Watch(machine)
        self._relay: asyncio.AbstractServer | None = None
        self._opening = asyncio.Lock()

    async def release_forgotten(self, record: GrantRecord) -> None:
        await self.run(release_forgotten, self.machine, record)

    async def prepare(self, hub_bind_url: str) -> None:
        async with self._opening:
            folder = self.machine.kit_dir
            if self._relay is None or not await self.run(kit.is_whole, folder):
                try:
                    await self.run(kit.write_kit, folder)
                    self._relay = await kit.relay_to(await self.run(kit.listen, folder), hub_bind_url)
                except OSError as error:
                    raise StartFailed(
                        "The Hub cannot write its own files. Please tell your admin.",
                        f"{error}. The Hub must be able to write to c.LabPod.state_dir.",
                    ) from error
