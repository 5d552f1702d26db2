"""Notifications: users' choices, the codes that confirm an address, and which events wait to be mailed."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    """Adds two tables and a column."""
    op.create_table(
        "notification_choices",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("unwanted", sa.JSON, nullable=False),
        sa.Column("address", sa.Text),
        sa.Column("problem", sa.Text),
    )
    op.create_table(
        "mail_codes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("asked_at", sa.Float, nullable=False),
        sa.Column("tries_left", sa.Integer, nullable=False),
    )
    op.add_column("events", sa.Column("awaits_mail", sa.Boolean, nullable=False, server_default="0"))
    op.create_index("events_to_mail", "events", ["id"], sqlite_where=sa.text("awaits_mail = 1"))
