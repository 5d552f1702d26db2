"""Users' turns, failed starts, paused tickets, servers' typed names, and usage by the groups at the time."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Adds the columns, and makes the groups a part of a usage row's key."""
    op.add_column("tickets", sa.Column("failures", sa.Integer, nullable=False, server_default="0"))
    op.add_column("tickets", sa.Column("setbacks", sa.Integer, nullable=False, server_default="0"))
    op.add_column("tickets", sa.Column("paused", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("tickets", sa.Column("first_at", sa.Float))
    op.add_column("owners", sa.Column("served_at", sa.Float))
    op.add_column("workspaces", sa.Column("title", sa.Text))
    op.rename_table("usage", "usage_0003")
    op.create_table(
        "usage",
        sa.Column("day", sa.Text, primary_key=True),
        sa.Column("owner_id", sa.Integer, sa.ForeignKey("owners.id"), primary_key=True),
        sa.Column("groups", sa.JSON, primary_key=True),
        sa.Column("granted_s", sa.Float, nullable=False),
        sa.Column("used_s", sa.Float, nullable=False),
        sa.Column("unmeasured_s", sa.Float, nullable=False),
    )
    op.execute(
        "INSERT INTO usage SELECT day, owner_id, groups, granted_s, used_s, unmeasured_s FROM usage_0003"
    )
    op.drop_table("usage_0003")
