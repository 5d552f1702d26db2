"""Finds the processes of a container that have its GPU nodes open, from /proc.

The driver looks for an open card only as a program attaches to it, and /dev/nvidiactl alone keeps the card from then
on. So control nodes count as well. See `osIsGpuAccessible` in
https://github.com/NVIDIA/open-gpu-kernel-modules/blob/main/src/nvidia/src/kernel/gpu/device.c
"""

import re
from collections.abc import Collection, Iterator

from ...core.status.workload import Program
from ...gpu.nodes import has_mapped
from ...gpu.processes import is_kernel, name_of, notebook_of, pids_beside, read_proc, stat_fields
from .cgroups import Cgroup
from .container_memory import launchers_and_server

# Some versions of NVML load libcuda and open /dev/nvidia-uvm too, as CUDA does.
_MONITORS = re.compile(r"(python\S* (-m )?(\S*/)?)?(nvidia-smi|nvitop|nvtop|gpustat|btop|glances)\b")
# No monitor is this large, so such a process has data of its own.
WORK_FROM_MB = 256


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
