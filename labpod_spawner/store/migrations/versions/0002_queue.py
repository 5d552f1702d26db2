"""The queue, leases, users' groups and usage."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Creates the tables of tickets and usage, and adds the columns for groups and leases."""
    op.add_column("owners", sa.Column("groups", sa.JSON(none_as_null=True)))
    op.add_column("grants", sa.Column("from_queue", sa.Boolean))
    op.add_column("grants", sa.Column("renewed_at", sa.Float))
    op.add_column("grants", sa.Column("active_at", sa.Float))
    op.create_table(
        "tickets",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("workspace_id", sa.Integer, sa.ForeignKey("workspaces.id"), nullable=False, unique=True),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("joined_at", sa.Float, nullable=False),
        sa.Column("ready_at", sa.Float),
    )
    op.create_table(
        "usage",
        sa.Column("day", sa.Text, primary_key=True),
        sa.Column("owner_id", sa.Integer, sa.ForeignKey("owners.id"), primary_key=True),
        sa.Column("groups", sa.JSON, nullable=False),
        sa.Column("granted_s", sa.Float, nullable=False),
        sa.Column("used_s", sa.Float, nullable=False),
        sa.Column("unmeasured_s", sa.Float, nullable=False),
    )
