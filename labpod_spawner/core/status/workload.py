"""What the service reports of a workspace.

Clocks are left out of comparisons, so that two statuses differ only if an open page must be drawn again.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..placement.grant import Grant, Limits
from ..placement.inventory import Inventory, Process
from ..requests.request import Request
from ..wording.reasons import Figure, Reason, figure_in, in_words
from .resources import HomeUse, ResourceUse

WorkspaceState = Literal["stopped", "queued", "starting", "running", "stopping"]


@dataclass(frozen=True)
class DeviceUse:
    """One granted device. `processes` are the workspace's own, or None if the driver would not say."""

    uuid: str
    card_index: int | None
    processes: tuple[Process, ...] | None

    @cached_property
    def used_mb(self) -> int | None:
        """The VRAM that the workspace's processes use on this device, or None if it is unknown."""
        if self.processes is None or any(process.used_mb is None for process in self.processes):
            return None
        return sum(process.used_mb or 0 for process in self.processes)


@dataclass(frozen=True)
class Program:
    """A process in a workspace, by its pid in there. `notebook` is the path of the notebook whose kernel it is."""

    pid: int
    name: str
    is_server: bool = False
    notebook: str | None = None


@dataclass(frozen=True)
class GpuAccess:
    """How a running workspace gets and loses its GPU.

    If it `can_change`, a GPU comes and goes while it runs. `last_request` is what a take with no options asks for.
    A grant that a program asked for `returns_by_itself`. One that `is_arriving` is not shown until it can be used, and
    one that `is_leaving` is being taken back.
    """

    can_change: bool = False
    last_request: Request | None = None
    returns_by_itself: bool = False
    is_arriving: bool = False
    is_leaving: bool = False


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


@dataclass(frozen=True)
class QueuePlace:
    """A ticket, as it is shown. The first position is 1, and a paused ticket has none.

    `reason` is why it has not started. `is_held` marks one whose GPU waits for its owner to switch.
    """

    position: int | None
    request: Request
    waited_s: float = field(compare=False)
    reason: Reason | None = None
    is_held: bool = False
    # When it is expected to start, and a sentence on that.
    starts_by: float | None = None
    when: Reason | None = None
    # Its owner's GPU time beside that of the others who wait, and what borrowing could do for a job.
    standing: Reason | None = None
    advice: Reason | None = None


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """What a workspace uses of its grant's devices. An unknown figure is None."""

    grant: Grant | None = None
    devices: tuple[DeviceUse, ...] = ()

    @cached_property
    def busy_percent(self) -> int | None:
        """The part of a card's time that it uses, averaged over its cards."""
        percents = [process.busy_percent for process in self.processes or ()]
        if not self.devices or self.processes is None or None in percents:
            return None
        if self.grant and self.grant.mode == "mig":
            return None
        return min(100, sum(each or 0 for each in percents) // len(self.devices))

    @cached_property
    def gpu_rests(self) -> bool:
        """Whether every one of its GPU processes is known to be doing no work."""
        return self.processes is not None and all(process.busy_percent == 0 for process in self.processes)

    @cached_property
    def processes(self) -> list[Process] | None:
        """Its GPU processes, the largest first. One that uses several devices is there once for each."""
        if any(device.processes is None for device in self.devices):
            return None
        found = [process for device in self.devices for process in device.processes or ()]
        return sorted(found, key=lambda process: (-(process.used_mb or 0), process.pid))

    @cached_property
    def vram_used_mb(self) -> int | None:
        """The VRAM that it uses on all its devices, or None if any part is unknown."""
        used = [device.used_mb for device in self.devices]
        if not used or None in used:
            return None
        return sum(each or 0 for each in used)


@dataclass(frozen=True)
class WorkloadStatus(GpuUse):
    """All that pages and routes show of a workspace. `waiting` marks a request that did not fit at its last start."""

    user: str
    server: str
    state: WorkspaceState = "stopped"
    request: Request | None = None
    limits: Limits | None = None
    unapplied_limits: tuple[str, ...] = ()
    # Why it waits or last stopped, or what last happened to it.
    said: Figure = None
    waiting: bool = False
    activity: Activity = Activity()
    place: QueuePlace | None = None
    notices: tuple[Reason, ...] = ()
    idle_s: float | None = field(default=None, compare=False)
    resources: ResourceUse = field(default_factory=ResourceUse)
    home: HomeUse | None = None
    title: str | None = None
    # Set for a job, whose `server` is only its label.
    job_id: str | None = None
    from_queue: bool = False
    # Its earliest forced stop, and the reservation if that is for one.
    ends_at: float | None = None
    ends_for: str = ""
    # A cap that fits now, and under which its last refused allocation would work.
    grow_to_mb: int | None = None
    # Until when its owner has asked to keep it, and the time that the button for that offers.
    kept_until: float | None = None
    usual_keep_s: float | None = None
    gpu_access: GpuAccess = GpuAccess()

    @property
    def name(self) -> str:
        """The server's name as its owner typed it, which is empty for the default server."""
        return f"job {self.job_id}" if self.job_id else self.server and (self.title or self.server)

    @property
    def message(self) -> str | None:
        """What is `said`, as its owner reads it."""
        return in_words(self.said) or None

    @property
    def offers_safe_mode(self) -> bool:
        """Whether its last start failed in a way that safe mode may get around."""
        return self.state == "stopped" and bool(figure_in(self.said, "offers_safe_mode"))


def device_use(run_id: str, grant: Grant, inventory: Inventory) -> tuple[DeviceUse, ...]:
    """Picks a grant's devices out of the inventory, each with that grant's processes."""

    def use(uuid: str) -> DeviceUse:
        if uuid not in inventory.by_uuid:
            return DeviceUse(uuid, None, None)
        card, device = inventory.by_uuid[uuid]
        if device.processes is None:
            return DeviceUse(uuid, card.index, None)
        return DeviceUse(uuid, card.index, tuple(p for p in device.processes if p.run_id == run_id))

    return tuple(map(use, grant.devices))
