"""What a snapshot is on disk: a copy of a project's code in `code`, and a record of it in `sent.json`."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

FORMAT = 1
SNAPSHOTS = ".labpod-snapshots"
CODE = "code"
SENT = "sent.json"
# It is there from a job's start until all that the job wrote is in the real folder.
BASE = "base"
# The copy hides the project from a job, which has the real files below this, at their usual paths.
LIVE = "/run/labpod-live"


class Unusable(Exception):
    """A job cannot run on its snapshot. It says why."""


def live(path: str) -> str:
    """Returns the path at which this container has the real file or folder."""
    return LIVE + path if os.path.exists(LIVE + path) else path


def _upwards(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 1, -1)]


def place_at_home() -> str:
    """Returns the folder of the snapshots of all projects that are on the home's mount."""
    return f"{os.path.realpath(os.path.expanduser('~'))}/{SNAPSHOTS}"


def place_in(root: str) -> str:
    """Returns the folder of this user's snapshots of a project that is on another mount, such as a team's."""
    user = re.sub(r"[^\w-]", lambda it: f"%{ord(it[0]):x}", os.environ.get("JUPYTERHUB_USER", ""))
    return f"{root}/{SNAPSHOTS}/of-{user}"


def snapshots_in(place: str) -> list[str]:
    """Returns the snapshots in a folder of them."""
    with suppress(OSError):
        return [f"{place}/{name}" for name in os.listdir(place) if not name.startswith(".")]
    return []


def unfinished(cwd: str) -> list[str]:
    """Returns the snapshots, at home and around a folder, that a job is using or was killed in."""
    places = [place_at_home(), *map(place_in, _upwards(cwd))]
    return [
        each for place in places for each in snapshots_in(live(place)) if os.path.exists(f"{each}/{BASE}")
    ]


def signature(found: os.stat_result) -> list[int]:
    """Returns what differs once a file has been written."""
    return [found.st_size, found.st_mtime_ns]


def read_sent(snapshot: str) -> dict[str, Any]:
    """Returns a snapshot's record: its project's `root`, `taken_ns`, its `folders`, and its `files` with signatures.

    It also says whether it `has_git`, and has the code that jobs have `made` and `deleted` since.
    """
    with open(f"{snapshot}/{SENT}") as file:
        sent: dict[str, Any] = json.load(file)
    return sent


def write_sent(snapshot: str, sent: dict[str, Any]) -> None:
    """Replaces a snapshot's record."""
    with open(f"{snapshot}/{SENT}.new", "w") as file:
        file.write(json.dumps(sent))
    os.replace(file.name, f"{snapshot}/{SENT}")
