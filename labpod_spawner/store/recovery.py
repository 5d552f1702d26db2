"""Puts back what a lost table held: who owns which home from a copy, and each grant from its container."""

import json
import logging
import os
from pathlib import Path

from sqlalchemy import Connection, insert, or_, select

from .records import GrantRecord
from .rows import insert_grant, insert_workspace
from .schema import grants, owners, workspaces

OWNERS_FORMAT = 1
_OWNER_KEYS = ("account", "name", "home", "deleted")

log = logging.getLogger(__name__)


def save_owners(connection: Connection, path: Path) -> None:
    """Before the commit, so that the copy is never behind the table."""
    rows = [dict(row) for row in connection.execute(select(*owners.c[_OWNER_KEYS])).mappings()]
    new = path.with_suffix(".new")
    with new.open("w") as file:
        json.dump({"format": OWNERS_FORMAT, "owners": rows}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def load_owners(connection: Connection, path: Path) -> None:
    """Into a table that has none."""
    if not path.exists() or connection.scalar(select(owners.c.id).limit(1)) is not None:
        return
    try:
        rows = [{key: row[key] for key in _OWNER_KEYS} for row in json.loads(path.read_bytes())["owners"]]
    except (ValueError, KeyError, TypeError) as error:
        kept = path.replace(path.with_suffix(".damaged"))
        log.error(
            "%s cannot be read (%r). Check the homes of renamed users and of reused names.", kept, error
        )
        return
    if rows:
        connection.execute(insert(owners), rows)


def restore_grant(connection: Connection, record: GrantRecord) -> bool:
    """False if the table knows this grant already, or the workspace holds another."""
    if connection.scalar(select(grants.c.id).where(grants.c.id == record.id)):
        return False
    workspace, account = record.workspace, record.workspace.account
    owner_id = connection.scalar(select(owners.c.id).where(owners.c.home == workspace.home))
    if owner_id is None:
        clash = select(owners.c.id).where(
            or_(owners.c.account == account.key, owners.c.name == account.name), ~owners.c.deleted
        )
        row = {"account": account.key, "name": account.name, "home": workspace.home, "groups": account.groups}
        owner_id = connection.execute(
            insert(owners).values(**row, deleted=bool(connection.scalar(clash)))
        ).lastrowid
    workspace_id = connection.scalar(
        select(workspaces.c.id).where(
            workspaces.c.owner_id == owner_id, workspaces.c.server == workspace.server
        )
    ) or insert_workspace(connection, owner_id, workspace.server, workspace.options)
    if connection.scalar(
        select(grants.c.id).where(grants.c.workspace_id == workspace_id, grants.c.released_at.is_(None))
    ):
        return False
    insert_grant(connection, workspace_id, record)
    log.warning("The table did not have %r's grant. It is rebuilt from its container.", account.name)
    return True
