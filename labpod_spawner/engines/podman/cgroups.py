"""A container's figures from its cgroup, on v1 or v2. Each is None where it has no such cgroup."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...gpu.processes import pid_namespace, read_proc

ROOT = Path("/sys/fs/cgroup")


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

    def cpu_seconds(self) -> float | None:
        """Returns a total that grows with the container's CPU use."""
        if (nanoseconds := self._number("cpuacct", "cpuacct.usage")) is not None:
            return nanoseconds / 1e9
        if (microseconds := self._number("", "cpu.stat", "usage_usec")) is not None:
            return microseconds / 1e6
        # Rootless Podman on cgroup v1 gives a container no cgroup.
        if (namespace := pid_namespace(self.first_pid)) is None:
            return None
        everyone = map(int, filter(str.isdecimal, os.listdir("/proc")))
        stats = [read_proc(pid, "stat") for pid in everyone if pid_namespace(pid) == namespace]
        ticks = sum(int(each) for stat in stats for each in stat.rpartition(")")[2].split()[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def memory_used_mb(self) -> int | None:
        """Returns what programs and /dev/shm take. The cache of files is left out, since it gives way."""
        found = self.memory_mb()
        return found[0] if found else None

    def memory_mb(self) -> tuple[int, int] | None:
        """Returns `memory_used_mb`, and how much of it is in /dev/shm or another tmpfs."""
        is_v1 = "memory" in self.folders
        stat = self._text("memory" if is_v1 else "", "memory.stat")
        own, shared = (
            _sum(stat, key) for key in (("total_rss", "total_shmem") if is_v1 else ("anon", "shmem"))
        )
        return None if own is None or shared is None else ((own + shared) // 2**20, shared // 2**20)

    def pids(self) -> list[int]:
        """Returns the host's ids of its processes."""
        return list(
            map(int, self._text("memory" if "memory" in self.folders else "", "cgroup.procs").split())
        )

    def memory_kills(self) -> int | None:
        """Returns how many processes were ended for lack of RAM."""
        if "memory" in self.folders:
            return self._number("memory", "memory.oom_control", "oom_kill")
        return self._number("", "memory.events", "oom_kill")

    def refused_forks(self) -> int | None:
        """Returns how often the limit on processes was met."""
        return self._number("pids" if "pids" in self.folders else "", "pids.events", "max")

    def pids_limit(self) -> int | None:
        """Returns the limit on processes."""
        return self._number("pids" if "pids" in self.folders else "", "pids.max")

    def _number(self, controller: str, name: str, keys: str = "") -> int | None:
        """Returns the file's one number, or the sum of those with these keys."""
        return _sum(self._text(controller, name), keys)

    def _text(self, controller: str, name: str) -> str:
        with suppress(KeyError, OSError):
            return (self.folders[controller] / name).read_text()
        return ""


def _sum(text: str, keys: str) -> int | None:
    found = re.findall(rf"^(?:{keys}) ?(\d+)$", text, re.M)
    return sum(map(int, found)) if found else None
