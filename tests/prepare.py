"""Builds what the tests need from packages. scripts/test runs this before it cuts off the network."""

from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.simulator.build import built_driver

if __name__ == "__main__":
    built_driver()
    built_image()
