"""Compiles the simulated driver, once for each version of its source."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("driver")
NVML, CUDA, CONTROL = "libnvidia-ml.so.1", "libcuda.so.1", "libcontrol.so"

_PARTS = {NVML: "nvml_*.c", CUDA: "cuda_*.c", CONTROL: "control.c"}
_COMMON = ("state.c", "nodes.c", "time_slices.c")
_FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden"),
    # As in NVIDIA's libraries, a call from one exported function to another cannot be interposed.
    "-Wl,-Bsymbolic",
]


class BuildError(Exception):
    """Raised when the simulated driver cannot be compiled."""


def cache_dir() -> Path:
    """Returns our folder in the user's cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labpod-spawner"


def built_driver() -> Path:
    """Returns the folder with the driver's libraries, and compiles them unless the cache has them."""
    source = b"".join(path.read_bytes() for path in sorted(SOURCE.iterdir()))
    folder = cache_dir() / f"driver-{hashlib.sha256(source + repr(_FLAGS).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if compiler is None:
        raise BuildError("Simulated GPUs need a C compiler. Install one: apt-get install gcc libc6-dev")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        building = Path(scratch, "driver")
        building.mkdir()
        compile_driver([compiler], building)
        try:
            building.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process built it meanwhile.
                raise
    return folder


def compile_driver(compiler: list[str], folder: Path) -> None:
    """Compiles each of the driver's libraries into the folder, or raises BuildError."""
    for name, pattern in _PARTS.items():
        files = [*(SOURCE / each for each in _COMMON), *sorted(SOURCE.glob(pattern))]
        command = [*compiler, *_FLAGS, f"-Wl,-soname,{name}", "-o", folder / name, *files, "-ldl"]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise BuildError(f"The simulated driver did not compile:\n{done.stderr}")
