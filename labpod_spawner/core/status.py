"""What the service reports, and the protocol through which an engine supplies it.

Clocks are left out of comparisons, so that two statuses differ only if an open page must be drawn again.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from .errors import SAFE_MODE_OFFER
from .grant import Defaults, Grant, Limits
from .inventory import Inventory, Process
from .policy import Policy
from .pool import Pool
from .request import Request
from .resources import HomeUse, ResourceUse
from .resources import Notice as Notice
from .usage import DayUse
from .wording import duration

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
    age_s: float = field(compare=False)
    at_ns: int = 0


@dataclass(frozen=True)
class Activity:
    """What watching a workspace over time adds. `history_mb` is its peak VRAM in each step, oldest first."""

    history_mb: tuple[int | None, ...] = field(default=(), compare=False)
    peak_mb: int | None = None
    jumped_to_full: bool = False
    refusal: Refusal | None = None
    seen_at: float = field(default=0, compare=False)
    # A process with no figure for its work counts as working.
    gpu_worked_at: float = field(default=0, compare=False)
    cards_worth: float = 0
    busy_cards: float | None = None


def ready_notice(left_s: float) -> Notice:
    return Notice(
        "ready", f"Your GPU is ready, and held for {duration(left_s)}. Switching restarts this workspace."
    )


@dataclass(frozen=True)
class QueuePlace:
    """In the queue. The first is 1."""

    position: int
    request: Request
    waited_s: float = field(compare=False)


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
    place: QueuePlace | None = None
    notices: tuple[Notice, ...] = ()
    idle_s: float | None = field(default=None, compare=False)
    resources: ResourceUse = field(default_factory=ResourceUse)
    home: HomeUse | None = None

    @property
    def offers_safe_mode(self) -> bool:
        return self.state == "stopped" and SAFE_MODE_OFFER in (self.message or "")

    @cached_property
    def busy_percent(self) -> int | None:
        """Of one card's time, averaged over its cards."""
        percents = [process.busy_percent for process in self.processes or ()]
        if not self.devices or self.processes is None or None in percents:
            return None
        if self.grant and self.grant.mode == "mig":
            return None
        return min(100, sum(each or 0 for each in percents) // len(self.devices))

    @cached_property
    def gpu_rests(self) -> bool:
        return self.processes is not None and all(process.busy_percent == 0 for process in self.processes)

    @cached_property
    def processes(self) -> list[Process] | None:
        """Largest first. One that uses several devices is there once for each."""
        if any(device.processes is None for device in self.devices):
            return None
        found = [process for device in self.devices for process in device.processes or ()]
        return sorted(found, key=lambda process: (-(process.used_mb or 0), process.pid))

    @cached_property
    def vram_used_mb(self) -> int | None:
        used = [device.used_mb for device in self.devices]
        if not used or None in used:
            return None
        return sum(each or 0 for each in used)


def device_use(grant_id: str, grant: Grant, inventory: Inventory) -> tuple[DeviceUse, ...]:
    def use(uuid: str) -> DeviceUse:
        if uuid not in inventory.by_uuid:
            return DeviceUse(uuid, None, None)
        card, device = inventory.by_uuid[uuid]
        if device.processes is None:
            return DeviceUse(uuid, card.index, None)
        return DeviceUse(uuid, card.index, tuple(p for p in device.processes if p.grant_id == grant_id))

    return tuple(map(use, grant.devices))


class Observer(Protocol):
    """Capacity, usage and the queue, as the service's routes see them. Its calls may block."""

    policy: Policy
    defaults: Defaults

    @property
    def warnings(self) -> Sequence[str]:
        """What the admin should see to."""

    def stamp(self) -> object:
        """Cheap to get. While it stays equal, so does everything below."""

    def pool(self) -> Pool:
        """The machine as it is now."""

    def pool_for(self, user: str, server: str) -> Pool:
        """What the queue leaves for that workspace."""

    def workspaces(self, users: Collection[str] | None = None) -> list[WorkspaceStatus]:
        """Those users' workspaces, or everyone's."""

    def homes(self) -> list[HomeUse]:
        """Those whose size is known, the largest first."""

    def usage(self, since_day: str, user: str | None, daily: bool) -> list[DayUse]:
        """One user's or everyone's. Unless `daily`, the days are added up."""

    def drained(self) -> Mapping[str, str]:
        """Why each card that is out of service is."""

    def drain(self, card: str, drained: bool) -> None: ...

    def check_possible(self, user: Mapping[str, Any], server: str, request: Request) -> None:
        """Raises Refused if waiting could not help. `user` is the Hub's model of them."""

    def join_queue(self, user: Mapping[str, Any], server: str, request: Request) -> None: ...

    def leave_queue(self, user: str, server: str) -> None: ...

    def keep(self, user: str, server: str, *, renew: bool) -> None:
        """Its owner is there. With `renew` the lease starts again too, or Refused says why not."""
