"""Builds what the tests need from packages. scripts/test runs this before it cuts off the network."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import requires, version
from pathlib import Path

from labpod_spawner.cli.demo.cluster.guest import prepare_guest
from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.simulator.build import built_driver

from . import packages
from .native import compile_for_aarch64


def download_wheels():
    """What a clean install of the package needs, to be built and to run. The Hub is the one that the image has."""
    wanted = [each for each in requires("labpod-spawner") if "extra ==" not in each]
    wanted += ["setuptools", "wheel", *(f"{name}=={version(name)}" for name in ("jupyterhub", "ziglang"))]
    folder = Path(sys.prefix, "wheels")
    stamp = folder / "wanted.txt"
    if not stamp.exists() or stamp.read_text().splitlines() != wanted:
        print(f"Downloading the package's dependencies into {folder}", flush=True)
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", folder, *wanted], check=True
        )
        stamp.write_text("\n".join(wanted))


def install_real_packages():
    for name in packages.IN_EVERY_RUN:
        packages.install(name)


def compile_c():
    built_driver()
    with tempfile.TemporaryDirectory() as folder:
        compile_for_aarch64(Path(folder, "arm"))


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as threads:
        steps = [built_image, install_real_packages, compile_c, download_wheels, prepare_guest]
        list(threads.map(lambda step: step(), steps))
