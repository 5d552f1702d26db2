"""The shapes of GPU work that selftest and the sharing benchmark run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Load:
    """The GPU work that one workspace does in a test. A load of no processes is an idle neighbour.

    It keeps `queue` launches under way, no more often than `every_ms`. Or, with `step`, it queues that many kernels,
    spends `cpu_ms` elsewhere, waits for the kernels, and pauses for `pause_ms`.
    """

    percent: int
    kernel_ms: float = 2
    processes: int = 1
    queue: int = 8
    every_ms: float = 0
    graph: bool = False
    streams: int = 1
    step: int = 0
    cpu_ms: float = 0
    pause_ms: float = 0
    wakes_after_s: float = 0


def overlapped(percent: int) -> Load:
    """Returns a training loop that prepares the next batch while the GPU works."""
    return Load(percent, 1, step=70, cpu_ms=65)


def idle(percent: int) -> Load:
    """Returns a neighbour that does nothing."""
    return Load(percent, processes=0)
