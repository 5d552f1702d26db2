"""A GPU that comes and goes: the terms of tickets and grants, the order to give one back, and a run's last take."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    """Adds five columns."""
    for table, column in (
        ("tickets", "terms"),
        ("grants", "terms"),
        ("grants", "reason"),
        ("runs", "last_take"),
        ("runs", "gpu_notices"),
    ):
        op.add_column(table, sa.Column(column, sa.JSON))
