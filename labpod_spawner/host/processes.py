"""Which container each GPU process is in. NVML gives only the host's pids."""

import os
import re
import signal
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..core.inventory import Inventory, Process

MAX_NAME_LENGTH = 120
MAX_READ_BYTES = 32 * 1024


def attribute(inventory: Inventory, by_container: Mapping[str, str], by_pid: Mapping[int, str]) -> Inventory:
    """Fill in each process's grant, from its container's id or its container's first process."""

    def place(process: Process) -> Process:
        status = _status(process.pid)
        return replace(
            process,
            name=_command(process.pid) or status.get("Name", ""),
            inner_pid=int(status["NSpid"].split()[-1]) if "NSpid" in status else None,
            grant_id=_grant_of(process.pid, by_container, by_pid),
        )

    def placed(processes: tuple[Process, ...] | None) -> tuple[Process, ...] | None:
        return processes and tuple(map(place, processes))

    cards = tuple(
        replace(
            card,
            processes=placed(card.processes),
            slices=tuple(replace(piece, processes=placed(piece.processes)) for piece in card.slices),
        )
        for card in inventory.cards
    )
    return replace(inventory, cards=cards)


def _grant_of(pid: int, by_container: Mapping[str, str], by_pid: Mapping[int, str]) -> str | None:
    if found := re.search(r"libpod-([0-9a-f]{64})", read_proc(pid, "cgroup")):
        return by_container.get(found[1])
    # Rootless Podman on cgroup v1 gives a container no cgroup, but it still has its own pid namespace.
    namespace = pid_namespace(pid)
    if namespace is None or namespace == pid_namespace(os.getpid()):
        return None
    return next((grant for first, grant in by_pid.items() if pid_namespace(first) == namespace), None)


def pid_namespace(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return None


def read_proc(pid: int, name: str) -> str:
    try:
        with Path(f"/proc/{pid}/{name}").open("rb") as file:
            return file.read(MAX_READ_BYTES).decode(errors="replace")
    except OSError:
        return ""


def _status(pid: int) -> dict[str, str]:
    lines = (line.partition(":") for line in read_proc(pid, "status").splitlines())
    return {key: value.strip() for key, _, value in lines}


def _command(pid: int) -> str:
    program, *arguments = read_proc(pid, "cmdline").split("\0")
    if "ipykernel_launcher" in arguments:
        # Every kernel has much the same command, and its owner knows it by its notebook.
        session = re.search(r"(?:^|\0)JPY_SESSION_NAME=([^\0]+)", read_proc(pid, "environ"))
        return (
            f"Kernel of {session[1].rpartition('/')[2]}"[:MAX_NAME_LENGTH] if session else "Notebook kernel"
        )
    return " ".join([program.rpartition("/")[2], *arguments]).strip()[:MAX_NAME_LENGTH]


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def started_at_uptime_s(pid: int) -> float | None:
    # The name in brackets may hold anything. Field 22 is the 20th after it.
    fields = read_proc(pid, "stat").rpartition(")")[2].split()
    return int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else None


def kill_in_container(pid: int, container_id: str, first_pid: int) -> bool:
    """False if the process is gone, or its pid now belongs to someone else."""
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    try:
        if not _grant_of(pid, {container_id: container_id}, {first_pid: container_id}):
            return False
        signal.pidfd_send_signal(handle, signal.SIGKILL)
    except ProcessLookupError:
        return False
    finally:
        os.close(handle)
    return True


def host_memory_mb() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
