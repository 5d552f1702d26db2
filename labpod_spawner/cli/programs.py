"""Finding programs as the Hub will: beside this Python first, since its environment need not be activated."""

import os
import shutil
import sys
from pathlib import Path

PROXY = "configurable-http-proxy"


def search_path() -> str:
    return f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}"


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())
