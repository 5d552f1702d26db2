"""What holds one container's RAM, as the host sees it, and the ways to take that back."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.wording.figures import MB
from ...gpu.processes import all_pids, pid_namespace, read_proc, started_at_uptime_s
from ...store.records import ContainerLocation
from .cgroups import Cgroup
from .spec import KIT_PATH

LAUNCHER = f"{KIT_PATH}/launch.py"


class Program(NamedTuple):
    """A process that a user started. `pid` is the host's, and `inner_pid` the one that they see."""

    size_kb: int
    pid: int
    inner_pid: int
    name: str


def pids_by_namespace() -> dict[str | None, list[int]]:
    """Returns the processes of each pid namespace but our own."""
    found: dict[str | None, list[int]] = {}
    for pid in all_pids():
        found.setdefault(pid_namespace(pid), []).append(pid)
    return {name: pids for name, pids in found.items() if name not in (None, pid_namespace(os.getpid()))}


def launchers_and_server(first_pid: int, parents: Mapping[int, int]) -> tuple[list[int], int | None]:
    """Returns the launcher after what runs it, and the program that it started. `parents` has every process."""
    launchers = [first_pid]
    while children := [pid for pid, parent in parents.items() if parent == launchers[-1]]:
        oldest = min(children, key=lambda pid: (started_at_uptime_s(pid) or 0, pid))
        if LAUNCHER not in read_proc(oldest, "cmdline").split("\0"):
            return launchers, oldest
        launchers.append(oldest)
    return launchers, None


def available_mb() -> int:
    """Returns how much more RAM the machine could give to programs."""
    found_mb = _number(Path("/proc/meminfo").read_text(), "MemAvailable:") // 1024
    # ZFS's cache gives way as well, and the kernel's figure leaves it out.
    with suppress(OSError):
        cache = Path("/proc/spl/kstat/zfs/arcstats").read_text()
        found_mb += max(0, _number(cache, r"size +\d+") - _number(cache, r"c_min +\d+")) // MB
    return found_mb


class ContainerMemory:
    """One container. Rootless Podman may give it no cgroup, and `by_namespace` then finds its processes."""

    def __init__(
        self,
        location: ContainerLocation,
        by_namespace: Callable[[], Mapping[str | None, Sequence[int]]],
        *,
        has_server: bool,
    ) -> None:
        self.location = location
        self.cgroup = Cgroup.of(location.pid)
        self._namespace = pid_namespace(location.pid)
        # After a reboot, its pid may be another container's.
        if any(location.container_id not in str(each) for each in self.cgroup.folders.values()):
            self.cgroup, self._namespace = Cgroup(location.pid, {}), None
        self._by_namespace = by_namespace
        self._has_server = has_server
        self._shm = f"/proc/{location.pid}/root/dev/shm"
        self._scores: dict[int, int] = {}

    def use_mb(self) -> tuple[int, int]:
        """Returns all that it uses but for the cache of files, and how much of that is in a tmpfs."""
        if found := self.cgroup.memory_mb():
            return found
        if not (pids := self._pids()):
            return 0, 0
        shared_mb = 0
        with suppress(OSError):
            shm = os.statvfs(self._shm)
            shared_mb = (shm.f_blocks - shm.f_bfree) * shm.f_frsize // MB
        # Forked workers share most of their pages, which this figure counts once.
        own_kb = sum(_number(read_proc(pid, "smaps_rollup"), "Pss_Anon:") for pid in pids)
        return own_kb // 1024 + shared_mb, shared_mb

    def programs(self) -> list[Program]:
        """Returns its processes, but for the launcher, what runs the launcher, and the server."""
        statuses = {pid: read_proc(pid, "status") for pid in self._pids()}
        parents = {pid: _number(status, "PPid:") for pid, status in statuses.items()}
        launchers, server = launchers_and_server(self.location.pid, parents)
        ours = {*launchers, server if self._has_server else None}
        return [
            Program(
                _number(status, "RssAnon:") + _number(status, "RssShmem:"),
                pid,
                _number(status, r"NSpid:(?:\t\d+)*"),
                status.partition("\n")[0].removeprefix("Name:\t"),
            )
            for pid, status in statuses.items()
            if pid not in ours and "RssAnon:" in status
        ]

    def rank_programs(self, score: int) -> None:
        """Sets its programs' score for the kernel's OOM killer."""
        if (scores := dict.fromkeys(self._pids(), score)) == self._scores:
            return
        self._scores = scores
        files = [f"/proc/{each.pid}/oom_score_adj" for each in self.programs()]
        if os.geteuid() == 0:
            for file in files:
                with suppress(OSError):  # It has just ended.
                    Path(file).write_text(str(score))
        elif files:
            # They run as one of our subordinate users, whose files we may write only from Podman's user namespace.
            inside = ["nsenter", "--user", "--preserve-credentials", f"--target={self.location.pid}"]
            subprocess.run([*inside, "tee", *files], input=str(score), text=True, capture_output=True)

    def shm_files_mb(self) -> int:
        """Returns the size of the files in its /dev/shm."""
        blocks = 0
        for name, folder in self._shm_files():
            with suppress(OSError):
                blocks += os.stat(name, dir_fd=folder, follow_symlinks=False).st_blocks
        return blocks * 512 // MB

    def empty_shm(self) -> bool:
        """Deletes the files in its /dev/shm, and returns whether any went."""
        any_went = False
        for name, folder in self._shm_files():
            with suppress(OSError):
                os.unlink(name, dir_fd=folder)
                any_went = True
        return any_went

    def _shm_files(self) -> Iterator[tuple[str, int]]:
        """Yields each name with its open folder. `fwalk` follows no link, even one that is put there meanwhile."""
        with suppress(OSError, RecursionError):
            if self._namespace and pid_namespace(self.location.pid) == self._namespace and self._pids():
                for _, _, names, folder in os.fwalk(self._shm):
                    yield from ((name, folder) for name in names)

    def _pids(self) -> Sequence[int]:
        return self.cgroup.pids() if self.cgroup.folders else self._by_namespace().get(self._namespace, ())


def _number(text: str, key: str) -> int:
    found = re.search(rf"^{key}\s+(\d+)", text, re.M)
    return int(found[1]) if found else 0
