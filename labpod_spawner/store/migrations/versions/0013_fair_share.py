"""Fair share: each owner's past GPU time and exceptions, and whether a job may borrow."""

import json
import secrets
import time
from collections import defaultdict
from datetime import datetime, timezone

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

DAY_S = 86400


def upgrade() -> None:
    """Adds a table and two columns. Past GPU time begins as the usage history has it."""
    op.add_column("owners", sa.Column("exceptions", sa.JSON))
    op.add_column("workloads", sa.Column("preemptible", sa.Boolean, nullable=False, server_default="0"))
    op.create_table(
        "past_use",
        sa.Column("owner_id", sa.Integer, sa.ForeignKey("owners.id"), primary_key=True),
        sa.Column("use", sa.JSON, nullable=False),
        sa.Column("stamp", sa.Integer, nullable=False, server_default="0"),
    )
    connection = op.get_bind()
    for owner_id, points in _totals_by_owner(connection).items():
        use = {"own": {"times": list(points), "totals": list(points.values())}}
        connection.exec_driver_sql(
            "INSERT INTO past_use VALUES (?, ?, ?)", (owner_id, json.dumps(use), secrets.randbits(60))
        )


def _totals_by_owner(connection: sa.Connection) -> dict[int, dict[float, float]]:
    """Returns running totals by their time. What live grants have had is left out, since those count by themselves."""
    live = connection.exec_driver_sql(
        "SELECT owner_id, min(grants.began_at) FROM grants JOIN runs ON runs.id = run_id "
        "JOIN workloads ON workloads.id = workload_id WHERE grants.ended_at IS NULL GROUP BY owner_id"
    )
    now, counted_from = time.time(), {row[0]: row[1] for row in live}
    found: dict[int, dict[float, float]] = defaultdict(dict)
    totals: dict[int, float] = defaultdict(float)
    days = "SELECT owner_id, day, sum(granted_s) FROM usage GROUP BY owner_id, day ORDER BY day"
    for owner_id, day, granted_s in connection.exec_driver_sql(days):
        start = datetime.fromisoformat(day).replace(tzinfo=timezone.utc).timestamp()
        end = min(start + DAY_S, now)
        if (until := min(end, counted_from.get(owner_id, end))) > start:
            found[owner_id][start] = totals[owner_id]
            totals[owner_id] += granted_s * (until - start) / (end - start)
            found[owner_id][until] = totals[owner_id]
    return found
