"""The limits that admins have raised for single users. They are on the owner's row, so they follow a rename."""

import time
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy import Connection, select, update

from ..core.errors import Refused
from ..core.limits.exceptions import MOST_EXCEPTIONS, LimitException
from .database import Database
from .records import Account
from .schema import owners

# One that has ended still holds for the leases that began under it, so the latest are kept.
MOST_ENDED = 10


class Exceptions:
    """Adds and ends exceptions. They are read with their `Owner`. Every call blocks."""

    def __init__(self, database: Database, save_owner: Callable[[Connection, Account], int]) -> None:
        self._database = database
        self._save_owner = save_owner

    def add(self, account: Account, new: LimitException) -> LimitException:
        """Returns the exception as it is stored. The same again, as after a double click, adds nothing."""
        with self._database.writing() as connection:
            owner_id, now = self._save_owner(connection, account), time.time()
            theirs = connection.scalar(select(owners.c.exceptions).filter_by(id=owner_id)) or ()
            holding: list[LimitException] = [each for each in theirs if each.until > now]
            for same in (it for it in holding if replace(new, id=it.id, given_at=it.given_at) == it):
                return same
            if len(holding) >= MOST_EXCEPTIONS:
                raise Refused(f"A user may have {MOST_EXCEPTIONS} exceptions at once. End one first.")
            ended = sorted((each for each in theirs if each.until <= now), key=lambda each: each.until)
            kept = (*ended[-MOST_ENDED:], *holding, new)
            connection.execute(update(owners).filter_by(id=owner_id).values(exceptions=kept))
            return new

    def end(self, exception_id: str) -> tuple[str, LimitException] | None:
        """Ends one now. Returns it after its user's name, or None if there is no such one that holds."""
        with self._database.writing() as connection:
            now, query = time.time(), select(*owners.c["id", "name", "exceptions"]).filter_by(deleted=False)
            for owner_id, name, theirs in connection.execute(query).all():
                for found in (it for it in theirs or () if it.id == exception_id and it.until > now):
                    ended = replace(found, until=now)
                    kept = tuple(ended if each is found else each for each in theirs)
                    connection.execute(update(owners).filter_by(id=owner_id).values(exceptions=kept))
                    return name, ended
        return None
