"""Mounts a job's snapshot at its project's path.

Its source is a path in a home, and Podman follows symbolic links in a source. So the mount is checked once the
runtime has made it, and before anything runs in the container.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.errors import StartFailed
from ...core.jobs.snapshot import CodeSnapshot
from ...workspace.snapshot import LIVE

GONE = "Its snapshot or its project's folder has been moved or deleted. Send the job anew."


def with_snapshot(mounts: Sequence[dict[str, Any]], snapshot: CodeSnapshot) -> list[dict[str, Any]]:
    """Returns a container's mounts with the copy at the project's path, and the real files below LIVE."""
    writable = {it["target"].rstrip("/"): it for it in mounts if it["type"] == "bind" and not it["read_only"]}
    target = snapshot.mount_in([each["target"].rstrip("/") for each in mounts], writable)
    real = writable[target]
    source = os.path.realpath(real["source"])
    folder, copy = (source + path.removeprefix(target) for path in (snapshot.folder, snapshot.copy))
    for path in (folder, copy):
        _require_folder(path)
    return [
        *(each for each in mounts if each["target"].rstrip("/") != snapshot.folder),
        {**real, "target": LIVE + target},
        {**real, "source": copy, "target": snapshot.folder, "chown": False},
    ]


def _require_folder(path: str) -> None:
    """The runtime would make a missing folder, and it would be root's. A rootless Hub may not be able to look."""
    try:
        is_there = os.path.realpath(path, strict=True) == path and os.path.isdir(path)
    except OSError as error:
        is_there = isinstance(error, PermissionError)
    if not is_there:
        raise StartFailed(GONE)


def check_mounted(pid: int, snapshot: CodeSnapshot) -> None:
    """Raises StartFailed unless the process has the copy itself at the project's path.

    https://man7.org/linux/man-pages/man5/proc_pid_mountinfo.5.html
    """
    try:
        lines = Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines()
    except OSError as error:
        raise StartFailed(f"The mount of its snapshot could not be checked: {error.strerror}.") from None
    # Of two mounts at one path, the later is on top.
    sources = {_path(it[4]): (it[2], _path(it[3]).rstrip("/")) for it in (line.split(b" ") for line in lines)}
    for target, (device, root) in sources.items():
        inside = (LIVE + snapshot.copy).removeprefix(target)
        if target.startswith(f"{LIVE}/") and sources.get(snapshot.folder) == (device, root + inside):
            return
    raise StartFailed(GONE)


def _path(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda it: bytes([int(it[1], 8)]), field))
