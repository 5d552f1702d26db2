"""A container's figures from its cgroup, on v1 or v2. Each is None where it has no such cgroup."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.wording.figures import MB
from ...gpu.processes import pids_beside, read_proc, stat_fields

ROOT = Path("/sys/fs/cgroup")
_NONE_ON_V1 = 2**62
# The files that have another name on v1. There, the name's first part also says which folder has it.
_ON_V1 = {
    "cpu.stat": "cpuacct.usage",
    "cpu.weight": "cpu.shares",
    "memory.events": "memory.oom_control",
    "memory.max": "memory.limit_in_bytes",
}


@dataclass(frozen=True)
class Cgroup:
    """A container's cgroup. `folders` are by controller on v1. On v2 there is one, under ""."""

    first_pid: int
    folders: dict[str, Path]

    @classmethod
    def of(cls, first_pid: int) -> "Cgroup":
        """Finds it by the container's first process."""
        found = re.findall(r"^\d+:(.*):/(.*libpod-.*)$", read_proc(first_pid, "cgroup"), re.M)
        folders = {name: ROOT / names / path for names, path in found for name in names.split(",")}
        return cls(first_pid, folders)

    def file(self, name: str) -> Path | None:
        """Returns one of its files, by the name that it has on v2."""
        on_v1 = _ON_V1.get(name, name)
        if folder := self.folders.get(on_v1.partition(".")[0]):
            return folder / on_v1
        return self.folders[""] / name if "" in self.folders else None

    def cpu_seconds(self) -> float | None:
        """Returns a total that grows with the container's CPU use."""
        text = self._text("cpu.stat")
        if (nanoseconds := _number(text)) is not None:
            return nanoseconds / 1e9
        if (microseconds := _number(text, "usage_usec")) is not None:
            return microseconds / 1e6
        # Rootless Podman on cgroup v1 gives a container no cgroup.
        ticks = [int(each) for pid in pids_beside(self.first_pid) for each in stat_fields(pid)[11:15]]
        return sum(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None

    def memory_used_mb(self) -> int | None:
        """Returns what programs and /dev/shm take. The cache of files is left out, since it gives way."""
        found = self.memory_mb()
        return found[0] if found else None

    def memory_mb(self) -> tuple[int, int] | None:
        """Returns `memory_used_mb`, and how much of it is in /dev/shm or another tmpfs."""
        stat = self._text("memory.stat")
        keys = ("total_rss", "total_shmem") if "memory" in self.folders else ("anon", "shmem")
        own, shared = (_number(stat, key) for key in keys)
        return None if own is None or shared is None else ((own + shared) // MB, shared // MB)

    def memory_limit_mb(self) -> int | None:
        """Returns its limit on RAM."""
        limit = _number(self._text("memory.max"))
        return limit // MB if limit and limit < _NONE_ON_V1 else None

    def pids(self) -> list[int]:
        """Returns the host's ids of its processes."""
        with suppress(KeyError, OSError):
            procs = (self.folders.get("memory") or self.folders[""]) / "cgroup.procs"
            return list(map(int, procs.read_text().split()))
        return []

    def memory_kills(self) -> int | None:
        """Returns how many processes were ended for lack of RAM."""
        return _number(self._text("memory.events"), "oom_kill")

    def refused_forks(self) -> int | None:
        """Returns how often the limit on processes was met."""
        return _number(self._text("pids.events"), "max")

    def pids_limit(self) -> int | None:
        """Returns the limit on processes."""
        return _number(self._text("pids.max"))

    def _text(self, name: str) -> str:
        with suppress(OSError):
            if path := self.file(name):
                return path.read_text()
        return ""


def _number(text: str, key: str = "") -> int | None:
    found = re.search(rf"^{key} ?(\d+)$", text, re.M)
    return int(found[1]) if found else None
