"""Jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """Adds the table of jobs."""
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("workspace_id", sa.Integer, sa.ForeignKey("workspaces.id"), nullable=False, unique=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("ended_at", sa.Float),
        sa.Column("needs_watching", sa.Boolean, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
    )
    op.create_index("jobs_by_end", "jobs", ["ended_at"])
    op.create_index("jobs_to_watch", "jobs", ["needs_watching"])
