"""Gives a user an earlier home, and moves what they have made since into it.

Each return is a file in `state_dir/returns` until it is done. So it can wait for the user's work to end, and one that
is cut off is finished later.
"""

import fcntl
import logging
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ...core.errors import Refused
from ...store.files import locked_folder, write_durably
from ...store.owners import HomeInUse
from ...store.table import AllocationTable
from .homes import is_empty, put_inside
from .host import PodmanHost

INSIDE_AS = "made-meanwhile"

log = logging.getLogger(__name__)


class HomeReturn(BaseModel):
    """Whoever has the home `interim` is to have `home`. It names no user, so it never passes to a namesake."""

    format: int = 1
    home: str
    interim: str


def _folder(host: PodmanHost) -> Path:
    return host.settings.state_dir / "returns"


def return_home(host: PodmanHost, table: AllocationTable, wanted: HomeReturn) -> str | None:
    """Does it now, and returns the folder in the home that has the interim one's files, if it had any.

    Raises Refused if it cannot be done. After HomeInUse, it is done once the user's work has ended.
    """
    _folder(host).mkdir(mode=0o700, exist_ok=True)
    path = _folder(host) / f"{wanted.interim}.json"
    with locked_folder(_folder(host), fcntl.LOCK_EX):
        write_durably(path, wanted.model_dump_json().encode())
        return _finish(host, table, path)


def finish_returns(host: PodmanHost, table: AllocationTable) -> None:
    """Does each return that waits, if its user's work has ended."""
    for path in _folder(host).glob("*.json"):
        try:
            with locked_folder(_folder(host), fcntl.LOCK_EX | fcntl.LOCK_NB):
                _finish(host, table, path)
        except (BlockingIOError, FileNotFoundError, HomeInUse):
            pass  # Someone else is at it, or it must wait.
        except (Refused, ValidationError) as error:
            log.warning("A home was not given back as %s asked. %s", path, error)


def _finish(host: PodmanHost, table: AllocationTable, path: Path) -> str | None:
    """Removes the file unless the return can still be done."""
    try:
        inside = _swap(host, table, HomeReturn.model_validate_json(path.read_bytes()))
    except (Refused, ValidationError) as error:
        if not isinstance(error, HomeInUse):
            path.unlink()
        raise
    path.unlink()
    return inside


def _swap(host: PodmanHost, table: AllocationTable, wanted: HomeReturn) -> str | None:
    homes = {each.name: each for each in table.homes()}
    interim, home = homes.get(wanted.interim), homes.get(wanted.home)
    if interim and not interim.is_detached:
        table.give_home(wanted.home, interim.user)
    elif not (interim and home and home.user == interim.user and not home.is_detached):
        raise Refused(f"The owner of {wanted.interim} was deleted meanwhile.")
    source, target = (host.home_places.folder(name, interim.user) for name in (wanted.interim, wanted.home))
    if source is None or target is None:
        return None
    try:
        if is_empty(source):
            return None
        return put_inside(host.home_places, target, source, INSIDE_AS)
    except OSError as error:
        raise Refused(
            f"{interim.user} has the home {wanted.home} now, but the files that they made meanwhile could not be "
            f"moved into it: {error}. They are kept in {source}."
        ) from error
