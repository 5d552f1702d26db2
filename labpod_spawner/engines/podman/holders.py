"""Tells what the processes that have a container's GPU nodes are, and ends them.

The driver looks for an open card only as a program attaches to it, and /dev/nvidiactl alone keeps the card from then
on. So control nodes count as well. See `osIsGpuAccessible` in
https://github.com/NVIDIA/open-gpu-kernel-modules/blob/main/src/nvidia/src/kernel/gpu/device.c
"""

import os
import re
import select
import signal
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress

from ...core.status.workload import Program
from ...gpu.nodes import has_mapped
from ...gpu.processes import (
    is_in_container,
    is_kernel,
    name_of,
    notebook_of,
    pids_beside,
    read_proc,
    stat_fields,
)
from ...store.records import ContainerLocation
from .cgroups import Cgroup
from .container_memory import launchers_and_server

# Some versions of NVML load libcuda and open /dev/nvidia-uvm too, as CUDA does.
_MONITORS = re.compile(r"(python\S* (-m )?(\S*/)?)?(nvidia-smi|nvitop|nvtop|gpustat|btop|glances)\b")
# No monitor is this large, so such a process has data of its own.
WORK_FROM_MB = 256
# The driver takes seconds to clear a large card, and the process that had it ends only after that.
DIES_WITHIN_S = 30


class Processes:
    """A container's processes at one moment, by the host's pids. `ours` are the server and what leads to it."""

    def __init__(self, first_pid: int) -> None:
        pids = Cgroup.of(first_pid).pids() or pids_beside(first_pid)
        self.parents = {pid: int(fields[1]) for pid in pids if (fields := stat_fields(pid))}
        launchers, self.server = launchers_and_server(first_pid, self.parents)
        self.ours = {*launchers, *filter(None, [self.server])}

    def __iter__(self) -> Iterator[int]:
        return iter(self.parents)

    def known_inside_as(self, inner_pids: Collection[int]) -> set[int]:
        """Returns those that have these pids in the container."""
        return {pid for pid in self if inner_pid(pid) in inner_pids} if inner_pids else set()

    def programs(self, pids: Collection[int]) -> list[Program]:
        """Returns those of these that still live, as their owner knows them."""
        inner = {pid: inner_pid(pid) for pid in sorted(pids)}
        return [
            Program(it, name_of(pid), pid in self.ours, notebook_of(pid)) for pid, it in inner.items() if it
        ]


def inner_pid(pid: int) -> int | None:
    """Returns the process's pid in its container, even if it has a pid namespace of its own in there."""
    found = re.search(r"^NSpid:\t\d+\t(\d+)", read_proc(pid, "status"), re.M)
    return int(found[1]) if found else None


def has_loaded_cuda(pid: int) -> bool:
    """Tells whether the process has loaded CUDA's driver, and is not known to only watch."""
    return has_mapped(pid, "/libcuda.so") and not _MONITORS.match(name_of(pid))


def has_work(pid: int) -> bool:
    """Tells whether the process's end would lose something, whatever it does with a GPU."""
    size = re.search(r"^RssAnon:\s+(\d+)", read_proc(pid, "status"), re.M)
    return is_kernel(pid) or bool(size and int(size[1]) > WORK_FROM_MB * 1024)


def end(
    location: ContainerLocation,
    pids: Collection[int],
    grace_s: float,
    ask: Callable[[Collection[int], float], bool] = lambda pids, grace_s: False,
) -> None:
    """Returns once these processes of a container have ended. They get SIGTERM first, unless `ask` has seen to that."""
    with ExitStack() as stack:
        handles = []
        for pid in pids:
            with suppress(ProcessLookupError):
                stack.callback(os.close, handle := os.pidfd_open(pid))
                if is_in_container(pid, location.container_id, location.pid):
                    handles.append(handle)
        if handles and grace_s:
            if not ask(pids, grace_s):
                _signal(handles, signal.SIGTERM, signal.SIGCONT)
            _wait_for_exits(handles, grace_s)
        _signal(handles, signal.SIGKILL)
        _wait_for_exits(handles, DIES_WITHIN_S)


def _signal(handles: Collection[int], *numbers: int) -> None:
    for handle in handles:
        for number in numbers:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, number)


def _wait_for_exits(handles: Collection[int], most_s: float) -> None:
    deadline = time.monotonic() + most_s
    for handle in handles:
        poll = select.poll()
        poll.register(handle, select.POLLIN)
        poll.poll(1000 * max(0, deadline - time.monotonic()))
