"""A program that is already running when its GPU comes or goes. It answers each line with one line of JSON.

"init"           the result of cuInit, and how many devices CUDA has
"watch"          starts NVML once, and says how many cards it counts and how many it can read
"unwatch"        shuts NVML down
"fork"           forks a child that only sleeps, and gives its pid
MOST_MB          runs a kernel, and then allocates until it is refused or has that much
"""

import ctypes
import json
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import pynvml

from ...gpu.nvml import error_code
from .gpu_calls import Gpu, answer
from .memory_probe import STEP_MB, fill, is_intact, marked_block


class Program:
    """Each method does what one kind of line asks."""

    def __init__(self) -> None:
        self._is_watching = False

    def init(self) -> dict[str, int]:
        """Starts CUDA, and goes on if that fails."""
        cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        result = cuda.cuInit(0)
        cuda.cuDeviceGetCount(ctypes.byref(count))
        return {"result": result, "count": count.value}

    def watch(self) -> dict[str, int]:
        """Looks at the cards as a monitor does, which starts NVML only once."""
        try:
            if not self._is_watching:
                pynvml.nvmlInit()
            self._is_watching, count, readable = True, pynvml.nvmlDeviceGetCount(), 0
        except pynvml.NVMLError as error:
            return {"result": error_code(error), "count": 0, "readable": 0}
        for index in range(count):
            with suppress(pynvml.NVMLError):
                readable += bool(
                    pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(index)).total
                )
        return {"result": 0, "count": count, "readable": readable}

    def unwatch(self) -> None:
        """Shuts NVML down, if it had started."""
        if self._is_watching:
            pynvml.nvmlShutdown()
        self._is_watching = False

    def fork(self) -> int:
        """Forks as a DataLoader does."""
        if (child := os.fork()) == 0:
            signal.alarm(120)
            signal.pause()
        return child

    def compute(self, most_mb: int) -> dict[str, Any]:
        """Uses the GPU, which may mean waiting for it."""
        gpu = Gpu()
        block = marked_block(gpu, STEP_MB)
        gpu.launcher(1)()
        gpu.finish()
        return {"count": self.init()["count"], "right": is_intact(gpu, block), **fill(gpu, "linear", most_mb)}


def main() -> None:
    """Says that it has started, and then serves lines until its input closes."""
    program = Program()
    ctypes.CDLL("libcuda.so.1")  # As the import of a framework does.
    answer("started")
    for asked in map(json.loads, sys.stdin):
        answer(program.compute(asked) if isinstance(asked, int) else getattr(program, asked)())


if __name__ == "__main__":
    main()
