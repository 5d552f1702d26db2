"""The name under which each home's files are kept on Kubernetes, where KubeSpawner's templates know only a user's name.

It is the name that the home's first owner had, unless another home has that one. So files follow a renamed user, and
never pass to a new user of the same name.
"""

import itertools
import threading
from typing import Literal

from pydantic import BaseModel, ValidationError

from ..core.errors import Unavailable
from .files import write_durably
from .owners import home_name
from .table import AllocationTable


class _File(BaseModel):
    format: Literal[1] = 1
    names: dict[str, str]


class VolumeNames:
    """Reads and adds to `volume-names.json`, which has each name by its home. Only the Hub uses it. Methods block."""

    def __init__(self, table: AllocationTable) -> None:
        self._table = table
        self._path = table.database.path.with_name("volume-names.json")
        self._lock = threading.RLock()
        self._names: dict[str, str] | None = None

    def all(self) -> dict[str, str]:
        """Returns each home's name. With no file yet, everyone keeps the files that their name gives them now."""
        with self._lock:
            if self._names is not None:
                return self._names
            try:
                self._names = _File.model_validate_json(self._path.read_bytes()).names
            except FileNotFoundError:
                by_user = sorted(self._table.homes(), key=lambda home: not home.is_detached)
                # Of namesakes the last wins, which is the one who is still here.
                return self._save({home: user for user, home in {it.user: it.name for it in by_user}.items()})
            except (OSError, ValidationError) as error:
                raise self._unavailable(error) from error
            return self._names

    def of(self, home: str, user: str) -> str:
        """Returns a home's name, and chooses it if it has none."""
        with self._lock:
            if home not in (names := self.all()):
                # A home that is not called after its user came second, and the first may have that user's volume.
                own = [user] if home == home_name(user) else [home]
                choices = itertools.chain(own, (f"{home}--{number}" for number in itertools.count(2)))
                taken = set(names.values())
                names = self._save({**names, home: next(each for each in choices if each not in taken)})
            return names[home]

    def _save(self, names: dict[str, str]) -> dict[str, str]:
        try:
            write_durably(self._path, _File(names=names).model_dump_json().encode())
        except OSError as error:
            raise self._unavailable(error) from error
        self._names = names
        return names

    def _unavailable(self, error: Exception) -> Unavailable:
        return Unavailable(
            "The Hub cannot tell which volume is yours. Please tell your admin.",
            f"{self._path} cannot be used: {error}. Make room on its disk, or put it back from a backup.",
        )
