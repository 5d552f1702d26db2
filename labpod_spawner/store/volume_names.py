"""The name under which each home's files are kept on Kubernetes, where KubeSpawner's templates know only a user's name.

It is the name that the home's first owner had, unless another home has that one. So files follow a renamed user, and
never pass to a new user of the same name.
"""

import itertools
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ..core.errors import Unavailable
from .files import write_durably
from .owners import home_name
from .table import AllocationTable

FILE = "volume-names.json"


class _File(BaseModel):
    format: Literal[1] = 1
    names: dict[str, str]
    # The homes of users who were deleted before there was this file, when a claim went with its user.
    deleted_earlier: list[str] = []


def deleted_earlier(state_dir: Path) -> list[str]:
    """Returns the homes whose volume claims may have been deleted, or passed to a namesake."""
    with suppress(OSError, ValidationError):
        return _File.model_validate_json((state_dir / FILE).read_bytes()).deleted_earlier
    return []


class VolumeNames:
    """Reads and adds to `volume-names.json`, which has each name by its home. Only the Hub uses it. Methods block."""

    def __init__(self, table: AllocationTable) -> None:
        self._table = table
        self._path = table.database.path.with_name(FILE)
        self._lock = threading.RLock()
        self._file: _File | None = None

    def all(self) -> dict[str, str]:
        """Returns each home's name."""
        return self._read().names

    def of(self, home: str, user: str) -> str:
        """Returns a home's name, and chooses it if it has none."""
        with self._lock:
            if home not in (file := self._read()).names:
                # A home that is not called after its user came second, and the first may have that user's volume.
                own = [user] if home == home_name(user) else [home]
                choices = itertools.chain(own, (f"{home}--{number}" for number in itertools.count(2)))
                taken = set(file.names.values())
                names = {**file.names, home: next(each for each in choices if each not in taken)}
                self._file = file = self._saved(file.model_copy(update={"names": names}))
            return file.names[home]

    def _read(self) -> _File:
        with self._lock:
            try:
                self._file = self._file or _File.model_validate_json(self._path.read_bytes())
            except FileNotFoundError:
                self._file = self._saved(self._as_things_stand())
            except (OSError, ValidationError) as error:
                raise self._unavailable(error) from error
            return self._file

    def _as_things_stand(self) -> _File:
        """Returns the first file, in which everyone keeps the volume that their name gives them now."""
        homes = sorted(self._table.homes(), key=lambda home: not home.is_detached)
        # Of namesakes the last wins, which is the one who is still here.
        by_user = {each.user: each.name for each in homes}
        names = {home: user for user, home in by_user.items()}
        return _File(names=names, deleted_earlier=[each.name for each in homes if each.is_detached])

    def _saved(self, file: _File) -> _File:
        try:
            write_durably(self._path, file.model_dump_json().encode())
        except OSError as error:
            raise self._unavailable(error) from error
        return file

    def _unavailable(self, error: Exception) -> Unavailable:
        return Unavailable(
            "The Hub cannot tell which volume is yours. Please tell your admin.",
            f"{self._path} cannot be used: {error}. Make room on its disk, or put it back from a backup.",
        )
