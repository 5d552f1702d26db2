"""The folder that gives a workspace's Jupyter our two extensions."""

from __future__ import annotations

# The folder is added to each of these.
VARIABLES = ("JUPYTER_PATH", "JUPYTER_CONFIG_PATH")
_SOURCES = {"labextensions/labpod": "extension", "labpod_server": "server_extension"}
# `labpod notebook` needs the Python that has Jupyter, whichever environment is active in a terminal.
_SERVER_CONFIG = """\
import os, sys
sys.path.append(os.path.dirname(__file__))
os.environ.setdefault("LABPOD_PYTHON", sys.executable)
"""


def jupyter_files() -> dict[str, str]:
    """Returns the text of each file, by its path in that folder."""
    # The launcher needs only VARIABLES, and these imports would slow each start.
    from importlib import resources
    from pathlib import Path

    files = {
        "jupyter_server_config.py": _SERVER_CONFIG,
        "jupyter_server_config.d/labpod.json": '{"ServerApp": {"jpserver_extensions": {"labpod_server": true}}}',
    }
    for name, source in _SOURCES.items():
        folder = Path(__file__).with_name(source)
        for file in sorted(folder.rglob("*")):
            if file.suffix in (".py", ".js", ".json"):
                files[f"{name}/{file.relative_to(folder)}"] = file.read_text(encoding="utf-8")
    for name in ("events.js", "news.js"):
        shared = resources.files("labpod_spawner.templates") / "labpod" / name
        files["labextensions/labpod/static/labpod.js"] += shared.read_text(encoding="utf-8")
    return files
