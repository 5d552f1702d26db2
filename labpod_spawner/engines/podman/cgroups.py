"""A container's figures from its cgroup, on v1 or v2. Each is None where it has no such cgroup."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...gpu.processes import read_proc

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    """`folders` are by controller on v1. On v2 there is one, under ""."""

    folders: dict[str, Path]

    @classmethod
    def of(cls, first_pid: int) -> "Cgroup":
        found = re.findall(r"^\d+:(.*):/(.*libpod-.*)$", read_proc(first_pid, "cgroup"), re.M)
        return cls({name: ROOT / names / path for names, path in found for name in names.split(",")})

    def cpu_seconds(self) -> float | None:
        if (nanoseconds := self._number("cpuacct", "cpuacct.usage")) is not None:
            return nanoseconds / 1e9
        microseconds = self._number("", "cpu.stat", "usage_usec")
        return None if microseconds is None else microseconds / 1e6

    def memory_used_mb(self) -> int | None:
        """What programs and /dev/shm take. The cache of files is left out, since it gives way."""
        controller, keys = (
            ("memory", "total_rss|total_shmem") if "memory" in self.folders else ("", "anon|shmem")
        )
        used_bytes = self._number(controller, "memory.stat", keys)
        return None if used_bytes is None else used_bytes // 2**20

    def memory_kills(self) -> int | None:
        if "memory" in self.folders:
            return self._number("memory", "memory.oom_control", "oom_kill")
        return self._number("", "memory.events", "oom_kill")

    def refused_forks(self) -> int | None:
        return self._number("pids" if "pids" in self.folders else "", "pids.events", "max")

    def pids_limit(self) -> int | None:
        return self._number("pids" if "pids" in self.folders else "", "pids.max")

    def _number(self, controller: str, name: str, keys: str = "") -> int | None:
        """Returns the file's one number, or the sum of those with these keys."""
        with suppress(KeyError, OSError):
            text = (self.folders[controller] / name).read_text()
            if found := re.findall(rf"^(?:{keys}) ?(\d+)$", text, re.M):
                return sum(map(int, found))
        return None
