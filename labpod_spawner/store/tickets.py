"""The queue's rows. A workspace has at most one ticket, which its grant uses up."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, delete, insert, update

from ..core.grant import Defaults
from .database import Database
from .records import Ticket, Workspace
from .rows import WORKSPACES, as_workspace, update_workspace
from .schema import tickets, workspaces

_TICKETS = WORKSPACES.join(tickets).add_columns(
    tickets.c.id.label("ticket_id"),
    tickets.c.options.label("wanted"),
    tickets.c.joined_at,
    tickets.c.ready_at,
    tickets.c.defaults,
)


def read_tickets(connection: Connection) -> list[Ticket]:
    """Returns the tickets, oldest first. That of a deleted user or server is left out."""
    rows = connection.execute(_TICKETS.where(workspaces.c.server.is_not(None)).order_by(tickets.c.id))
    return [
        Ticket(row.ticket_id, as_workspace(row), row.wanted, row.joined_at, row.ready_at, row.defaults)
        for row in rows
    ]


def has_ticket(waiting: Iterable[Ticket], workspace: Workspace, options: object) -> bool:
    """Tells whether the workspace waits for exactly these options."""
    return any((each.workspace.id, each.options) == (workspace.id, options) for each in waiting)


def delete_ticket(connection: Connection, workspace: Workspace) -> bool:
    """Deletes the workspace's ticket, and returns whether it had one."""
    return connection.execute(delete(tickets).where(tickets.c.workspace_id == workspace.id)).rowcount > 0


class Tickets:
    """Reads and changes the queue. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Ticket]:
        """Returns the tickets, oldest first."""
        return self._database.remembered("tickets", read_tickets)

    def join(self, workspace: Workspace, options: dict[str, Any], defaults: Defaults | None = None) -> None:
        """Puts a workspace at the back. If it asks again for the same, it keeps its place."""
        with self._database.writing() as connection:
            if not has_ticket(read_tickets(connection), workspace, options):
                delete_ticket(connection, workspace)
                _insert(connection, Ticket(0, workspace, options, time.time(), None, defaults))

    def put_back(self, ticket: Ticket, why: str) -> None:
        """Gives a start that found no room its place again. If its workspace has a new ticket, that one stays."""
        with self._database.writing() as connection:
            waiting = read_tickets(connection)
            if has_ticket(waiting, ticket.workspace, ticket.options):
                connection.execute(update(tickets).filter_by(id=ticket.id).values(defaults=ticket.defaults))
            elif all(each.workspace.id != ticket.workspace.id for each in waiting):
                later = [each for each in waiting if each.joined_at > ticket.joined_at]
                connection.execute(delete(tickets).where(tickets.c.id.in_([each.id for each in later])))
                for each in (replace(ticket, ready_at=None), *later):
                    _insert(connection, each)
            update_workspace(connection, ticket.workspace.id, message=why, waiting=True)

    def leave(self, workspace: Workspace, why: str | None = None) -> None:
        """Takes a workspace out of the queue, if it is in it, and saves `why` as its message."""
        with self._database.writing() as connection:
            if delete_ticket(connection, workspace):
                update_workspace(connection, workspace.id, message=why, waiting=False)

    def give_up(self, workspace: Workspace, why: str) -> None:
        """Ends the ticket of a start that failed. One that only found no room after all keeps its place."""
        with self._database.writing() as connection:
            row = connection.execute(WORKSPACES.where(workspaces.c.id == workspace.id)).first()
            if row and not row.waiting and delete_ticket(connection, workspace):
                update_workspace(connection, workspace.id, message=row.message or why)

    def change(self, ticket: Ticket, **values: Any) -> None:
        """Sets a ticket's `ready_at` or `defaults`."""
        its_row = update(tickets).filter_by(workspace_id=ticket.workspace.id, joined_at=ticket.joined_at)
        with self._database.writing() as connection:
            connection.execute(its_row.values(values))


def _insert(connection: Connection, ticket: Ticket) -> None:
    values = {name: getattr(ticket, name) for name in ("options", "joined_at", "ready_at", "defaults")}
    connection.execute(insert(tickets).values(workspace_id=ticket.workspace.id, **values))
