"""Makes the one snapshot of live figures that pages, routes, metrics and reclaim all read."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.limits.reclaim import Deadline
from ..core.planning.estimates import Estimates
from ..core.status.history import History
from ..core.status.resources import Disk, HomeUse, ResourceUse
from ..core.status.workload import Activity, GpuUse, Refusal, device_use
from ..core.wording.reasons import Reason, in_words
from .allocations import AllocationSnapshot
from .allocator import PAGE_MAX_AGE_S, Allocator

# Of one core. An idle JupyterLab with an open tab takes a few hundredths.
NOTABLE_CPU = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    """The live figures at one moment. Homes are by name, warnings by topic, and the rest by the run's id."""

    allocations: AllocationSnapshot | None = None
    gpu_use: Mapping[str, GpuUse] = field(default_factory=dict)
    activity: Mapping[str, Activity] = field(default_factory=dict)
    resources: Mapping[str, ResourceUse] = field(default_factory=dict)
    homes: Mapping[str, HomeUse] = field(default_factory=dict)
    homes_disk: Disk | None = None
    warnings: Mapping[str, Sequence[Reason | str]] = field(default_factory=dict)
    deadlines: Mapping[str, Sequence[Deadline]] = field(default_factory=dict)
    idle_jobs: Mapping[str, Reason] = field(default_factory=dict)
    estimates: Estimates = field(default_factory=Estimates)
    active_at: Mapping[str, float] = field(default_factory=dict, compare=False)


class Sampler:
    """Reads the devices, and takes in what slower loops measure. `latest` is replaced, and never changed."""

    def __init__(self, allocator: Allocator) -> None:
        self.latest = Snapshot()
        self._allocator = allocator
        self._lock = threading.Lock()
        self._histories: dict[str, History] = {}
        self._card_count = 0

    def update(self, **figures: Any) -> Snapshot:
        """Replaces some fields of the snapshot. Any thread may call this."""
        with self._lock:
            self.latest = replace(self.latest, **figures)
            return self.latest

    def current(self, max_age_s: float = PAGE_MAX_AGE_S) -> Snapshot:
        """Returns the snapshot with the table as it is now, and with the devices at most this old."""
        allocations = self._allocator.current(max_age_s)
        if allocations is (latest := self.latest).allocations:
            return latest
        gpu_use = {
            each.id: GpuUse(grant=each.grant, devices=device_use(each.id, each.grant, allocations.inventory))
            for each in allocations.live
            if each.grant.devices
        }
        self._card_count = allocations.inventory.card_count or self._card_count
        return self.update(allocations=allocations, gpu_use=gpu_use)

    def sample(self, refusals: Mapping[str, Refusal]) -> Snapshot:
        """Reads the devices afresh, and adds that to each run's history. With none granted, it leaves them alone."""
        if not any(run.grant.devices for run in self._allocator.table.live()):
            self._histories = {}
            return self.update(allocations=None, gpu_use={}, activity={})
        snapshot = self.current(max_age_s=0)
        now = time.time()
        self._histories = {name: self._histories.get(name) or History() for name in snapshot.gpu_use}
        activity = {}
        for name, use in snapshot.gpu_use.items():
            assert use.grant
            history = self._histories[name]
            history.add(time.monotonic(), use.vram_used_mb, use.grant.vram_limit_mb)
            before = snapshot.activity.get(name)
            activity[name] = Activity(
                history.peaks_mb,
                history.peak_mb,
                history.jumped_to_full,
                refusals.get(name),
                seen_at=now,
                gpu_worked_at=before.gpu_worked_at if before and use.gpu_rests else now,
                cards_worth=use.grant.machine_part * self._card_count,
                busy_cards=None if use.busy_percent is None else use.busy_percent / 100 * len(use.devices),
            )
        self.update(activity=activity)
        return replace(snapshot, activity=activity)

    def add_resources(self, measured: Mapping[str, ResourceUse]) -> None:
        """Takes in each running workspace's RAM and CPU. With no figure, a CPU counts as working."""
        now = time.time()
        resources = {}
        for name, use in measured.items():
            before = self.latest.resources.get(name)
            rests = use.cpus is not None and use.cpus <= NOTABLE_CPU
            worked_at = before.cpu_worked_at if before and rests else now
            # A finer figure would have every open page drawn again at each look.
            cpus = use.cpus and round(use.cpus, 1)
            resources[name] = replace(use, cpus=cpus, seen_at=now, cpu_worked_at=worked_at)
        self.update(resources=resources)

    def warn(self, topic: str, texts: Iterable[Reason | str]) -> None:
        """Replaces what admins' pages say on a topic. It is logged when there is more than before."""
        unique = tuple(dict.fromkeys(texts))
        with self._lock:
            if len(unique) > len(self.latest.warnings.get(topic, ())):
                log.warning("%s", in_words(unique))
            self.latest = replace(self.latest, warnings={**self.latest.warnings, topic: unique})
