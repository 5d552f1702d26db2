"""Reservations, jobs' time limits where the plan reads them, and the end of a lease that was warned of."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Adds the table and the columns."""
    op.create_table(
        "reservations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("reservation", sa.JSON, nullable=False),
    )
    op.add_column("grants", sa.Column("lease_stops_at", sa.Float))
    op.add_column("workspaces", sa.Column("time_limit_s", sa.Float))
    op.execute(
        "UPDATE workspaces SET time_limit_s = "
        "(SELECT json_extract(job, '$.request.time_limit_s') FROM jobs WHERE workspace_id = workspaces.id)"
    )
