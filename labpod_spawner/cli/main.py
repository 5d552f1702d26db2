"""The `labpod-spawner` command.

It imports only the chosen command, so that `selftest` runs where nothing but nvidia-ml-py is installed.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from ..core.errors import LabPodError
from ..simulator.build import BuildError
from ..simulator.hostfile import HostFileError

# Each module has SUMMARY, add_arguments(parser) and run(options).
COMMANDS = {
    "demo": ".demo.command",
    "init": ".init.command",
    "doctor": ".doctor.command",
    "status": ".status",
    "homes": ".homes",
    "password": ".password",
    "selftest": ".selftest.command",
    "proxy": ".proxy",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, and returns its exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    chosen = [name for name in arguments[:1] if name in COMMANDS]
    parser = argparse.ArgumentParser(
        prog="labpod-spawner", description="Share one machine's GPUs on JupyterHub."
    )
    if not chosen:  # A bare source folder has no metadata to read the version from.
        parser.add_argument("--version", action="version", version=version("labpod-spawner"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name in chosen or COMMANDS:
        try:
            module = import_module(COMMANDS[name], __package__)
        except ModuleNotFoundError as error:
            package = {"pynvml": "nvidia-ml-py"}.get(error.name or "", error.name)
            parser.exit(1, f"labpod-spawner {name}: it needs {package}, which is not installed.\n")
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (HostFileError, BuildError, LabPodError, OSError) as error:
        message = error.detail if isinstance(error, LabPodError) else str(error)
        if getattr(options, "json", False):
            print(json.dumps({"ok": False, "message": message}))
        print(f"labpod-spawner {options.command}: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
