"""Each ticket's own default limits and image."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Adds the column for a ticket's defaults."""
    op.add_column("tickets", sa.Column("defaults", sa.JSON(none_as_null=True)))
