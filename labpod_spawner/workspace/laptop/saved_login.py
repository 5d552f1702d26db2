"""The file that has a laptop's login. Only its owner can read it."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path

from ..command_client import Failure, Login

FORMAT = 1
NOT_LOGGED_IN = "You are not logged in. Run: labpod login URL, with the address of your hub."


def path() -> Path:
    """Returns where it is. Windows lets no other user into that folder, and does not copy it to other computers."""
    given = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    return Path(given or Path.home() / ".config", "labpod", "login.json")


def read() -> Login:
    """Returns the login, or raises Failure with what to do."""
    try:
        kept = json.loads(path().read_bytes())
        if kept["format"] != FORMAT:
            raise ValueError
        return Login(f"{kept['url']}/hub/api", kept["token"], kept["user"], certificate=kept["certificate"])
    except FileNotFoundError:
        raise Failure(NOT_LOGGED_IN) from None
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{path()} is damaged, or is from a later labpod. Run labpod login again.") from None


def write(login: Login) -> None:
    """Replaces the file whole. Nobody else can read the new one at any moment."""
    kept = {"url": login.url, "token": login.token, "user": login.user, "certificate": login.certificate}
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, new = tempfile.mkstemp(dir=path().parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            json.dump({"format": FORMAT, **kept}, file, indent=2)
        os.replace(new, path())
    finally:
        Path(new).unlink(missing_ok=True)
