"""The queue's rows. A workspace has at most one ticket, which its grant uses up."""

import time
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, delete, insert, update

from .database import Database
from .records import Ticket, Workspace
from .rows import WORKSPACES, as_workspace, update_workspace
from .schema import tickets, workspaces

_TICKETS = WORKSPACES.join(tickets).add_columns(
    tickets.c.id.label("ticket_id"),
    tickets.c.options.label("wanted"),
    tickets.c.joined_at,
    tickets.c.ready_at,
)


def read_tickets(connection: Connection) -> list[Ticket]:
    """Oldest first. That of a deleted user or server does not count."""
    rows = connection.execute(_TICKETS.where(workspaces.c.server.is_not(None)).order_by(tickets.c.id))
    return [Ticket(row.ticket_id, as_workspace(row), row.wanted, row.joined_at, row.ready_at) for row in rows]


def delete_ticket(connection: Connection, workspace: Workspace) -> bool:
    return connection.execute(delete(tickets).where(tickets.c.workspace_id == workspace.id)).rowcount > 0


class Tickets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Ticket]:
        return self._database.remembered("tickets", read_tickets)

    def join(self, workspace: Workspace, options: dict[str, Any]) -> None:
        """Asking again for the same keeps the place. Asking for something else goes to the back."""
        with self._database.writing() as connection:
            if not any(
                (each.workspace.id, each.options) == (workspace.id, options)
                for each in read_tickets(connection)
            ):
                delete_ticket(connection, workspace)
                connection.execute(
                    insert(tickets).values(workspace_id=workspace.id, options=options, joined_at=time.time())
                )

    def put_back(self, ticket: Ticket, why: str) -> None:
        """Ahead of everyone who joined later. If its workspace has a new ticket, that one stays."""
        with self._database.writing() as connection:
            waiting = read_tickets(connection)
            if any(each.workspace.id == ticket.workspace.id for each in waiting):
                return
            later = [each for each in waiting if each.joined_at > ticket.joined_at]
            connection.execute(delete(tickets).where(tickets.c.id.in_([each.id for each in later])))
            for each in (replace(ticket, ready_at=None), *later):
                kept = {"options": each.options, "joined_at": each.joined_at, "ready_at": each.ready_at}
                connection.execute(insert(tickets).values(workspace_id=each.workspace.id, **kept))
            update_workspace(connection, ticket.workspace.id, message=why, waiting=True)

    def leave(self, workspace: Workspace, why: str | None = None) -> None:
        with self._database.writing() as connection:
            if delete_ticket(connection, workspace):
                update_workspace(connection, workspace.id, message=why, waiting=False)

    def give_up(self, workspace: Workspace, why: str) -> None:
        """After a start that failed. One that only found no room after all keeps its place."""
        with self._database.writing() as connection:
            row = connection.execute(WORKSPACES.where(workspaces.c.id == workspace.id)).first()
            if row and not row.waiting and delete_ticket(connection, workspace):
                update_workspace(connection, workspace.id, message=row.message or why)

    def mark_ready(self, ticket: Ticket, ready_at: float | None) -> None:
        with self._database.writing() as connection:
            connection.execute(update(tickets).where(tickets.c.id == ticket.id).values(ready_at=ready_at))
