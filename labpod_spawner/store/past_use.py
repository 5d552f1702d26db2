"""Each owner's GPU time, for the order of the queue and for budgets. A grant is added to it as it ends."""

from sqlalchemy import Connection, insert, select

from ..core.limits.gpu_time import PastUse
from .clock import sure_time
from .records import Run
from .schema import grants, owners, past_use, runs, workloads
from .stamped import StampedRows

# The machine was off for an unknown part of such a grant.
_ENDED_UNSEEN = ("machine_restarted", "container_stopped")
_ROWS = StampedRows(
    select(owners.c.name, past_use.c.use).join(owners).where(~owners.c.deleted),
    past_use.c.stamp + owners.c.stamp,
    lambda row: (row.name, row.use),
)


def read_past_use(connection: Connection) -> dict[str, PastUse]:
    """Returns that of each user who has had any, by their name."""
    return dict(_ROWS.read(connection))


def count_grant(connection: Connection, run: Run) -> None:
    """Adds a run's grant to its owner's GPU time. Call it just before the grant's row is ended.

    A start that failed counts nothing, or it would cost its ticket its place.
    """
    query = (
        select(
            *grants.c["granted", "began_at"],
            *runs.c["reason", "active_at"],
            workloads.c.owner_id,
            past_use.c.use,
        )
        .select_from(
            grants.join(runs).join(workloads).outerjoin(past_use, past_use.c.owner_id == workloads.c.owner_id)
        )
        .where(grants.c.run_id == run.id, grants.c.ended_at.is_(None), runs.c.started_at.is_not(None))
    )
    if (row := connection.execute(query).first()) and (cards := row.granted.counts_as_cards):
        end = (
            (row.active_at or row.began_at)
            if row.reason and row.reason.code in _ENDED_UNSEEN
            else sure_time()
        )
        use = (row.use or PastUse()).plus(row.began_at, end, cards, borrowed=row.granted.borrowed)
        connection.execute(insert(past_use).prefix_with("OR REPLACE").values(owner_id=row.owner_id, use=use))
