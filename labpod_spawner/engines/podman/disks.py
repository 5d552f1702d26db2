"""Measures the homes, and warns the admin before a disk that holds them or the table fills."""

import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core.errors import StartFailed
from ...core.resources import Disk, HomeUse
from ...core.wording import gb
from .engine import PodmanEngine
from .homes import measure_mb
from .quotas import quota_use
from .spec import MB

CHECK_DISKS_EVERY_S = 5
MEASURE_HOMES_EVERY_S = 2
# A disk is low when less than both of these is free.
LOW_PART = 0.1
LOW_MB = 100 * 1024
# A home in use is measured again after this, or after so many times as long as measuring it took.
IN_USE_AGAIN_S = 10
REST_FACTOR = 50
UNUSED_AGAIN_S = 6 * 3600
MEASURE_FOR_S = 0.05


def check_disks(machine: PodmanEngine) -> None:
    folders = {"the allocation table": machine.state_dir}
    with suppress(StartFailed):
        folders["Podman's images and volumes"] = Path(machine.engine.storage_dir)
        folders["the homes"] = machine.home_places.root
        machine.homes_disk = _disk_of(machine.home_places.root)
    low: dict[int, str] = {}
    for what, folder in folders.items():
        if (disk := _disk_of(folder)) and disk.free_mb < min(LOW_PART * disk.total_mb, LOW_MB):
            low[os.stat(folder).st_dev] = (
                f"The disk with {what} ({folder}) has {gb(disk.free_mb)} free of {gb(disk.total_mb)}. "
                "When it is full, nobody can save. Free some space: `labpod-spawner homes` lists the largest "
                "homes, and `podman image prune` may help."
            )
    machine.warn("disks", low.values())


def _disk_of(folder: Path) -> Disk | None:
    with suppress(OSError):
        found = shutil.disk_usage(folder)
        return Disk(found.free // MB, found.total // MB)
    return None


def measured(machine: PodmanEngine, home: HomeUse) -> HomeUse:
    """Returns the home with its size. A quota knows that at once, and otherwise every file is looked at."""
    folder = machine.home_places.folder(home.name, home.user)
    if folder is None:
        return home
    if quota := quota_use(folder):
        return replace(home, used_mb=quota.used_mb, limit_mb=quota.limit_mb)
    return replace(
        home, used_mb=measure_mb(folder, rootless=bool(machine.engine.rootless_network)), limit_mb=None
    )


class HomeMonitor:
    """It has a thread of its own, and pages read only what it last found."""

    def __init__(self, machine: PodmanEngine) -> None:
        self._machine = machine
        # When each was measured, and how long that took.
        self._timings: dict[str, tuple[float, float]] = {}
        self._changed: set[str] = set()

    def look(self) -> None:
        machine = self._machine
        self._changed |= {record.workspace.home for record in machine.table.live()}
        homes = {}
        for home in machine.table.homes():
            known = machine.homes.get(home.name, home)
            homes[home.name] = replace(home, used_mb=known.used_mb, limit_mb=known.limit_mb)
        began = time.monotonic()
        for name in self._due(homes):
            measuring_at = time.monotonic()
            homes[name] = measured(machine, homes[name])
            self._timings[name] = measuring_at, time.monotonic() - measuring_at
            self._changed.discard(name)
            if time.monotonic() - began > MEASURE_FOR_S:
                break
        machine.homes = homes

    def _due(self, homes: dict[str, HomeUse]) -> Iterator[str]:
        """Those in use come first, and among them the one that has waited longest."""
        now = time.monotonic()
        timings = {name: self._timings.get(name, (-math.inf, 0)) for name in homes}
        for name in sorted(homes, key=lambda name: (name not in self._changed, timings[name])):
            measured_at, took_s = timings[name]
            again_s = max(IN_USE_AGAIN_S, REST_FACTOR * took_s) if name in self._changed else UNUSED_AGAIN_S
            if now - measured_at > again_s:
                yield name
