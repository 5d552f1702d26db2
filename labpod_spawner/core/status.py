"""What the service reports, and the protocol through which an engine supplies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from .grant import Grant, Limits
from .inventory import Inventory, Process
from .pool import Pool
from .request import Request

WorkspaceState = Literal["stopped", "queued", "starting", "running", "stopping"]


@dataclass(frozen=True)
class DeviceUse:
    """One granted device. `processes` are the workspace's own, or None if the driver would not say."""

    uuid: str
    card_index: int | None
    processes: tuple[Process, ...] | None

    @property
    def used_mb(self) -> int | None:
        if self.processes is None or any(process.used_mb is None for process in self.processes):
            return None
        return sum(process.used_mb or 0 for process in self.processes)


@dataclass(frozen=True)
class Refusal:
    """An allocation that the cap refused."""

    asked_mb: int
    left_mb: int
    age_s: float


@dataclass(frozen=True)
class Activity:
    """What watching a workspace over time adds. `history_mb` is its peak VRAM in each step, oldest first."""

    history_mb: tuple[int | None, ...] = ()
    jumped_to_full: bool = False
    refusal: Refusal | None = None


@dataclass(frozen=True)
class WorkspaceStatus:
    """`waiting` marks a saved request that did not fit at its last start."""

    user: str
    server: str
    state: WorkspaceState = "stopped"
    request: Request | None = None
    grant: Grant | None = None
    limits: Limits | None = None
    unapplied_limits: tuple[str, ...] = ()
    devices: tuple[DeviceUse, ...] = ()
    message: str | None = None
    waiting: bool = False
    activity: Activity = Activity()

    @property
    def busy_percent(self) -> int | None:
        """Of one card's time, averaged over its cards."""
        percents = [process.busy_percent for process in self.processes or ()]
        if not self.devices or self.processes is None or None in percents:
            return None
        if self.grant and self.grant.mode == "mig":
            return None
        return min(100, sum(each or 0 for each in percents) // len(self.devices))

    @property
    def processes(self) -> list[Process] | None:
        """Largest first. One that uses several devices is there once for each."""
        if any(device.processes is None for device in self.devices):
            return None
        found = [process for device in self.devices for process in device.processes or ()]
        return sorted(found, key=lambda process: (-(process.used_mb or 0), process.pid))

    @property
    def vram_used_mb(self) -> int | None:
        used = [device.used_mb for device in self.devices]
        if not used or None in used:
            return None
        return sum(each or 0 for each in used)


def device_use(grant_id: str, grant: Grant, inventory: Inventory) -> tuple[DeviceUse, ...]:
    found = {device.uuid: (card, device) for card, device in inventory.devices()}

    def use(uuid: str) -> DeviceUse:
        if uuid not in found:
            return DeviceUse(uuid, None, None)
        card, device = found[uuid]
        if device.processes is None:
            return DeviceUse(uuid, card.index, None)
        return DeviceUse(uuid, card.index, tuple(p for p in device.processes if p.grant_id == grant_id))

    return tuple(map(use, grant.devices))


class Observer(Protocol):
    """A read-only view of capacity and usage. Its calls may block, so run them off the event loop."""

    @property
    def warnings(self) -> Sequence[str]:
        """What the admin should see to."""

    def pool(self, user: str | None = None) -> Pool:
        """The machine now, with `user`'s grants as its own."""

    def workspaces(self, user: str | None = None) -> list[WorkspaceStatus]:
        """One user's workspaces, or everyone's."""
