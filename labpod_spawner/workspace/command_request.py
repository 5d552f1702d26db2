"""The flags with which the `labpod` command asks for a GPU, RAM, CPUs and an image."""

from __future__ import annotations

import argparse
from typing import Any, Sequence

from .command_client import Failure

# Each flag, with its option, the mode that it implies, and its help.
TAKE_FLAGS = (
    ("--size", "size", None, "light, medium or heavy"),
    ("--gpus", "gpu_count", "whole", "a number of whole GPUs"),
    ("--memory", "gpu_memory_mb", "shared", "the VRAM of a shared GPU, such as 16GB"),
    ("--compute", "compute_percent", "shared", "the compute share of a shared GPU, in percent"),
    ("--mig", "mig_profile", "mig", "a MIG slice, such as 1g.10gb"),
    ("--model", "gpu_model", None, "a GPU model, such as A100"),
    ("--ram", "memory_gb", None, "RAM, such as 64GB, where the hub offers a choice"),
)
OPTION_FLAGS = (
    *TAKE_FLAGS,
    ("--cpus", "cpus", None, "CPUs, where the hub offers a choice"),
    ("--image", "image", None, "another image than this workspace's"),
)


def add_flags(parser: argparse.ArgumentParser, flags: Sequence[Any] = OPTION_FLAGS) -> None:
    """Adds the flags to a command."""
    for flag, name, _, about in flags:
        parser.add_argument(flag, dest=name, metavar=flag[2:].upper(), help=about)


def options_asked(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the request in the flags."""
    given = [each for each in OPTION_FLAGS if getattr(options, each[1], None) is not None]
    kinds = {mode or flag: flag for flag, name, mode, _ in given if mode or name == "size"}
    if len(kinds) > 1:
        raise Failure(f"{' and '.join(kinds.values())} ask for different kinds of GPU. Give one of them.")
    asked = {name: getattr(options, name) for _, name, _, _ in given}
    asked.update(("gpu_mode", mode) for _, _, mode, _ in given if mode)
    return asked
