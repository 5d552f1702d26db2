"""Warns the admin before a disk that holds homes or the table fills."""

import logging
import os
import shutil
from contextlib import suppress

from ..core.errors import StartFailed
from ..core.wording import gb
from ..host.container import MB
from .machine import Machine

CHECK_DISKS_EVERY_S = 5
# A disk is low when less than both of these is free.
LOW_PART = 0.1
LOW_MB = 100 * 1024

log = logging.getLogger(__name__)


def check_disks(machine: Machine, home_root: str | None) -> None:
    folders = {"the allocation table": str(machine.state_dir), "the homes": home_root}
    with suppress(StartFailed):
        folders["Podman's images and volumes"] = machine.engine.storage_dir
    low: dict[int, str] = {}
    for what, folder in folders.items():
        with suppress(OSError):
            if folder and (disk := shutil.disk_usage(folder)).free < min(LOW_PART * disk.total, LOW_MB * MB):
                low[os.stat(folder).st_dev] = (
                    f"The disk with {what} ({folder}) has {gb(disk.free // MB)} free of {gb(disk.total // MB)}. "
                    "When it is full, nobody can start or save. Free some space: `podman image prune` may help."
                )
    if len(low) > len(machine.warnings):
        log.warning("%s", " ".join(low.values()))
    machine.warnings = tuple(low.values())
