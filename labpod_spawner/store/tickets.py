"""The queue's rows. A workload has at most one ticket, which lasts until what it asked for is running."""

import time
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Row, func, select, update

from ..core.errors import Refused
from ..core.placement.grant import Defaults, Grant
from ..core.requests.take import Terms
from ..core.wording.reasons import Reason, because
from .database import Database
from .events import add_event
from .job_flow import JobFlow
from .records import Ticket, Workload
from .rows import WORKLOADS, add_ticket, as_workload, drop_ticket, update_workload
from .schema import events, jobs, owners, tickets, workloads
from .stamped import StampedRows

MOST_FAILURES = 3

_IS_WANTED = ~owners.c.deleted & (workloads.c.server.is_not(None) | (workloads.c.kind == "job"))
_OWN_FIELDS = [column for column in tickets.c if column.name not in ("workload_id", "stamp")]
_TICKETS = (
    WORKLOADS.join(tickets, tickets.c.workload_id == workloads.c.id)
    .add_columns(*(it.label(f"ticket_{it.name}") for it in _OWN_FIELDS), owners.c.served_at)
    .where(_IS_WANTED)
)


def _as_ticket(row: Row[Any]) -> Ticket:
    own = {column.name: getattr(row, f"ticket_{column.name}") for column in _OWN_FIELDS}
    return Ticket(workload=as_workload(row), served_at=row.served_at, **own)


_QUEUE = StampedRows(_TICKETS, tickets.c.stamp + workloads.c.stamp + owners.c.stamp, _as_ticket)


def read_tickets(connection: Connection) -> list[Ticket]:
    """Returns the tickets, oldest first. That of a deleted user or server is left out."""
    return sorted(_QUEUE.read(connection), key=attrgetter("joined_at", "id"))


def find_ticket(connection: Connection, workload_id: int) -> Ticket | None:
    """Returns the workload's ticket, or None."""
    row = connection.execute(_TICKETS.where(workloads.c.id == workload_id)).first()
    return _as_ticket(row) if row else None


def end_ticket(connection: Connection, workload_id: int, reason: Reason | None) -> bool:
    """Takes a workload out of the queue unserved, which ends a job that has not begun. Returns whether it was in it."""
    if had_one := drop_ticket(connection, workload_id):
        update_workload(connection, workload_id, reason=reason, waiting=False)
        add_event(connection, workload_id, "left_queue", reason)
        JobFlow(connection).left_queue(workload_id, reason)
    return had_one


def use_up_ticket(connection: Connection, workload: Workload, grant: Grant) -> None:
    """Ends the workload's ticket if this grant serves it, and notes that its owner has had a turn.

    A direct Start on a GPU is a turn too, and a loan is none. Nor is a start that passed a ticket of its owner's,
    unless it came from the front, or one with no GPU while they wait for one.
    """
    ticket, now = find_ticket(connection, workload.id), time.time()
    if ticket and ticket.is_served_by(grant):
        drop_ticket(connection, workload.id)
        # A job that waited for another has an earlier place than that.
        queued = select(func.max(events.c.at)).filter_by(workload_id=workload.id, kind="queued")
        add_event(
            connection, workload.id, "served", waited_s=now - (connection.scalar(queued) or ticket.joined_at)
        )
    elif not grant.devices:
        return
    if grant.borrowed:
        return
    place = workload.is_job, ticket.joined_at if ticket else now
    theirs = (it for it in read_tickets(connection) if it.workload.home == workload.home and not it.paused)
    if (ticket and ticket.protected_at) or not any(
        (it.workload.is_job, it.joined_at) < place or not it.is_served_by(grant) for it in theirs
    ):
        connection.execute(update(owners).filter_by(home=workload.home).values(served_at=now))


def check_room(connection: Connection, user: str, server: str | None, most: int | None) -> None:
    """Raises Refused if the user has `most` in the queue besides the workspace with this server.

    A job that waits for another counts too, and a sweep counts once until it ends.
    """
    theirs = select(func.count()).where(owners.c.name == user, ~owners.c.deleted)
    others = theirs.select_from(tickets.join(workloads).join(owners)).where(workloads.c.server.is_not(None))
    others = others if server is None else others.where(workloads.c.server != server)
    waiting = theirs.select_from(jobs.join(workloads).join(owners)).where(
        jobs.c.task.is_(None),
        jobs.c.ended_at.is_(None),
        (jobs.c.state == "queued") | jobs.c.tally.is_not(None),
    )
    if most is not None and sum(connection.execute(it).scalar_one() for it in (others, waiting)) >= most:
        way_on = " Take one out, or wait until one has started." if most else ""
        raise Refused(f"You may have {most:,} in the queue at once, of workspaces and jobs together.{way_on}")


class Tickets:
    """Reads and changes the queue. Every call blocks.

    A ticket that is passed in stands for that place in the queue: if its workload has since left or joined again,
    nothing changes.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Ticket]:
        """Returns the tickets, oldest first."""
        return self._database.remembered("tickets", read_tickets)

    def of(self, workload: Workload) -> Ticket | None:
        """Returns the workload's ticket, or None."""
        return self._database.remembered(("ticket", workload.id), lambda it: find_ticket(it, workload.id))

    def check_room(self, user: str, server: str, most: int | None) -> None:
        """Raises Refused if the user has `most` tickets besides that server's."""
        with self._database.reading() as connection:
            check_room(connection, user, server, most)

    def join(
        self,
        workspace: Workload,
        options: dict[str, Any],
        defaults: Defaults | None = None,
        *,
        terms: Terms | None = None,
        keep_place: bool = False,
        most: int | None = None,
    ) -> None:
        """Puts a workspace at the back, or raises Refused if its owner has `most` other tickets.

        One that has a ticket stays where it is, and is no longer paused, if it asks for the same or with `keep_place`.
        """
        with self._database.writing() as connection:
            before = find_ticket(connection, workspace.id)
            if before is None:
                check_room(connection, workspace.account.name, workspace.server, most)
            if before and (keep_place or (before.options == options and not terms)):
                failures = before.failures if before.options == options else 0
                asked = {"options": options, "defaults": defaults, "terms": terms}
                _set(connection, before, **asked, paused=False, failures=failures)
            else:
                add_ticket(connection, workspace.id, options, defaults, terms=terms)
            update_workload(connection, workspace.id, reason=None, waiting=False)

    def change(self, ticket: Ticket, notice: Reason | None = None, **values: Any) -> bool:
        """Sets some of a ticket's fields, and has its owner told the `notice`. Returns whether it is there."""
        with self._database.writing() as connection:
            if (is_there := _set(connection, ticket, **values)) and notice:
                add_event(connection, ticket.workload.id, "notice", notice)
            return is_there

    def move_to_front(self, workload: Workload) -> bool:
        """Makes a workload's ticket the next to be served. Returns whether it has one."""
        ticket = self.of(workload)
        return ticket is not None and self.change(ticket, first_at=time.time(), paused=False)

    def excuse(self, ticket: Ticket, **values: Any) -> bool:
        """Notes a start that failed through no fault of the ticket's, which keeps its place."""
        return self.change(ticket, setbacks=tickets.c.setbacks + 1, ready_at=None, **values)

    def count_failure(self, ticket: Ticket, reason: Reason) -> None:
        """Notes that the ticket's start failed, unless it was excused. Too many failures end it.

        `reason` is used if the start left none of its own.
        """
        with self._database.writing() as connection:
            now = find_ticket(connection, ticket.workload.id)
            if not now or (now.joined_at, now.setbacks) != (ticket.joined_at, ticket.setbacks):
                return
            reason = now.workload.reason or reason
            if now.failures + 1 < MOST_FAILURES:
                _set(connection, now, failures=now.failures + 1)
                update_workload(connection, now.workload.id, reason=reason, waiting=False)
            else:
                end_ticket(
                    connection, now.workload.id, because("failed_starts", count=MOST_FAILURES, text=reason)
                )

    def end(self, ticket: Ticket, reason: Reason) -> bool:
        """Ends a ticket for a reason. Returns whether it was there."""
        with self._database.writing() as connection:
            is_there = _set(connection, ticket, ready_at=None)
            return is_there and end_ticket(connection, ticket.workload.id, reason)

    def withdraw(self, workload: Workload) -> None:
        """Ends the ticket that a direct Start had while it waited, if that is still there."""
        with self._database.writing() as connection:
            if drop_ticket(connection, workload.id):
                add_event(connection, workload.id, "left_queue")

    def leave(self, workload: Workload, reason: Reason | None = None) -> bool:
        """Takes a workload out of the queue. Returns whether it was in it."""
        with self._database.writing() as connection:
            return end_ticket(connection, workload.id, reason)


def _set(connection: Connection, ticket: Ticket, **values: Any) -> bool:
    its_row = update(tickets).filter_by(workload_id=ticket.workload.id, joined_at=ticket.joined_at)
    return connection.execute(its_row.values(values)).rowcount > 0
