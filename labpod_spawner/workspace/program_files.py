"""The files that every container has in one folder, on any engine: our modules, and the scripts that run them."""

from __future__ import annotations

from pathlib import Path

FOLDER = "/run/labpod"
# Its path in that folder. It is also mounted alone, as the `labpod` command.
COMMAND = "labpod"


def script(module: str, arguments: str = "") -> str:
    """Returns a script that runs one of our modules' `main`. `python3 -I` would not look beside the script."""
    return (
        "#!/usr/bin/env python3\n"
        "import sys\n"
        f"sys.path.insert(0, {FOLDER!r})\n"
        f"from workspace.{module} import main\n"
        f"sys.exit(main({arguments}))\n"
    )


def program_files() -> dict[str, str]:
    """Returns the text of each module and of the `labpod` command, by its path in that folder."""
    modules = sorted(Path(__file__).parent.glob("*.py"))
    files = {f"workspace/{each.name}": each.read_text(encoding="utf-8") for each in modules}
    return {**files, COMMAND: script("command")}
