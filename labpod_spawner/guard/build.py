"""Compiles the guard while the package is built. To do it in a checkout: python -m labpod_spawner.guard.build

Zig's C compiler can target an old glibc and another processor, so one wheel serves every image and machine.
"""

import subprocess
import sys
from pathlib import Path

from setuptools.command.build_py import build_py

HERE = Path(__file__).parent
SOURCES = sorted((HERE / "library").glob("*.c"))
PROCESSORS = ("x86_64", "aarch64")
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic"),
]


def compile_into(folder: Path) -> None:
    """Compiles the guard into the folder: for each kind of processor, the usual one and the one for on demand."""
    for processor in PROCESSORS:
        zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{processor}-linux-gnu.2.17"]
        for name, more in (("libguard", []), ("libguard-on-demand", [HERE / "library/on_demand/export.c"])):
            output = folder / f"{name}-{processor}.so"
            subprocess.run(
                [*zig, *FLAGS, "-s", *SOURCES, *more, "-o", output, "-ldl", "-lpthread"], check=True
            )


class BuildWithGuard(build_py):
    """The setuptools build step, extended to compile the guard."""

    def run(self) -> None:
        """Copies the Python files as usual, and then compiles the guard beside them."""
        super().run()
        compile_into(HERE if self.editable_mode else Path(self.build_lib, "labpod_spawner/guard"))


if __name__ == "__main__":
    compile_into(HERE)
