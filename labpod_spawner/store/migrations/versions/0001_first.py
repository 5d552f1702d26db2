"""Owners, workspaces and grants."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    """Creates the tables of owners, workspaces and grants."""
    op.create_table(
        "owners",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("home", sa.Text, nullable=False, unique=True),
        sa.Column("deleted", sa.Boolean, nullable=False),
    )
    for column in ("account", "name"):
        op.create_index(
            f"owners_by_{column}", "owners", [column], unique=True, sqlite_where=sa.text("deleted = 0")
        )
    op.create_table(
        "workspaces",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("owner_id", sa.Integer, sa.ForeignKey("owners.id"), nullable=False),
        sa.Column("server", sa.Text),
        sa.Column("options", sa.JSON),
        sa.Column("message", sa.Text),
        sa.Column("waiting", sa.Boolean, nullable=False),
        sa.UniqueConstraint("owner_id", "server"),
    )
    op.create_table(
        "grants",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workspace_id", sa.Integer, sa.ForeignKey("workspaces.id"), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("granted", sa.JSON, nullable=False),
        sa.Column("limits", sa.JSON, nullable=False),
        sa.Column("placed", sa.JSON),
        sa.Column("reserved_at", sa.Float, nullable=False),
        sa.Column("released_at", sa.Float),
    )
    op.create_index(
        "one_live_grant", "grants", ["workspace_id"], unique=True, sqlite_where=sa.text("released_at IS NULL")
    )
