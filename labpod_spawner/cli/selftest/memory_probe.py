"""Takes the GPU's memory through the driver API. Each answer is one line of JSON.

fill FAMILY MOST_MB    allocates until refused, or until it has MOST_MB
hold MB [fork]         allocates that much and may fork. Then it answers each line with its room and its data
grow MB                allocates that much. Then it tries to add as many MB as each line says
stacks CAP_MB          fills the cap, and launches a kernel with large stacks
modules CAP_MB MB      fills the cap, and loads modules with large arrays, which no call announces
park PID               moves that process's VRAM to RAM, and after a line of input moves it back
"""

import ctypes
import os
import signal
import struct
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64
from typing import Any

from .gpu_calls import MB, SPIN, Gpu, OutOfMemory, answer

STEP_MB = 64
MODULE_EVERY_S = 0.08
DATA = b"still the same"
# The index is not known to the compiler, so the array stays in local memory.
LARGE_STACKS = b"""
.visible .entry spin(.param .u64 index) {
    .local .align 8 .b8 stack[8192];
    .reg .u64 first, at, value; .reg .pred never;
    ld.param.u64 value, [index];
    mov.u64 first, stack;
    add.u64 at, first, value;
    st.local.u64 [first], value;
    st.local.u64 [at], value;
    add.u64 at, at, value;
    ld.local.u64 value, [at];
    setp.eq.u64 never, value, 0x123456789abcdef;
    @never trap;
    ret;
}
"""
LARGE_MODULE = b".visible .global .align 8 .b8 table[%d];" % (STEP_MB * MB) + SPIN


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
    try:
        while len(held) * STEP_MB < most_mb:
            held.append(take())
    except OutOfMemory:
        gpu.finish()
        gpu.call(give_back, held.pop())
        held.append(take())
    return {"held_mb": len(held) * STEP_MB, "total_mb": free_and_total_mb(gpu)[1]}


def free_and_total_mb(gpu: Gpu) -> tuple[int, int]:
    """Returns the memory that CUDA says is free, and its total."""
    free, total = c_size_t(), c_size_t()
    gpu.call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value // MB, total.value // MB


def marked_block(gpu: Gpu, size_mb: int) -> c_uint64:
    """Allocates a block, and writes DATA at its start."""
    block = gpu.make("cuMemAlloc_v2", c_size_t(size_mb * MB))
    gpu.call("cuMemcpyHtoD_v2", block, DATA, c_size_t(len(DATA)))
    return block


def is_intact(gpu: Gpu, block: c_uint64) -> bool:
    """Returns whether the block still starts with DATA."""
    copy = ctypes.create_string_buffer(len(DATA))
    gpu.call("cuMemcpyDtoH_v2", copy, block, c_size_t(len(DATA)))
    return copy.raw == DATA


def hold(gpu: Gpu, size_mb: int, *, forks: bool) -> None:
    """Holds the memory until its input closes. A child that it forks only sleeps, as a DataLoader's worker may."""
    block = marked_block(gpu, size_mb)
    child = os.fork() if forks else None
    if child == 0:
        signal.alarm(120)
        signal.pause()
    answer({"child": child})
    for _ in sys.stdin:
        intact = is_intact(gpu, block)
        gpu.launcher(1)()
        gpu.finish()
        answer({"free_mb": free_and_total_mb(gpu)[0], "intact": intact})


def grow(gpu: Gpu, first_mb: int) -> None:
    """Holds `first_mb`, and tries to add as many MB as each line of input says. It keeps all that it gets."""
    held = [marked_block(gpu, first_mb)]
    for line in sys.stdin:
        try:
            held.append(marked_block(gpu, int(line)))
            refused = False
        except OutOfMemory:
            refused = True
        intact = all(is_intact(gpu, block) for block in held)
        answer({"refused": refused, "intact": intact, "total_mb": free_and_total_mb(gpu)[1]})


def nearly_fill(gpu: Gpu, most_mb: int) -> None:
    """Takes all but a little of the free memory, without being refused."""
    gpu.make("cuMemAlloc_v2", c_size_t((min(most_mb, free_and_total_mb(gpu)[0]) - STEP_MB) * MB))


def grow_stacks(gpu: Gpu, cap_mb: int) -> bool:
    """Returns whether a launch whose stacks do not fit was refused. A plain launch must work afterwards."""
    large, plain = gpu.launcher(8, LARGE_STACKS), gpu.launcher(1)
    nearly_fill(gpu, cap_mb)
    try:
        large()
    except OutOfMemory:
        plain()
        gpu.finish()
        return True
    gpu.finish()
    return False


def load_modules(gpu: Gpu, cap_mb: int, most_mb: int) -> None:
    """Goes past the cap at a steady pace, until it is refused, ended or `most_mb` over."""
    nearly_fill(gpu, cap_mb)
    answer("full")
    for _ in range(most_mb // STEP_MB):
        try:
            gpu.launcher(1, LARGE_MODULE)()
        except OutOfMemory:
            return
        time.sleep(MODULE_EVERY_S)


def park(pid: int) -> None:
    """Answers with the seconds that each of the two moves took, or with why it could not be made."""
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cuInit(0)
    for steps in (("Lock", "Checkpoint"), ("Restore", "Unlock")):
        began = time.monotonic()
        for name in (f"cuCheckpointProcess{step}" for step in steps):
            if not hasattr(cuda, name):
                return answer({"problem": f"this driver has no {name}"})
            if error := getattr(cuda, name)(pid, ctypes.create_string_buffer(64)):
                return answer({"problem": f"{name} failed with CUDA error {error}"})
        answer({"seconds": time.monotonic() - began})
        sys.stdin.readline()
    return None


def main(action: str, *arguments: str) -> None:
    """Does one action, and then keeps its memory until its input closes."""
    if action == "fill":
        answer(fill(Gpu(), arguments[0], int(arguments[1])))
    elif action == "hold":
        hold(Gpu(), int(arguments[0]), forks="fork" in arguments)
    elif action == "grow":
        grow(Gpu(), int(arguments[0]))
    elif action == "stacks":
        answer(grow_stacks(Gpu(), int(arguments[0])))
    elif action == "modules":
        load_modules(Gpu(), *map(int, arguments))
        answer("done")
    else:
        park(int(arguments[0]))
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
