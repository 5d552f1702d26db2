"""The `labpod` command as pip installs it."""

from __future__ import annotations

import argparse
import io
import os
import sys
from typing import Any, NoReturn

from .. import command
from ..command_client import Failure, use_laptops_login
from ..command_parser import make_parser
from ..program_files import COMMAND, FOLDER
from . import login, saved_login, start


def _no_notebook(options: argparse.Namespace) -> NoReturn:
    raise Failure("A notebook runs on the hub, as in: labpod run --size heavy -- labpod notebook FILE")


def _adapt(commands: Any, of_gpu: Any) -> None:
    """Adds a laptop's own commands and flags."""
    login.add_arguments(command.add_command(commands, login.login))
    command.add_command(commands, login.logout)
    start.add_arguments(command.add_command(commands, start.start))
    commands.choices["notebook"].set_defaults(action=_no_notebook)
    of_a_workspace = [
        commands.choices[name] for name in ("start", "status", "resize", "keep", "renew", "gpu")
    ]
    for parser in (*of_a_workspace, *of_gpu.choices.values()):
        parser.add_argument(
            "--workspace", metavar="NAME", default=argparse.SUPPRESS, help="one of your named workspaces"
        )


def main() -> int:
    """Runs one command, and returns its exit code."""
    if os.path.exists(f"{FOLDER}/{COMMAND}"):  # Someone has installed it inside a workspace.
        return command.main()
    # On Windows, output that is redirected has an encoding that lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    parser = make_parser(_adapt)
    server = getattr(parser.parse_args(), "workspace", None) or ""
    use_laptops_login(lambda: saved_login.read()._replace(server=server))
    return command.main(parser)
