"""Finds programs as the Hub will: beside this Python first, since its environment need not be activated."""

import os
import shutil
import sys
from pathlib import Path

PROXY = "configurable-http-proxy"


def search_path() -> str:
    """Returns PATH with this Python's folder in front."""
    return f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}"


def find_program(name: str) -> str | None:
    """Returns the program's full path, or None if it is not on `search_path()`."""
    return shutil.which(name, path=search_path())
