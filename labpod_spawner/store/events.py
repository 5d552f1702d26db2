"""What has happened to workloads and cards. An event is added in the transaction of the change that it tells of.

The rows are also the outbox: one that an owner may be told of `is_new` until that has been done.
"""

import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, true, update

from ..core.wording.reasons import Figure, Reason
from .clock import too_old_before
from .database import Database
from .schema import events, jobs, owners, workloads

KEPT_DAYS = 400
MOST_PER_OWNER = 20_000
# Marking an event as told is a commit, which the other kinds are spared.
_MAY_BE_NEWS = ("notice", "left_queue", "stop_ordered", "job_ended")
_FORGET_AT_ONCE = 5000


class Event(NamedTuple):
    """An event of a workload, with what is known of that now. Only a job's has a `job_id`."""

    id: int
    at: float
    kind: str
    reason: Reason | None
    user: str
    server: str | None
    job_id: str | None
    has_owner: bool
    account_key: str


def add_event(
    connection: Connection,
    workload_id: int | None,
    kind: str,
    reason: Reason | None = None,
    *,
    card: str | None = None,
    **figures: Figure | list[str],
) -> None:
    """Notes that something has just happened to a workload, or to a card."""
    row = {"workload_id": workload_id, "card": card, "kind": kind, "reason": reason, "figures": figures}
    connection.execute(insert(events).values(at=time.time(), is_new=kind in _MAY_BE_NEWS, **row))


_EVENTS = (
    select(
        *events.c["id", "at", "kind", "reason"],
        owners.c.name,
        workloads.c.server,
        jobs.c.id,
        ~owners.c.deleted,
        owners.c.account,
    )
    .select_from(events.join(workloads, workloads.c.id == events.c.workload_id).join(owners).outerjoin(jobs))
    .order_by(events.c.id)
)
_NEW = _EVENTS.where(events.c.is_new == true())
_TO_MAIL = _EVENTS.where(events.c.awaits_mail == true())


class Events:
    """Adds the events that go with no other change, gives out the new ones, and forgets the old. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def notify(self, workload_id: int, notice: Reason, *, once_for: str | None = None) -> None:
        """Has an owner told something. A second notice for the same `once_for` is dropped, also after a restart."""
        same = select(events.c.id).filter_by(workload_id=workload_id, kind="notice")
        same = same.where(events.c.figures["once_for"].as_string() == once_for)
        if not (once_for and self._database.remembered((workload_id, once_for), lambda it: it.scalar(same))):
            with self._database.writing() as connection:
                add_event(connection, workload_id, "notice", notice, once_for=once_for)

    def notify_unless_told(self, workload_id: int, notice: Reason, since: float) -> float:
        """Has an owner told something, unless they have had that code since then. Returns when they were told."""
        owner = select(workloads.c.owner_id).filter_by(id=workload_id).scalar_subquery()
        theirs = select(workloads.c.id).filter_by(owner_id=owner)
        same = select(func.max(events.c.at)).where(
            events.c.workload_id.in_(theirs),
            events.c.kind == "notice",
            events.c.at > since,
            func.json_extract(events.c.reason, "$.code") == notice.code,
        )
        with self._database.reading() as connection:
            told_at: float | None = connection.scalar(same)
        if told_at is None:
            self.notify(workload_id, notice)
        return told_at or time.time()

    def of_card(self, card: str, kind: str, **figures: Figure) -> None:
        """Notes what happened to a card."""
        with self._database.writing() as connection:
            add_event(connection, None, kind, None, card=card, **figures)

    def new(self) -> list[Event]:
        """Returns the events that nobody has been told of yet, oldest first."""
        return self._database.remembered("new events", lambda it: [*map(Event._make, it.execute(_NEW))])

    def mark_told(self, ids: Collection[int]) -> None:
        """Takes events out of the outbox."""
        self._mark(ids, is_new=False)

    def awaiting_mail(self) -> list[Event]:
        """Returns the events whose e-mail has not been sent yet, oldest first."""
        return self._database.remembered("to mail", lambda it: [*map(Event._make, it.execute(_TO_MAIL))])

    def note_mail(self, ids: Collection[int], *, awaits: bool) -> None:
        """Notes that events are to be mailed, or no longer are."""
        self._mark(ids, awaits_mail=awaits)

    def _mark(self, ids: Collection[int], **values: bool) -> None:
        with self._database.writing() as connection:
            each = update(events).where(events.c.id == bindparam("told")).values(values)
            connection.execute(each, [{"told": it} for it in ids])

    def forget_old(self) -> None:
        """Deletes the events that are too old, and each owner's oldest beyond the bound. A job's go with the job."""
        place = (
            func.row_number()
            .over(partition_by=workloads.c.owner_id, order_by=events.c.id.desc())
            .label("place")
        )
        theirs = events.outerjoin(workloads, workloads.c.id == events.c.workload_id)
        ranked = select(events.c.id, events.c.at, place).select_from(theirs).subquery()
        is_over = (ranked.c.at < too_old_before(KEPT_DAYS * 86400)) | (ranked.c.place > MOST_PER_OWNER)
        # The search holds no lock, and no deletion holds one for long.
        with self._database.reading() as connection:
            batches = list(connection.scalars(select(ranked.c.id).where(is_over)).partitions(_FORGET_AT_ONCE))
        for ids in batches:
            with self._database.writing() as connection:
                connection.execute(delete(events).where(events.c.id.in_(ids)))
