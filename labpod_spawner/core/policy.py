"""What the admin allows. A cap of None is no cap."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from .inventory import Card, Slice
from .request import Mode


@dataclass(frozen=True)
class Policy:
    gpu_modes: tuple[Mode, ...] = ("none", "whole", "mig")
    max_gpu_count: int | None = None
    max_mig_slices: int | None = None
    max_gpu_memory_mb: int | None = None
    max_compute_percent: int | None = 100
    shared_fractions: tuple[float, ...] = (0.25, 0.5)
    compute_overcommit: float = 1.0
    exclude_gpus: tuple[str, ...] = ()
    # Unlike the caps above, these three offer a choice: unset, the user has none.
    max_memory_gb: float | None = None
    max_cpus: float | None = None
    images: tuple[str, ...] = ()

    def excludes(self, device: Card | Slice) -> bool:
        return any(names_device(entry, device) for entry in self.exclude_gpus)


def names_device(entry: str, device: Card | Slice) -> bool:
    """Whether an `exclude_gpus` entry is the device's UUID, its index, or a pattern for its name."""
    entry = entry.lower()
    if entry == device.uuid.lower():
        return True
    if isinstance(device, Slice):
        return False
    if entry.isdecimal():
        return int(entry) == device.index
    return fnmatchcase(f" {device.name.lower()} ", f"* {entry} *")
