"""Compiles the tests' C programs."""

import subprocess
import sys

from labpod_spawner.guard.build import FLAGS
from labpod_spawner.simulator.build import CUDA, built_driver, compile_driver

from .stack.harness import PROGRAMS

STRICT = ("-Wall", "-Wextra", "-Werror")


def compile_program(name, output, *flags, compiler=("cc",), driver=True):
    cuda = [built_driver() / CUDA] if driver is True else [driver] if driver else []
    subprocess.run(
        [*compiler, *STRICT, PROGRAMS / name, "-o", output, *flags, *cuda, "-ldl", "-lpthread"], check=True
    )
    return output


def compile_guard(library, output):
    """From another copy of its source."""
    subprocess.run(["cc", *FLAGS, "-O1", *sorted(library.glob("*.c")), "-o", output], check=True)
    return output


def compile_for_aarch64(folder):
    """The simulated driver, and beside it a monitor and a short stress run. Zig's cache makes a second time quick."""
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.17"]
    folder.mkdir()
    compile_driver(zig, folder)
    compile_program("asks_nvml.c", folder / "asks_nvml", "-O2", compiler=zig, driver=None)
    return compile_program(
        "stress.c", folder / "stress", "-O2", "-DROUNDS=100", compiler=zig, driver=folder / CUDA
    )
