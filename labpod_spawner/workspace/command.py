"""Take a GPU and give it back, send jobs to the GPUs, and resize or keep this workspace's share."""

# This is the `labpod` command.

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from typing import Any, Callable

from .command_client import Failure, tell
from .command_request import OPTION_FLAGS, TAKE_FLAGS, add_flags
from .command_take import gpu, release, take


def add_command(commands: Any, action: Callable[[argparse.Namespace], object]) -> argparse.ArgumentParser:
    """Adds a command with the name and the help of its function, and returns its parser."""
    name, about = action.__name__.rstrip("_"), action.__doc__ or ""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=about.partition(". ")[0].rstrip("."), description=about, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    parser.set_defaults(action=action)
    return parser


def gpu_parser(kind: type[argparse.ArgumentParser]) -> tuple[argparse.ArgumentParser, Any, Any]:
    """Returns a parser that has only `labpod gpu`, its commands, and those below `gpu`."""
    parser = kind(prog="labpod", description=__doc__, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print JSON")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    of_gpu = add_command(commands, gpu).add_subparsers(title="commands", metavar="COMMAND")
    taking = add_command(of_gpu, take)
    add_flags(taking, TAKE_FLAGS)
    taking.add_argument("bare_size", nargs="?", help=argparse.SUPPRESS)
    taking.add_argument("--time", help="when to give it back, such as 2h (default: when you say so)")
    taking.add_argument("--no-wait", action="store_true", help="if it is busy, join the queue and return")
    add_command(of_gpu, release).add_argument("--force", action="store_true", help="end whatever holds it")
    return parser, commands, of_gpu


def _parser() -> argparse.ArgumentParser:
    """Someone waits for a take, and the other commands' imports would be much of its time."""
    if sys.argv[1:2] == ["gpu"]:
        return gpu_parser(argparse.ArgumentParser)[0]
    from .command_parser import make_parser

    return make_parser()


def main(parser: argparse.ArgumentParser | None = None) -> int:
    """Runs one command, and returns its exit code."""
    parser = parser or _parser()
    options = parser.parse_args()
    if "action" not in options:
        parser.print_help()
        return 2
    try:
        return options.action(options) or 0
    except BrokenPipeError:
        os._exit(141)
    except (Failure, OSError) as failure:
        if options.json:
            holders = getattr(failure, "answer", {}).get("holders")
            print(json.dumps({"message": str(failure), **({"holders": holders} if holders else {})}))
        flags = {name: flag for flag, name, _, _ in OPTION_FLAGS if "_" in name}
        said = re.sub("|".join(flags), lambda found: flags[found[0]], str(failure))
        tell(f"labpod: {said}")
        return 1
    except KeyboardInterrupt:
        return 130
