"""Flags that several commands have."""

import argparse
from pathlib import Path

from ..hub.traits import image_name


def add_config(parser: argparse.ArgumentParser) -> None:
    """Adds the flag that names the Hub's settings file."""
    default = Path("jupyterhub_config.py")
    parser.add_argument("-f", "--config", type=Path, default=default, help="the Hub's settings (%(default)s)")


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    """Adds the flag that names the hub's state folder."""
    about = "the hub's c.LabPod.state_dir (%(default)s)"
    parser.add_argument("--state-dir", type=Path, default=Path("labpod-state"), help=about)


def port(text: str) -> int:
    """Reads a port number for argparse. It allows 0."""
    if not text.strip().isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def image(text: str) -> str:
    """Reads an image's name for argparse, by the same rule as the settings."""
    try:
        return image_name(text)
    except ValueError as allowed:
        raise argparse.ArgumentTypeError(f"{text!r} is not {allowed}") from None
