"""The driver calls that the probes share. It needs only the standard library."""

import ctypes
import json
import sys
from collections.abc import Callable
from ctypes import byref, c_uint64
from typing import Any

MB = 2**20
OUT_OF_MEMORY, NOT_READY = 2, 600
PTX = b".version 6.0\n.target sm_50\n.address_size 64\n"

# Fixed work, not a timer: a timer would count the time for which a neighbour had the card. A xorshift never
# reaches 0, but the compiler cannot know that, so it keeps the loop.
SPIN = b"""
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

    def launcher(self, rounds: int, ptx: bytes = SPIN) -> Callable[..., None]:
        """Loads a module, and returns a function that launches its kernel `spin` into a stream, by default ours."""
        kernel = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", PTX + ptx), b"spin")
        arguments = ctypes.pointer(ctypes.pointer(c_uint64(rounds)))

        def launch(stream: c_uint64 = self.stream) -> None:
            self.call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, stream, arguments, None)

        return launch

    def finish(self) -> None:
        """Waits until all work on the stream is done."""
        self.call("cuStreamSynchronize", self.stream)


def answer(value: object) -> None:
    """Prints one line of JSON for the test to read."""
    print(json.dumps(value), flush=True)
