"""What the admin allows. A cap of None is no cap."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

from ..placement.inventory import Card, Slice
from ..requests.request import Mode

UNUSED_GPU_S = 1800
# A group that sets one of these to None gets the choice, with no limit on it.
CHOICES = ("max_memory_gb", "max_cpus")
GPU_CAPS = ("max_gpu_count", "max_mig_slices", "max_gpu_memory_mb", "max_compute_percent")
GROUP_LIMITS = (
    "gpu_modes",
    *GPU_CAPS,
    "mig_profiles",
    *CHOICES,
    "images",
    "idle_gpu_timeout",
    "max_lease",
    "max_keep",
    "max_queued",
    "max_job_time",
    "idle_job_timeout",
    "max_gpu_hours",
    "weight",
)
# Limits that one user has beyond their groups', each after its name.
Raised = tuple[tuple[str, float | None], ...]


@dataclass(frozen=True)
class Policy:
    """The admin's settings that decide what a user may have, and for how long."""

    gpu_modes: tuple[Mode, ...] = ("none", "whole", "mig")
    max_gpu_count: int | None = None
    max_mig_slices: int | None = None
    max_gpu_memory_mb: int | None = None
    max_compute_percent: int | None = 100
    shared_fractions: tuple[float, ...] = (0.25, 0.5)
    compute_overcommit: float = 1.0
    exclude_gpus: tuple[str, ...] = ()
    # Unlike the caps above, these three offer a choice: unset, the user has none. Infinity is a choice with no limit.
    max_memory_gb: float | None = None
    max_cpus: float | None = None
    images: tuple[str, ...] = ()
    mig_profiles: tuple[str, ...] | None = None
    memory_overcommit: float | None = None
    total_memory_gb: float | None = None
    max_gpu_hours: float | None = None
    weight: float = 1
    # In seconds.
    fair_share_half_life: float = 7 * 86400
    idle_gpu_timeout: float | None = None
    idle_gpu_warning: float = 900
    max_lease: float | None = None
    max_keep: float | None = 7200
    queue_timeout: float = 86400
    queue_hold: float = 300
    gpu_linger: float = 60
    unopened_timeout: float = 900
    idle_only_when_waiting: bool = False
    lease_only_when_waiting: bool = False
    max_queued: int | None = 200
    max_job_time: float = 86400
    idle_job_timeout: float | None = None
    show_holders: bool = False
    ssh: bool = True
    ssh_token_lifetime: float = 30 * 86400
    group_policies: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def for_groups(self, groups: Iterable[str], raised: Raised = ()) -> "Policy":
        """Returns a member's policy: for each limit, the most generous of the groups that set it, or of `raised`."""
        if (key := (tuple(groups), raised)) not in self._for_members:
            self._for_members[key] = self._combined(key[0]).raising(raised)
        return self._for_members[key]

    def raising(self, raised: Raised) -> "Policy":
        """Returns it with each of these limits that is more generous than its own."""
        found = self
        for name, value in raised:
            found = replace(found, **{name: _most_generous([getattr(found, name), value])})
        return found

    @cached_property
    def _for_members(self) -> dict[object, "Policy"]:
        return {}

    def _combined(self, groups: Iterable[str]) -> "Policy":
        offers: dict[str, list[Any]] = {}
        for group in groups:
            for name, value in self.group_policies.get(group, {}).items():
                offers.setdefault(name, []).append(math.inf if value is None and name in CHOICES else value)
        chosen = {name: _most_generous(values) for name, values in offers.items()}
        return replace(self, **chosen) if chosen else self

    @property
    def lifted_for_borrowers(self) -> Raised:
        """The caps that do not hold for a job that borrows. A cap of 0 forbids, and so does hold."""
        return tuple((name, None) for name in GPU_CAPS if getattr(self, name))

    @property
    def unused_gpu_s(self) -> float:
        """How long a GPU that a program asked for may do no work while someone waits, with its warning."""
        return min(UNUSED_GPU_S + min(self.idle_gpu_warning, UNUSED_GPU_S), self.idle_gpu_timeout or math.inf)

    @property
    def unused_warned_s(self) -> float:
        """How far into that time its owner is warned."""
        return self.unused_gpu_s - self.warning_s(self.unused_gpu_s)

    def warning_s(self, limit_s: float) -> float:
        """Returns how long before a limit its warning comes.

        That is half of it at most, or a short limit would warn again the moment that its owner answered.
        """
        return min(self.idle_gpu_warning, limit_s / 2)

    @cached_property
    def card_percent(self) -> int:
        """The percentage that the compute shares on one card may add up to."""
        return part_of(100, self.compute_overcommit)

    def excludes(self, device: Card | Slice) -> bool:
        """Returns whether `exclude_gpus` names this card or slice."""
        return any(names_device(entry, device) for entry in self.exclude_gpus)


@lru_cache(maxsize=1024)
def part_of(amount: int, fraction: float) -> int:
    """Returns floor(amount * fraction), worked out in decimal so that 0.29 of 100 is 29."""
    return math.floor(Fraction(str(fraction)) * amount)


def _most_generous(values: list[Any]) -> Any:
    if None in values:
        return None
    if isinstance(values[0], list | tuple):
        return tuple(dict.fromkeys(each for value in values for each in value))
    return max(values)


def names_device(entry: str, device: Card | Slice) -> bool:
    """Returns whether an `exclude_gpus` entry is the device's UUID, its index, or a pattern for its name."""
    entry = entry.lower()
    if entry == device.uuid.lower():
        return True
    if isinstance(device, Slice):
        return False
    if entry.isdecimal():
        return int(entry) == device.index
    return fnmatchcase(f" {device.name.lower()} ", f"* {entry} *")
