"""Reads and writes the rows of workloads, runs, grants and tickets, inside someone else's transaction."""

import secrets
import time
from typing import Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from ..core.placement.grant import Defaults
from ..core.requests.take import Terms
from ..core.wording.reasons import Reason
from .events import add_event
from .owners import find_owner
from .records import NO_GRANT, NO_TERMS, Account, Run, Workload
from .schema import grants, jobs, owners, runs, tickets, workloads

WORKLOADS = select(
    workloads,
    *owners.c["account", "name", "home", "groups", "deleted", "exceptions"],
    jobs.c.id.label("job_id"),
).select_from(workloads.join(owners).outerjoin(jobs))
IS_LIVE = runs.c.ended_at.is_(None)

_RUN_FIELDS = [column for column in runs.c if column.name not in ("workload_id", "ended_at")]
_LAST_GRANT = (
    select(func.max(grants.c.id)).where(grants.c.run_id == runs.c.id).correlate(runs).scalar_subquery()
)
_WITH_ENDED_GRANT = bindparam("with_ended_grant", type_=Boolean)
_RUNS = (
    WORKLOADS.join(runs, runs.c.workload_id == workloads.c.id)
    .outerjoin(
        grants, (grants.c.id == _LAST_GRANT) & (grants.c.ended_at.is_(None) | ~IS_LIVE | _WITH_ENDED_GRANT)
    )
    .add_columns(
        *(column.label(f"run_{column.name}") for column in _RUN_FIELDS),
        *grants.c["granted", "lease_stops_at", "terms"],
        grants.c.reason.label("release_reason"),
        func.coalesce(grants.c.state, "held").label("grant_state"),
        func.coalesce(grants.c.began_at, runs.c.created_at).label("grant_began_at"),
        func.coalesce(grants.c.since, runs.c.created_at).label("granted_at"),
        func.coalesce(grants.c.leased_at, runs.c.created_at).label("leased_at"),
    )
)


def as_workload(row: Row[Any]) -> Workload:
    """Turns a row of the WORKLOADS query into a Workload."""
    account = Account(row.account, row.name, tuple(row.groups or ()))
    named = (
        row.server,
        row.options,
        row.kind,
        row.job_id,
        row.title,
        row.time_limit_s,
        row.waiting,
        row.reason,
    )
    more = row.remarks or (), not row.deleted, row.preemptible, row.exceptions or ()
    return Workload(row.id, account, row.home, *named, *more)


def find_workspace(connection: Connection, account: Account, server: str) -> Workload | None:
    """Returns one of a user's workspaces, or None if it has no row."""
    owner_id = find_owner(connection, account)
    row = connection.execute(WORKLOADS.where(owners.c.id == owner_id, workloads.c.server == server)).first()
    return as_workload(row) if row else None


def insert_workload(connection: Connection, owner_id: int, **columns: Any) -> int:
    """Inserts a workload's row, and returns its id."""
    # Random, so that an id from before the table was lost cannot name someone else's workload.
    workload_id = secrets.randbits(62) + 1
    connection.execute(insert(workloads).values(id=workload_id, owner_id=owner_id, waiting=False, **columns))
    return workload_id


def update_workload(connection: Connection, workload_id: int, **values: Any) -> None:
    """Sets columns of one workload's row."""
    connection.execute(update(workloads).filter_by(id=workload_id).values(values))


def read_runs(connection: Connection, *where: ColumnElement[bool], as_records: bool = False) -> list[Run]:
    """Returns the runs that meet these conditions, each with its workload and its grant.

    `as_records` gives a live run the last grant that it had, even if that has ended.
    """
    return [
        Run(
            workload=as_workload(row),
            grant=row.granted or NO_GRANT,
            grant_state=row.grant_state,
            grant_began_at=row.grant_began_at,
            granted_at=row.granted_at,
            leased_at=row.leased_at,
            lease_stops_at=row.lease_stops_at,
            terms=row.terms or NO_TERMS,
            release_reason=row.release_reason,
            **{it.name: value for it in _RUN_FIELDS if (value := getattr(row, f"run_{it.name}")) is not None},
        )
        for row in connection.execute(_RUNS.where(*where), {"with_ended_grant": as_records})
    ]


def insert_run(connection: Connection, workload_id: int, run: Run) -> None:
    """Inserts the row of a run of this workload, without its grant."""
    row = {column.name: getattr(run, column.name) for column in _RUN_FIELDS}
    connection.execute(insert(runs).values(workload_id=workload_id, **row))


def has_attempt(connection: Connection, workload_id: int) -> bool:
    """Tells whether the workload has a run with no outcome yet, whose command may have begun."""
    begun = select(runs.c.id).filter_by(workload_id=workload_id, ended_at=None, exited_at=None)
    return connection.scalar(begun.where(runs.c.began_at.is_not(None))) is not None


def give_reason(connection: Connection, workload_id: int, reason: Reason) -> bool:
    """Gives a workload's live run its reason, and returns whether that is its first."""
    its_run = update(runs).filter_by(workload_id=workload_id, ended_at=None, exited_at=None, reason=None)
    if is_first := connection.execute(its_run.values(reason=reason)).rowcount > 0:
        update_workload(connection, workload_id, reason=reason)
    return is_first


def add_ticket(
    connection: Connection,
    workload_id: int,
    options: dict[str, Any],
    defaults: Defaults | None,
    joined_at: float | None = None,
    terms: Terms | None = None,
) -> None:
    """Puts a workload at the back of the queue, or where it would be had it joined at another time."""
    drop_ticket(connection, workload_id)
    row = {"workload_id": workload_id, "options": options, "defaults": defaults, "terms": terms}
    connection.execute(insert(tickets).values(**row, joined_at=joined_at or time.time()))
    add_event(connection, workload_id, "queued")


def drop_ticket(connection: Connection, workload_id: int) -> bool:
    """Deletes a workload's ticket. Returns whether it had one."""
    return connection.execute(delete(tickets).filter_by(workload_id=workload_id)).rowcount > 0
