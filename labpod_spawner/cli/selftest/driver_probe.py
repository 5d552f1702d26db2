"""Fills the GPU's memory, or keeps it busy, through the driver API. It needs only the standard library.

    driver_probe.py fill FAMILY MOST_MB    allocates until refused, or until it has MOST_MB
    driver_probe.py calibrate              finds how many rounds of the kernel take a millisecond
    driver_probe.py work LOAD_AS_JSON      says when it is ready, reads when to start and end, and works

Each answer is one line of JSON.
"""

import ctypes
import json
import struct
import sys
import time
from collections import deque
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

MB = 2**20
STEP_MB = 64
OUT_OF_MEMORY, NOT_READY = 2, 600

# Fixed work, not a timer: a timer would count the time for which a neighbour had the card. A xorshift never
# reaches 0, but the compiler cannot know that, so it keeps the loop.
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 rounds) {
    .reg .u64 left; .reg .b32 x, shifted; .reg .pred more, never;
    ld.param.u64 left, [rounds];
    mov.b32 x, 1;
again:
    shl.b32 shifted, x, 13; xor.b32 x, x, shifted;
    shr.b32 shifted, x, 17; xor.b32 x, x, shifted;
    shl.b32 shifted, x, 5; xor.b32 x, x, shifted;
    sub.s64 left, left, 1;
    setp.gt.s64 more, left, 0;
    @more bra again;
    setp.eq.b32 never, x, 0;
    @never trap;
    ret;
}
"""


class OutOfMemory(Exception):
    """Raised when the driver or the guard refuses an allocation."""


class Gpu:
    """The first CUDA device, with a current context and one stream."""

    def __init__(self) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.make("cuStreamCreate", 1)

    def call(self, name: str, *arguments: Any) -> None:
        """Calls a driver function. Raises OutOfMemory if it is refused memory, and exits on any other error."""
        result = getattr(self.cuda, name)(*arguments)
        if result == OUT_OF_MEMORY:
            raise OutOfMemory
        if result:
            sys.exit(f"{name} failed with CUDA error {result}")

    def make(self, name: str, *arguments: Any) -> c_uint64:
        """Calls a driver function whose first argument receives a handle, and returns the handle."""
        handle = c_uint64()
        self.call(name, byref(handle), *arguments)
        return handle

    def graph_of(self, work: Callable[[], object]) -> c_uint64:
        """Captures what `work` puts on the stream, and returns it as a graph that can be launched."""
        graph = c_uint64()
        self.call("cuStreamBeginCapture_v2", self.stream, 0)
        try:
            work()
        finally:
            self.call("cuStreamEndCapture", self.stream, byref(graph))
        return self.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))

    def launcher(self, rounds: int) -> Callable[[], None]:
        """Returns a function that launches the SPIN kernel for this many rounds."""
        kernel = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", SPIN), b"spin")
        argument = c_uint64(rounds)

        def launch() -> None:
            arguments = (c_void_p * 1)(ctypes.addressof(argument))
            self.call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, self.stream, arguments, None)

        return launch

    def finish(self) -> None:
        """Waits until all work on the stream is done."""
        self.call("cuStreamSynchronize", self.stream)


def families(gpu: Gpu) -> dict[str, tuple[Callable[[], c_uint64], str]]:
    """Returns the ways to allocate memory.

    Each has a function that takes STEP_MB, and the name of the call that frees it.
    """
    size, row = c_size_t(STEP_MB * MB), c_size_t(8192)
    rows = c_size_t(size.value // row.value)
    on_device = struct.pack("iiii", 1, 0, 1, 0).ljust(32, b"\0")
    one_byte_pixels = struct.pack("QQiI", row.value, rows.value, 1, 1)

    def in_a_graph() -> c_uint64:
        taken: list[c_uint64] = []
        graph = gpu.graph_of(lambda: taken.append(gpu.make("cuMemAllocAsync", size, gpu.stream)))
        gpu.call("cuGraphLaunch", graph, gpu.stream)
        return taken[0]

    return {
        "linear": (lambda: gpu.make("cuMemAlloc_v2", size), "cuMemFree_v2"),
        "pitched": (lambda: gpu.make("cuMemAllocPitch_v2", byref(c_size_t()), row, rows, 4), "cuMemFree_v2"),
        "managed": (lambda: gpu.make("cuMemAllocManaged", size, 1), "cuMemFree_v2"),
        "pooled": (lambda: gpu.make("cuMemAllocAsync", size, gpu.stream), "cuMemFree_v2"),
        "virtual": (lambda: gpu.make("cuMemCreate", size, on_device, c_uint64(0)), "cuMemRelease"),
        "array": (lambda: gpu.make("cuArrayCreate_v2", one_byte_pixels), "cuArrayDestroy"),
        "graph": (in_a_graph, "cuMemFree_v2"),
    }


def fill(gpu: Gpu, family: str, most_mb: int) -> dict[str, Any]:
    """Allocates until it is refused or has `most_mb`, and returns the figures.

    After a refusal it frees one block and takes it again, to prove that freed memory can be used.
    """
    take, give_back = families(gpu)[family]
    held: list[c_uint64] = []
    total = c_size_t()
    try:
        while len(held) * STEP_MB < most_mb:
            held.append(take())
    except OutOfMemory:
        gpu.finish()
        gpu.call(give_back, held.pop())
        held.append(take())
    gpu.call("cuMemGetInfo_v2", byref(c_size_t()), byref(total))
    return {"held_mb": len(held) * STEP_MB, "total_mb": total.value // MB}


def calibrate(gpu: Gpu) -> float:
    """Returns how many rounds of the kernel take one millisecond."""
    rounds = 1000
    while True:
        launch, took_ms = gpu.launcher(rounds), []
        for _ in range(3):
            began = time.perf_counter()
            launch()
            gpu.finish()
            took_ms.append((time.perf_counter() - began) * 1000)
        if min(took_ms) > 40:
            return rounds / min(took_ms)
        rounds *= 4


def work(gpu: Gpu, rounds: int, queue: int, every_s: float, graph: bool) -> dict[str, Any]:
    """Launches kernels until the end time, and returns how many finished and the slowest one's time.

    It keeps `queue` launches under way, and launches no more often than `every_s`.
    """
    launch = gpu.launcher(rounds)
    if graph:
        replayed = gpu.graph_of(launch)
        launch = lambda: gpu.call("cuGraphLaunch", replayed, gpu.stream)  # noqa: E731
    spare = [gpu.make("cuEventCreate", 2) for _ in range(queue)]
    under_way: deque[tuple[c_uint64, float]] = deque()
    answer("ready")
    due, end = json.loads(input())
    done, slowest_s = 0, 0.0
    while due < end and (now := time.monotonic()) < end:
        if spare and now < due:
            time.sleep(due - now)
        if spare:
            began, due = time.monotonic(), due + every_s
            launch()
            gpu.call("cuEventRecord", spare[-1], gpu.stream)
            under_way.append((spare.pop(), began))
        if not spare:
            gpu.call("cuEventSynchronize", under_way[0][0])
        while under_way and gpu.cuda.cuEventQuery(under_way[0][0]) != NOT_READY:
            event, began = under_way.popleft()
            spare.append(event)
            done, slowest_s = done + 1, max(slowest_s, time.monotonic() - began)
    return {"done": done, "slowest_ms": slowest_s * 1000}


def answer(value: object) -> None:
    """Prints one line of JSON for the test to read."""
    print(json.dumps(value), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "fill":
        answer(fill(Gpu(), sys.argv[2], int(sys.argv[3])))
        sys.stdin.read()  # It holds the memory while NVML is read.
    elif sys.argv[1] == "calibrate":
        answer(calibrate(Gpu()))
    else:
        answer(work(Gpu(), **json.loads(sys.argv[2])))
