"""What each user wants to be told of, their confirmed address, and the codes that confirm one.

The rows go by an account's key, which is never another person's. So no address passes on with a name or a home.
"""

import hmac
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update
from sqlalchemy.dialects.sqlite import insert as insert_or

from ..core.errors import Clash, Refused
from ..core.wording.figures import duration
from .database import Database
from .schema import events, mail_codes, notification_choices

CODE_DIGITS = 8
CODE_LASTS_S = 3600
MOST_TRIES = 5
# For one user, and also for one address, whoever asks.
MOST_CODES_A_DAY = 5
# Within this time, asking again for the same address is a double click.
SAME_ASKING_S = 30


class Choices(NamedTuple):
    """The topics that a user has turned off, the address that they confirmed, and why their last message was lost."""

    unwanted: list[str]
    address: str | None
    problem: str | None


class Notifications:
    """Reads and changes those rows, by an account's key. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, account: str) -> Choices:
        """Returns a user's choices. Someone who has made none wants every topic."""
        return self._database.remembered(("choices", account), lambda it: _choices(it, account))

    def choose(self, account: str, wanted: Mapping[str, bool]) -> None:
        """Turns these topics on or off, and leaves the others."""
        with self._database.writing() as connection:
            named = {*_choices(connection, account).unwanted, *wanted}
            _save(connection, account, unwanted=sorted(it for it in named if not wanted.get(it)))

    def note_problem(self, account: str, problem: str | None) -> None:
        """Notes why a message was lost, or with None that one went out."""
        if problem != self.of(account).problem:
            with self._database.writing() as connection:
                _save(connection, account, problem=problem)

    def unconfirmed(self, account: str) -> str | None:
        """Returns the address whose code the user may still enter."""
        with self._database.reading() as connection:
            return row.address if (row := _open_code(connection, account)) else None

    def new_code(self, account: str, address: str) -> str | None:
        """Returns a code to mail to the address, or None if one was just made. Raises Clash after too many."""
        now, code = time.time(), f"{secrets.randbelow(10**CODE_DIGITS):0{CODE_DIGITS}}"
        with self._database.writing() as connection:
            last = _open_code(connection, account)
            if last and last.address == address and now - last.asked_at < SAME_ASKING_S:
                return None
            connection.execute(delete(mail_codes).where(mail_codes.c.asked_at < now - 86400))
            for whose, same in (
                ("You have asked for", mail_codes.c.account == account),
                ("That address has been sent", func.lower(mail_codes.c.address) == address.lower()),
            ):
                times = connection.scalars(select(mail_codes.c.asked_at).where(same)).all()
                if len(times) >= MOST_CODES_A_DAY:
                    wait = duration(min(times) + 86400 - now)
                    raise Clash(
                        f"{whose} {len(times)} codes in a day, which is the most. Ask again in {wait}."
                    )
            _end_codes(connection, account)
            row = {"account": account, "address": address, "code": code, "asked_at": now}
            connection.execute(insert(mail_codes).values(**row, tries_left=MOST_TRIES))
        return code

    def take_back(self, account: str, code: str, *, counts: bool) -> None:
        """Ends a code that could not be sent. It still `counts` if the mail server got as far as its address."""
        change = update(mail_codes).values(tries_left=0) if counts else delete(mail_codes)
        with self._database.writing() as connection:
            connection.execute(change.filter_by(account=account, code=code))

    def confirm(self, account: str, code: str) -> None:
        """Makes the address of the latest code the user's, or raises Refused."""
        with self._database.writing() as connection:
            if (row := _open_code(connection, account)) is None:
                raise Refused("No code is waiting: it was used, or has expired. Ask for a new one.")
            if hmac.compare_digest(row.code.encode(), code.encode()):
                _end_codes(connection, account)
                _save(connection, account, address=row.address, problem=None)
                return
            left = row.tries_left - 1
            connection.execute(update(mail_codes).filter_by(id=row.id).values(tries_left=left))
        then = f"Tries left: {left}." if left else "Ask for a new one."
        raise Refused(f"That is not the latest code that was sent to {row.address}. {then}")

    def forget_address(self, account: str) -> None:
        """Ends a user's confirmed address, and any code for a new one."""
        with self._database.writing() as connection:
            _end_codes(connection, account)
            _save(connection, account, address=None, problem=None)


def _choices(connection: Connection, account: str) -> Choices:
    query = select(*notification_choices.c[Choices._fields]).filter_by(account=account)
    return Choices(*connection.execute(query).first() or ([], None, None))


def _save(connection: Connection, account: str, **values: Any) -> None:
    row = insert_or(notification_choices).values({"account": account, "unwanted": [], **values})
    connection.execute(row.on_conflict_do_update(index_elements=["account"], set_=values))


def _open_code(connection: Connection, account: str) -> Any:
    is_open = mail_codes.c.tries_left > 0, mail_codes.c.asked_at > time.time() - CODE_LASTS_S
    return connection.execute(select(mail_codes).filter_by(account=account).where(*is_open)).first()


def _end_codes(connection: Connection, account: str) -> None:
    """The rows stay for a day, to be counted."""
    connection.execute(update(mail_codes).filter_by(account=account).values(tries_left=0))


def distrust_backup(connection: Connection) -> None:
    """Ends the addresses and codes, which may have been removed since, and drops mail that may have been sent."""
    problem = "The hub was restored from a backup, so the address that you had confirmed needs a new code."
    confirmed = update(notification_choices).where(notification_choices.c.address.is_not(None))
    connection.execute(confirmed.values(address=None, problem=problem))
    connection.execute(update(mail_codes).values(tries_left=0))
    connection.execute(update(events).filter_by(awaits_mail=True).values(awaits_mail=False))
