"""The files that every container has in one folder, on any engine: our modules, and the scripts that run them."""

from __future__ import annotations

from pathlib import Path

FOLDER = "/run/labpod"
# Its path in that folder. It is also mounted alone, as the `labpod` command.
COMMAND = "labpod"
# `python3` is that of the user's active environment. Any Python 3 must be able to read these lines.
# They pass on the variables as they came, since Python adds a locale to os.environ.
_LEAVE_AN_OLD_PYTHON = """\
if sys.version_info < (3, 8):
    import os
    python = os.environ.get("LABPOD_PYTHON")
    if not python or sys.flags.isolated:
        sys.exit("labpod: this needs Python 3.8 or later. Set LABPOD_PYTHON to the path of one.")
    with open("/proc/self/environ", "rb") as file:
        pairs = [each.partition(b"=") for each in file.read().split(b"\\0")]
    os.execve(python, [python, "-I"] + sys.argv, {name: value for name, _, value in pairs if name})
"""


def script(module: str, arguments: str = "", *, first: str = "") -> str:
    """Returns a script that runs one of our modules' `main`. `python3 -I` would not look beside the script."""
    return (
        "#!/usr/bin/env python3\n"
        f"import sys\n{first}"
        f"sys.path.insert(0, {FOLDER!r})\n"
        f"from workspace.{module} import main\n"
        f"sys.exit(main({arguments}))\n"
    )


def program_files() -> dict[str, str]:
    """Returns the text of each module and of the `labpod` command, by its path in that folder."""
    modules = sorted(Path(__file__).parent.glob("*.py"))
    files = {f"workspace/{each.name}": each.read_text(encoding="utf-8") for each in modules}
    return {**files, COMMAND: script("command", first=_LEAVE_AN_OLD_PYTHON)}
