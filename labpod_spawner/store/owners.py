"""Who owns which home. A home follows a renamed user, and never passes to a new user of the same name."""

import hashlib
import itertools
import re
import unicodedata

from sqlalchemy import Connection, insert, select, update

from .records import Account
from .schema import owners, workspaces

MAX_PLAIN_NAME = 40


def find_owner(connection: Connection, account: Account) -> int | None:
    """By key, else by name: a wiped Hub database gives everyone a new key."""
    for match in (owners.c.account == account.key, owners.c.name == account.name):
        found: int | None = connection.scalar(select(owners.c.id).where(match, ~owners.c.deleted))
        if found is not None:
            return found
    return None


def ensure_owner(connection: Connection, account: Account) -> int:
    owner_id = find_owner(connection, account)
    if owner_id is not None:
        set_account(connection, owner_id, account)
        return owner_id
    first = home_name(account.name)
    homes = itertools.chain([first], (f"{first}--{number}" for number in itertools.count(2)))
    home = next(
        home for home in homes if connection.scalar(select(owners.c.id).where(owners.c.home == home)) is None
    )
    row = {"account": account.key, "name": account.name, "home": home, "deleted": False}
    return connection.execute(insert(owners).values(row)).lastrowid


def set_account(connection: Connection, owner_id: int, account: Account) -> None:
    same_name = select(owners.c.id).where(owners.c.name == account.name, ~owners.c.deleted)
    if (other := connection.scalar(same_name)) not in (None, owner_id):
        retire_owner(connection, other)
    connection.execute(
        update(owners).where(owners.c.id == owner_id).values(account=account.key, name=account.name)
    )


def retire_owner(connection: Connection, owner_id: int) -> None:
    connection.execute(update(owners).where(owners.c.id == owner_id).values(deleted=True))
    connection.execute(update(workspaces).where(workspaces.c.owner_id == owner_id).values(server=None))


def home_name(user: str) -> str:
    """A valid volume and folder name that no other user name gives. A plain name stays as it is."""
    if len(user) <= MAX_PLAIN_NAME and re.fullmatch(r"[a-z0-9]+([-_.][a-z0-9]+)*", user):
        return user
    letters = unicodedata.normalize("NFKD", user).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall(r"[a-z0-9]+", letters))[:24].strip("-") or "user"
    return f"{slug}--x{hashlib.sha256(user.encode(errors='surrogatepass')).hexdigest()[:12]}"
