"""The reservations' rows, and a copy of them from which a lost table gets them back."""

import logging
from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, delete, insert, select

from ..core.reservation import Reservation
from .database import Database
from .files import write_durably
from .schema import reservations

log = logging.getLogger(__name__)


class _Copy(BaseModel):
    format: Literal[1] = 1
    reservations: list[Reservation]


def _read(connection: Connection) -> list[Reservation]:
    return sorted(connection.scalars(select(reservations.c.reservation)), key=lambda it: (it.start, it.id))


class Reservations:
    """Reads and changes the reservations. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._path = database.path.with_name("reservations.json")

    def all(self) -> list[Reservation]:
        """Returns them, the earliest first."""
        return self._database.remembered("reservations", _read)

    def change(self, saved: Sequence[Reservation] = (), removed: Collection[str] = ()) -> None:
        """Adds or replaces some, and removes others by their id."""
        with self._database.writing() as connection:
            self._replace(connection, saved, removed)
            write_durably(self._path, _Copy(reservations=_read(connection)).model_dump_json().encode())

    def recover(self, connection: Connection) -> None:
        """Makes the rows agree with the copy, which is never older."""
        try:
            copy = _Copy.model_validate_json(self._path.read_bytes()).reservations
        except FileNotFoundError:
            return
        except ValidationError as error:
            log.error("%s cannot be read, so only the table's reservations count: %r", self._path, error)
            return
        if copy != (known := _read(connection)):
            self._replace(connection, copy, [each.id for each in known])

    def _replace(
        self, connection: Connection, saved: Sequence[Reservation], removed: Collection[str]
    ) -> None:
        ids = [*removed, *(each.id for each in saved)]
        connection.execute(delete(reservations).where(reservations.c.id.in_(ids)))
        for each in saved:
            connection.execute(insert(reservations).values(id=each.id, reservation=each))
