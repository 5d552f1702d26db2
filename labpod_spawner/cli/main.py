"""The `labpod-spawner` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib.metadata import version

from ..core.errors import StartFailed
from ..simulator.build import BuildError
from ..simulator.hostfile import HostFileError
from . import homes, proxy, status
from .demo import command as demo
from .doctor import command as doctor
from .errors import CommandError
from .init import command as init
from .selftest import command as selftest


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="labpod-spawner", description="Share one machine's GPUs on JupyterHub."
    )
    parser.add_argument("--version", action="version", version=version("labpod-spawner"))
    commands = parser.add_subparsers(dest="command", required=True)
    modules = {
        "demo": demo,
        "init": init,
        "doctor": doctor,
        "status": status,
        "homes": homes,
        "selftest": selftest,
        "proxy": proxy,
    }
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (CommandError, HostFileError, BuildError, StartFailed, OSError) as error:
        message = error.detail if isinstance(error, StartFailed) else str(error)
        if getattr(options, "json", False):
            print(json.dumps({"ok": False, "message": message}))
        print(f"labpod-spawner {options.command}: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
