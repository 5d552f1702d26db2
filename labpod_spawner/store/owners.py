"""Who owns which home. A home follows a renamed user, and never passes to a new user of the same name."""

import hashlib
import itertools
import re
import unicodedata
import uuid
from typing import Any

from sqlalchemy import Connection, delete, insert, or_, select, update

from ..core.errors import Refused
from ..core.wording.figures import quoted, suggestion
from .records import Account
from .schema import notification_choices, owners, past_use, runs, ssh_logins, tickets, usage, workloads

MAX_PLAIN_NAME = 40
# An owner's key until the Hub first starts them, and gives their real one.
GIVEN_BY_NAME = "given:"
# Before the key of a home whose user has been given another.
LEFT = "left:"
# No Hub user's name has a slash, and that of doctor's trials has.
IS_PERSON = ~owners.c.name.contains("/")
# No home's name has a slash either. A row whose home has one is only the past of someone whose home went to another.
HAS_HOME = IS_PERSON & ~owners.c.home.contains("/")


class HomeInUse(Refused):
    """A home cannot change hands now, since a workspace or job that runs or waits would lose it."""


def owner_with(connection: Connection, **columns: Any) -> int | None:
    """Returns the id of the owner whose columns have these values, or None."""
    found: int | None = connection.scalar(select(owners.c.id).filter_by(**columns))
    return found


def update_owner(connection: Connection, owner_id: int, **values: Any) -> None:
    """Sets columns of one owner's row, if that changes it. A write has all their tickets read again."""
    differs = or_(*(owners.c[name].is_distinct_from(value) for name, value in values.items()))
    connection.execute(update(owners).filter_by(id=owner_id).where(differs).values(values))


def find_owner(connection: Connection, account: Account) -> int | None:
    """Returns the id of the account's owner row, or None.

    It looks by key and then by name, because a wiped Hub database gives everyone a new key. A restored one may bring
    back a deleted user, whose name is another's by now.
    """
    if by_key := owner_with(connection, account=account.key, deleted=False):
        return by_key
    by_name = select(owners.c.id).filter_by(name=account.name, deleted=False, is_leaving=False)
    if owner_with(connection, account=account.key):
        by_name = by_name.where(owners.c.account.startswith(GIVEN_BY_NAME))
    found: int | None = connection.scalar(by_name)
    return found


def ensure_owner(connection: Connection, account: Account) -> int:
    """Returns the id of the account's owner row. A new owner gets a home name that nobody has had."""
    if owner_id := find_owner(connection, account):
        set_account(connection, owner_id, account)
        return owner_id
    if namesake := owner_with(connection, name=account.name, deleted=False):
        retire_owner(connection, namesake)
    home = _first_free(connection, "home", home_name(account.name), home_name(account.name))
    row = {"account": account.key, "name": account.name, "home": home, "deleted": False}
    return connection.execute(insert(owners).values(row)).lastrowid


def set_account(connection: Connection, owner_id: int, account: Account) -> None:
    """Updates an owner's key and name. Any other owner who has that name is retired."""
    other = owner_with(connection, name=account.name, deleted=False)
    if other and other != owner_id:
        retire_owner(connection, other)
    if not owner_with(connection, id=owner_id, account=account.key):
        _end_access(connection, owner_id)  # It may be another person's name by now.
    update_owner(connection, owner_id, account=account.key, name=account.name)


def end_logins(connection: Connection, owner_id: int | None, **which: str | None) -> None:
    """Ends an owner's ssh logins. The host key stays, so that no laptop takes the home for another."""
    connection.execute(delete(ssh_logins).filter_by(owner_id=owner_id, **which))


def _end_access(connection: Connection, owner_id: int) -> None:
    """Ends what was the person's own: their ssh logins and their e-mail address."""
    end_logins(connection, owner_id)
    key = connection.scalar(select(owners.c.account).filter_by(id=owner_id))
    connection.execute(delete(notification_choices).filter_by(account=key))


def retire_owner(connection: Connection, owner_id: int) -> None:
    """Marks the owner and their workspaces as deleted. Their home is kept, and is then detached."""
    update_owner(connection, owner_id, deleted=True)
    _end_access(connection, owner_id)
    connection.execute(update(workloads).where(workloads.c.owner_id == owner_id).values(server=None))


def give_home(connection: Connection, home: str, user: str) -> str | None:
    """Makes a detached home the user's. Returns the home that they had until now, which is then detached."""
    rows = connection.execute(select(owners).where(HAS_HOME)).all()
    wanted = next((row for row in rows if row.home == home), None)
    current = next((row for row in rows if row.name == user and not row.deleted), None)
    if wanted is None:
        hint = suggestion(home, (row.home for row in rows))
        raise Refused(f"There is no home {quoted(home)}.{hint} `labpod-spawner homes` lists them.")
    if wanted is current:
        raise Refused(f"The home {home} is {user}'s already.")
    if not (wanted.deleted or wanted.account.startswith(GIVEN_BY_NAME)):
        raise Refused(f"The home {home} belongs to {wanted.name}. Only a deleted user's home can be given.")
    for row in filter(None, (wanted, current)):
        theirs = select(workloads.c.id).where(workloads.c.owner_id == row.id)
        running = select(runs.c.id).where(runs.c.workload_id.in_(theirs), runs.c.ended_at.is_(None))
        waiting = (
            select(tickets.c.id)
            .join(workloads)
            .where(workloads.c.server.is_not(None) | (workloads.c.kind == "job"))
        )
        if connection.scalar(running) or connection.scalar(waiting.where(workloads.c.owner_id == row.id)):
            raise HomeInUse(
                f"{row.name} has a workspace that runs or waits, or a job. Stop it, or take it out of the queue."
            )
    retire_owner(connection, wanted.id)
    past = {"account": wanted.account, "name": wanted.name, "home": f"{home}/{uuid.uuid4()}", "deleted": True}
    _move_past(connection, wanted.id, connection.execute(insert(owners).values(past)).lastrowid)
    person = {
        "account": f"{GIVEN_BY_NAME}{uuid.uuid4()}",
        "groups": None,
        "served_at": None,
        "exceptions": None,
    }
    if current:
        person = {name: getattr(current, name) for name in person}
        update_owner(connection, current.id, account=LEFT + current.account, deleted=True)
        end_logins(connection, current.id)
        _move_past(connection, current.id, wanted.id)
    update_owner(
        connection, wanted.id, **person, name=user, deleted=False, is_leaving=False, waits_for_home=None
    )
    return current.home if current else None


def _move_past(connection: Connection, from_id: int, to_id: int) -> None:
    """Workloads and usage are a person's, so they go along to another home's row."""
    for table in (workloads, usage, past_use):
        connection.execute(update(table).filter_by(owner_id=from_id).values(owner_id=to_id))


def ensure_volume(connection: Connection, home: str, user: str) -> str:
    """Returns the name of a home's volume, and chooses it if it has none."""
    if known := connection.scalar(select(owners.c.volume).filter_by(home=home)):
        return str(known)
    # A home that is not called after its user came second, and the first may have that user's volume.
    name = _first_free(connection, "volume", user if home == home_name(user) else home, home)
    connection.execute(update(owners).filter_by(home=home).values(volume=name))
    return name


def _first_free(connection: Connection, column: str, first: str, stem: str) -> str:
    names = itertools.chain([first], (f"{stem}--{number}" for number in itertools.count(2)))
    return next(name for name in names if not owner_with(connection, **{column: name}))


def home_name(user: str) -> str:
    """Returns a valid volume and folder name that no other user name gives. A plain name stays as it is."""
    if len(user) <= MAX_PLAIN_NAME and re.fullmatch(r"[a-z0-9]+([-_.][a-z0-9]+)*", user):
        return user
    letters = unicodedata.normalize("NFKD", user).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall(r"[a-z0-9]+", letters))[:24].strip("-") or "user"
    return f"{slug}--x{hashlib.sha256(user.encode(errors='surrogatepass')).hexdigest()[:12]}"
