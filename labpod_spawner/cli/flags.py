"""Flags that several commands have."""

import argparse
from pathlib import Path

from ..hub.traits import image_name


def add_config(parser: argparse.ArgumentParser) -> None:
    default = Path("jupyterhub_config.py")
    parser.add_argument("-f", "--config", type=Path, default=default, help="the Hub's settings (%(default)s)")


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    about = "the hub's c.LabPod.state_dir (%(default)s)"
    parser.add_argument("--state-dir", type=Path, default=Path("labpod-state"), help=about)


def port(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def image(text: str) -> str:
    try:
        return image_name(text)
    except ValueError as allowed:
        raise argparse.ArgumentTypeError(f"{text!r} is not {allowed}") from None
