"""The processes of this container, as /proc shows them, and this process's own place among them."""

from __future__ import annotations

import ctypes
import os
import re
import stat
from contextlib import suppress
from typing import NamedTuple

OUR_NAME = "labpod"
_PSEUDO_TERMINALS = 136
_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    """One process in the container.

    `terminal` is the number of its pseudo-terminal, and `masters` are those whose other side it has.
    `files` has what each descriptor is open to, and `read_pipes` a descriptor for each pipe that it reads.
    `caught`, `blocked` and `ignored` have a bit for each signal.
    """

    pid: int
    parent: int
    session: int
    state: str
    name: str
    words: list[str]
    terminal: int | None
    masters: set[int]
    files: dict[int, str]
    read_pipes: dict[str, int]
    caught: int
    blocked: int
    ignored: int

    @property
    def outputs(self) -> set[str]:
        """Returns the pipes that are its standard output and error."""
        return {name for name in map(self.files.get, (1, 2)) if name and name.startswith("pipe:")}


def pids() -> set[int]:
    """Returns the id of every process in the container, including zombies."""
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def parents() -> dict[int, int]:
    """Returns the parent of each process."""
    found = {}
    for pid in pids():
        with suppress(IndexError):  # It has just ended.
            found[pid] = int(read(pid, "stat").rpartition(")")[2].split()[1])
    return found


def ancestors(pid: int) -> list[int]:
    """Returns the process's parent, that one's parent, and so on. 0 stands for a parent outside the container."""
    parent_of = parents()
    found: list[int] = []
    while pid in parent_of and (pid := parent_of[pid]) not in found:
        found.append(pid)
    return found


def living_below(tops: set[int]) -> dict[int, Process]:
    """Returns the descendants of these processes that have not ended, by pid."""
    parent_of, family = parents(), set(tops)
    while more := {pid for pid, parent in parent_of.items() if parent in family} - family:
        family |= more
    return {each.pid: each for each in map(describe, sorted(family - tops)) if each}


def describe(pid: int) -> Process | None:
    """Returns the process, or None if it has ended."""
    # The name in brackets may hold anything.
    name, _, rest = read(pid, "stat").partition("(")[2].rpartition(")")
    masks = dict(re.findall(r"^Sig(Cgt|Blk|Ign):\s*(\w+)", read(pid, "status"), re.M))
    if not (rest and masks):
        return None
    state, parent, _, session, device = rest.split()[:5]
    if state in "ZX":
        return None
    files, read_pipes, masters = _open_files(pid)
    return Process(
        pid=pid,
        parent=int(parent),
        session=int(session),
        state=state,
        name=name,
        words=read(pid, "cmdline").rstrip("\0").split("\0"),
        terminal=os.minor(int(device)) if os.major(int(device)) == _PSEUDO_TERMINALS else None,
        masters=masters,
        files=files,
        read_pipes=read_pipes,
        caught=int(masks["Cgt"], 16),
        blocked=int(masks["Blk"], 16),
        ignored=int(masks["Ign"], 16),
    )


def _open_files(pid: int) -> tuple[dict[int, str], dict[str, int], set[int]]:
    files, read_pipes = {}, {}
    masters: set[int] = set()
    with suppress(OSError):
        for number in map(int, os.listdir(f"/proc/{pid}/fd")):
            with suppress(FileNotFoundError):
                files[number] = name = os.readlink(link := f"/proc/{pid}/fd/{number}")
                if name.startswith("pipe:") and os.lstat(link).st_mode & stat.S_IRUSR:
                    read_pipes[name] = number
                if name.endswith("/ptmx"):
                    masters.update(map(int, re.findall(r"tty-index:\s*(\d+)", read(pid, f"fdinfo/{number}"))))
    return files, read_pipes, masters


def read(pid: int, name: str) -> str:
    """Returns one of the process's files in /proc, or nothing if it has ended or is another user's."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        return file.read()
    return ""


def mount_points() -> set[str]:
    """Returns the paths at which this process sees a mount. os.path.ismount misses a folder of the same disk."""
    with open("/proc/self/mountinfo", "rb") as table:
        return {os.fsdecode(line.split()[4]).replace(r"\040", " ") for line in table}


def take_our_name() -> None:
    """Names this process as one of ours. People free their GPU with `pkill python`, which must spare it."""
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write(OUR_NAME)


def adopt_orphans() -> None:
    """Makes this process the parent of each descendant that loses its own. It must then call `reap`."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> dict[int, int]:
    """Returns the exit code of each child that has ended since the last call, as a shell would give it."""
    exit_codes = {}
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = found
            if not os.WIFSTOPPED(status):  # A traced process reports its stops too.
                exit_codes[pid] = exit_code_of(status)
    return exit_codes


def exit_code_of(status: int) -> int:
    """Returns the exit code in a status from `wait`, as a shell would give it."""
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _cgroup_number(name: str, name_on_v1: str, key: str = "") -> int:
    """Returns a number of the container's cgroup, or 0 if it has none."""
    for each in (name, name_on_v1):
        with suppress(OSError), open(f"/sys/fs/cgroup/{each}") as file:
            found = re.search(rf"^{key} ?(\d+)$", file.read(), re.M)
            return int(found[1]) if found else 0
    return 0


def kills_for_ram() -> int:
    """Returns how many of the container's processes the kernel has ended for lack of RAM."""
    return _cgroup_number("memory.events", "memory/memory.oom_control", "oom_kill")


def refused_starts() -> int:
    """Returns how often a process or a thread could not start because of the container's limit."""
    return _cgroup_number("pids.events", "pids/pids.events", "max")


def limit() -> int:
    """Returns the container's limit on processes and threads, or 0 if it is not known. A pod's is not."""
    return _cgroup_number("pids.max", "pids/pids.max")
