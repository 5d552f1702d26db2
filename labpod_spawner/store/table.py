"""The allocation table: who holds what. No two reservations see the same room."""

import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, insert, select, update

from ..core.frozen import from_json
from ..core.grant import Grant, Limits
from .database import Database
from .owners import ensure_owner, find_owner, retire_owner, set_account
from .records import Account, GrantState, Holding, Placed, Workspace
from .schema import grants, owners, workspaces

_WORKSPACES = select(workspaces, owners.c.account, owners.c.name, owners.c.home).join_from(workspaces, owners)
_HOLDINGS = _WORKSPACES.join(grants).add_columns(
    grants.c.id.label("grant_id"), grants.c.state, grants.c.granted, grants.c.limits, grants.c.placed
)
_LIVE = grants.c.released_at.is_(None)


class AllocationTable:
    """Every call blocks, and raises TableError if the file cannot be used."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path)

    # Workspaces

    def workspace(self, account: Account, server: str) -> Workspace | None:
        with self.database.reading() as connection:
            return _find_workspace(connection, account, server)

    def overview(self, user: str | None = None) -> list[tuple[Workspace, Holding | None]]:
        """One user's workspaces or everyone's, each with what it holds."""
        whose = [] if user is None else [owners.c.name == user, ~owners.c.deleted]
        query = _WORKSPACES.where(workspaces.c.server.is_not(None), *whose)
        with self.database.reading() as connection:
            held = {holding.workspace.id: holding for holding in _holdings(connection, _LIVE, *whose)}
            rows = connection.execute(query.order_by(owners.c.name, workspaces.c.server))
            return [(_workspace(row), held.get(row.id)) for row in rows]

    def save_request(self, account: Account, server: str, options: dict[str, Any]) -> Workspace:
        with self.database.writing() as connection:
            owner_id = ensure_owner(connection, account)
            values = {"options": options, "message": None, "waiting": False}
            if found := _find_workspace(connection, account, server):
                _update_workspace(connection, found.id, **values)
            else:
                connection.execute(insert(workspaces).values(owner_id=owner_id, server=server, **values))
            saved = _find_workspace(connection, account, server)
            assert saved is not None
            return saved

    def tell(self, workspace: Workspace, message: str, *, waiting: bool = False) -> None:
        """Record why a workspace is not running."""
        with self.database.writing() as connection:
            _update_workspace(connection, workspace.id, message=message, waiting=waiting)

    def rename_server(self, account: Account, server: str, new_name: str | None) -> None:
        """A new name of None deletes the server."""
        with self.database.writing() as connection:
            if new_name is not None and (stale := _find_workspace(connection, account, new_name)):
                _update_workspace(connection, stale.id, server=None)
            if found := _find_workspace(connection, account, server):
                _update_workspace(connection, found.id, server=new_name)

    def rename_user(self, account: Account, new_name: str | None) -> None:
        """A new name of None deletes the user. Their home stays, and goes to nobody."""
        with self.database.writing() as connection:
            if (owner_id := find_owner(connection, account)) is None:
                return
            if new_name is None:
                retire_owner(connection, owner_id)
            else:
                set_account(connection, owner_id, Account(account.key, new_name))

    # Grants

    def live(self) -> list[Holding]:
        with self.database.reading() as connection:
            return _holdings(connection, _LIVE)

    def held_by(self, workspace: Workspace) -> Holding | None:
        with self.database.reading() as connection:
            return next(iter(_holdings(connection, _LIVE, workspaces.c.id == workspace.id)), None)

    def holding(self, grant_id: str) -> Holding | None:
        """A grant in any state, released too."""
        with self.database.reading() as connection:
            return next(iter(_holdings(connection, grants.c.id == grant_id)), None)

    def reserve(
        self, workspace: Workspace, choose: Callable[[list[Holding]], tuple[Grant, Limits]]
    ) -> Holding:
        """Hold what `choose` picks, given every live grant. If it raises, nothing changes."""
        with self.database.writing() as connection:
            grant, limits = choose(_holdings(connection, _LIVE))
            holding = Holding(uuid.uuid4().hex, workspace, "reserved", grant, limits)
            connection.execute(
                insert(grants).values(
                    id=holding.id,
                    workspace_id=workspace.id,
                    state=holding.state,
                    granted=asdict(grant),
                    limits=asdict(limits),
                    reserved_at=time.time(),
                )
            )
            return holding

    def advance(
        self,
        holding: Holding,
        expected: Collection[GrantState],
        state: GrantState,
        *,
        placed: Placed | None = None,
        message: str | None = None,
    ) -> bool:
        """Compare and set. False if the grant was in none of the expected states."""
        values: dict[str, Any] = {"state": state}
        if placed:
            values["placed"] = asdict(placed)
        if state == "released":
            values["released_at"] = time.time()
        change = update(grants).where(grants.c.id == holding.id, grants.c.state.in_(expected)).values(values)
        with self.database.writing() as connection:
            changed = connection.execute(change).rowcount == 1
            if changed and message:
                _update_workspace(connection, holding.workspace.id, message=message)
            return changed


def _find_workspace(connection: Connection, account: Account, server: str) -> Workspace | None:
    owner_id = find_owner(connection, account)
    row = connection.execute(
        _WORKSPACES.where(owners.c.id == owner_id, workspaces.c.server == server)
    ).first()
    return _workspace(row) if row else None


def _update_workspace(connection: Connection, workspace_id: int, **values: Any) -> None:
    connection.execute(update(workspaces).where(workspaces.c.id == workspace_id).values(values))


def _workspace(row: Row[Any]) -> Workspace:
    account = Account(row.account, row.name)
    return Workspace(row.id, account, row.home, row.server, row.options, row.message, row.waiting)


def _holdings(connection: Connection, *where: ColumnElement[bool]) -> list[Holding]:
    return [
        Holding(
            row.grant_id,
            _workspace(row),
            row.state,
            from_json(Grant, row.granted),
            from_json(Limits, row.limits),
            from_json(Placed, row.placed) if row.placed else None,
        )
        for row in connection.execute(_HOLDINGS.where(*where))
    ]
