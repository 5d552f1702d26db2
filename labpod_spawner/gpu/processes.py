"""Which container each GPU process is in. NVML gives only the host's pids."""

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ..core.placement.inventory import Inventory, Process

MAX_NAME_LENGTH = 120
MAX_READ_BYTES = 32 * 1024
FACTS_LAST_S = 30


class _Facts(NamedTuple):
    name: str
    inner_pid: int | None
    home: str | None
    read_at: float


class Attribution:
    """Fills in each process's name and run. /proc is slow to read, so what it said is kept for a while."""

    def __init__(self) -> None:
        self._facts: dict[int, _Facts] = {}

    def apply(
        self, inventory: Inventory, by_container: Mapping[str, str], by_pid: Mapping[int, str]
    ) -> Inventory:
        """Returns the inventory with each process's name and run filled in.

        `by_container` gives run ids by the container's id, and `by_pid` by the container's first process.
        """
        now, facts = time.monotonic(), {}
        by_namespace = cache(lambda: {pid_namespace(first): run for first, run in by_pid.items()})

        def place(process: Process) -> Process:
            known = self._facts.get(process.pid)
            if known is None or now - known.read_at > FACTS_LAST_S:
                read = _read_facts(process.pid, now)
                # A forked child can keep a process's memory long after /proc has forgotten the process.
                known = known._replace(read_at=now) if known and known.home and not read.home else read
            facts[process.pid] = name, inner_pid, home, _ = known
            run_id = home and (by_namespace() if home.startswith("pid:") else by_container).get(home)
            return replace(process, name=name, inner_pid=inner_pid, run_id=run_id)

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
        self._facts = facts
        return replace(inventory, cards=cards)


def _read_facts(pid: int, now: float) -> _Facts:
    status = dict(re.findall(r"^(Name|NSpid):\s*(.*)$", read_proc(pid, "status"), re.M))
    inner_pid = int(status["NSpid"].split()[-1]) if "NSpid" in status else None
    return _Facts(name_of(pid) or status.get("Name", ""), inner_pid, _home_of(pid), now)


def _home_of(pid: int) -> str | None:
    """Its container's id. Rootless Podman on cgroup v1 gives a container no cgroup, but still a pid namespace."""
    if found := re.search(r"libpod-([0-9a-f]{64})", read_proc(pid, "cgroup")):
        return found[1]
    namespace = pid_namespace(pid)
    return None if namespace == pid_namespace(os.getpid()) else namespace


def all_pids() -> list[int]:
    """Returns the id of every process that /proc shows."""
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def pids_beside(first_pid: int) -> list[int]:
    """Returns the processes in this one's pid namespace, or none if that cannot be read."""
    namespace = pid_namespace(first_pid)
    return [pid for pid in all_pids() if pid_namespace(pid) == namespace] if namespace else []


def stat_fields(pid: int) -> list[str]:
    """Returns the fields of the process's `stat` from the third on, or none if it is gone. See proc_pid_stat(5)."""
    # The name in brackets may hold anything.
    return read_proc(pid, "stat").rpartition(")")[2].split()


def wait_for_an_exit(pids: Iterable[int], most_s: float) -> None:
    """Waits for this long, or until one of these processes ends. One that has ended already does not count."""
    poll = select.poll()
    with ExitStack() as opened:
        for pid in pids:
            with suppress(OSError):
                opened.callback(os.close, descriptor := os.pidfd_open(pid))
                poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(0):
            poll.unregister(descriptor)
        poll.poll(1000 * most_s)


def exists(pid: int) -> bool:
    """Returns whether there is a process with this pid."""
    return os.path.exists(f"/proc/{pid}")


def is_gone(pid: int) -> bool:
    """Returns whether no process has this pid. It is right even where /proc hides other users' processes."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def has_exited(pid: int) -> bool:
    """Returns whether a process is gone, or only waits for its parent to notice."""
    return stat_fields(pid)[:1] == ["Z"] or is_gone(pid)


def pid_namespace(pid: int) -> str | None:
    """Returns the name of the process's pid namespace, or None if it cannot be read."""
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return None


def read_proc(pid: int, name: str) -> str:
    """Returns the start of one of the process's files in /proc, or an empty string if it cannot be read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(MAX_READ_BYTES).decode(errors="replace")
    except OSError:
        return ""


def is_kernel(pid: int) -> bool:
    """Tells whether the process is a notebook's kernel, in any language. Jupyter gives each a connection file."""
    return bool(re.search(r"\0ipykernel_launcher\0|/kernel-[\w-]+\.json\0", read_proc(pid, "cmdline")))


def notebook_of(pid: int) -> str | None:
    """Returns the path of a kernel's notebook, from the home on if it is in there."""
    variables = dict(each.partition("=")[::2] for each in read_proc(pid, "environ").split("\0"))
    path = variables.get("JPY_SESSION_NAME") if is_kernel(pid) else None
    return path.removeprefix(f"{variables.get('HOME')}/") if path else None


def name_of(pid: int) -> str:
    """Returns the process's command, as its owner would know it."""
    program, *arguments = read_proc(pid, "cmdline").split("\0")
    if is_kernel(pid):
        # Every kernel has much the same command, and its owner knows it by its notebook.
        notebook = notebook_of(pid)
        name = f"Kernel of {notebook.rpartition('/')[2]}" if notebook else "Notebook kernel"
        return name[:MAX_NAME_LENGTH]
    return " ".join([program.rpartition("/")[2], *arguments]).strip()[:MAX_NAME_LENGTH]


def uptime_s() -> float:
    """Returns the time since the machine booted."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def started_at_uptime_s(pid: int) -> float | None:
    """Returns the machine's uptime when the process started, or None if it is gone."""
    fields = stat_fields(pid)
    return int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else None


def is_in_container(pid: int, container_id: str, first_pid: int) -> bool:
    """Tells whether the process with this pid is of that container."""
    return _home_of(pid) in {container_id, pid_namespace(first_pid)} - {None}


def kill_in_container(pid: int, container_id: str, first_pid: int) -> bool:
    """Kills a process of that container. Returns False if it is gone, or its pid now belongs to someone else."""
    with suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        if is_in_container(pid, container_id, first_pid):
            signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
            return True
    return False


def host_memory_mb() -> int:
    """Returns the size of this machine's RAM."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20


def restarted_since(when: float) -> bool:
    """Returns whether the machine has booted since that time, or is shutting down now."""
    if when < time.time() - uptime_s():
        return True
    if not os.path.isdir("/run/systemd/system"):
        return False
    answer = subprocess.run(["systemctl", "is-system-running"], capture_output=True)
    return answer.stdout.strip() == b"stopping"
