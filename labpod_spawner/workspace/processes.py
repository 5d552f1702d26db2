"""The processes of this container, as /proc shows them."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

SHELLS = ("bash", "sh", "dash", "ash", "zsh", "fish", "ksh", "csh", "tcsh", "xonsh")
_PSEUDO_TERMINALS = 136


class Process(NamedTuple):
    """One process in the container.

    `terminal` is the number of its pseudo-terminal. `holds` are those that hang up when it ends.
    """

    pid: int
    parent: int
    terminal: int | None
    holds: frozenset[int]
    is_idle_shell: bool


def pids() -> set[int]:
    """Returns the id of every process in the container, including zombies."""
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def living() -> dict[int, Process]:
    """Returns the processes that have not ended, by pid."""
    found = {}
    for pid in pids():
        with suppress(OSError, ValueError):  # It has just ended.
            if process := _describe(pid):
                found[pid] = process
    return found


def ancestors(pid: int, among: dict[int, Process]) -> list[int]:
    """Returns the pids of the process's parent, that one's parent, and so on."""
    found: list[int] = []
    while pid in among and (pid := among[pid].parent) not in found:
        found.append(pid)
    return found


def any_was_killed_for_ram() -> bool:
    """Returns whether the kernel has ended one of the container's processes for lack of RAM, on cgroup v2 or v1."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as file:
            return bool(re.search(r"^oom_kill [1-9]", file.read(), re.M))
    return False


def _describe(pid: int) -> Process | None:
    # The name in brackets may hold anything.
    name, _, rest = _read(pid, "stat").partition("(")[2].rpartition(")")
    state, parent, _, session, device = rest.split()[:5]
    if state in "ZX":
        return None
    terminal = os.minor(int(device)) if os.major(int(device)) == _PSEUDO_TERMINALS else None
    holds = _masters(pid) - {terminal}
    if name in SHELLS and terminal is not None and int(session) == pid:
        holds.add(terminal)
    # With a script or a command it is at work. Otherwise its work is in its children, who count by themselves.
    words = _read(pid, "cmdline").split("\0")[1:-1]
    flags_only = all(re.fullmatch(r"--[\w-]+|-[^c]*", word) for word in words)
    return Process(pid, int(parent), terminal, frozenset(holds), name in SHELLS and flags_only)


def _masters(pid: int) -> set[int]:
    """Returns the numbers of the pseudo-terminals whose master side the process has open."""
    found: set[int] = set()
    with suppress(PermissionError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}").endswith("/ptmx"):
                    about = _read(pid, f"fdinfo/{descriptor}")
                    found.update(map(int, re.findall(r"tty-index:\s*(\d+)", about)))
    return found


def _read(pid: int, name: str) -> str:
    with open(f"/proc/{pid}/{name}", errors="replace") as file:
        return file.read()
