"""Builds what the tests need from packages. scripts/test runs this before it cuts off the network."""

import tempfile
from pathlib import Path

from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.simulator.build import built_driver

from .native import compile_for_aarch64

if __name__ == "__main__":
    built_driver()
    built_image()
    with tempfile.TemporaryDirectory() as folder:
        compile_for_aarch64(Path(folder, "arm"))
