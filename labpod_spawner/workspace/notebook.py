"""`labpod notebook`, which runs a notebook from top to bottom.

It runs on the image's own Python, which has Jupyter's libraries, whichever environment is active.
"""

from __future__ import annotations

import argparse
import json
import os
import sys

from .program_files import FOLDER

NO_RUNNER = 127
# Neither the user's folder nor, with -E, their PYTHONPATH can break Jupyter. The kernel has both.
_START = f"import sys; sys.path[0] = {FOLDER!r}; from workspace.notebook import main; main(*sys.argv[1:])"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("file")
    parser.add_argument("--in-place", action="store_true", help="write the results into the file itself")


def notebook(options: argparse.Namespace) -> int:
    """Execute a notebook into a copy beside it. For a GPU: labpod run --size heavy -- labpod notebook FILE"""
    python = os.environ.get("LABPOD_PYTHON") or sys.executable
    flags = ["--in-place"] * options.in_place + ["--json"] * options.json
    os.execv(python, [python, "-E", "-c", _START, options.file, *flags])


def main(file: str, *flags: str) -> None:
    """Runs the notebook, says how that ended in the last line, and exits."""
    try:
        from .notebook_results import Log
        from .notebook_run import run_notebook
    except ModuleNotFoundError:
        print(
            f"labpod: nbclient runs notebooks, and it is missing. Run: {sys.executable} -m pip install nbclient",
            file=sys.stderr,
        )
        sys.exit(NO_RUNNER)
    as_json = "--json" in flags
    log = Log(sys.stderr.buffer if as_json else sys.stdout.buffer, sys.stderr.buffer)
    try:
        end, results = run_notebook(file, log, in_place="--in-place" in flags)
    except BrokenPipeError:
        os._exit(141)
    if as_json:
        about = {"notebook": results and os.path.abspath(results), "message": end.why or None}
        print(json.dumps({key: value for key, value in about.items() if value}, indent=2))
    sys.exit(end.exit_code)
