"""Compiles the tests' C programs."""

import subprocess

from labpod_spawner.simulator.build import CUDA, built_driver

from .stack.harness import PROGRAMS

STRICT = ("-Wall", "-Wextra", "-Werror")


def compile_program(name, output, *flags, compiler=("cc",), driver=True):
    cuda = [built_driver() / CUDA] if driver is True else [driver] if driver else []
    subprocess.run(
        [*compiler, *STRICT, PROGRAMS / name, "-o", output, *flags, *cuda, "-ldl", "-lpthread"], check=True
    )
    return output
