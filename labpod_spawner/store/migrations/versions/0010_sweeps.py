"""Sweeps, jobs that wait for others, and what each attempt needed. A job's id becomes text, for tasks such as 12_3."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_KEPT = "workload_id, request, private_bytes, submitted_at, state, ended_at"


def upgrade() -> None:
    """Makes the jobs' table anew, since SQLite cannot change a key's type."""
    op.drop_index("jobs_by_end")
    op.rename_table("jobs", "jobs_0009")
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("task", sa.Integer),
        sa.Column("workload_id", sa.Integer, sa.ForeignKey("workloads.id"), nullable=False, unique=True),
        sa.Column("request", sa.JSON),
        sa.Column("private_bytes", sa.Integer, nullable=False),
        sa.Column("submitted_at", sa.Float, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("ended_at", sa.Float),
        sa.Column("defaults", sa.JSON),
        sa.Column("must_end", sa.JSON),
        sa.Column("tally", sa.JSON),
        sa.Column("needs", sa.JSON),
        sa.Column("again_as", sa.Text),
    )
    op.execute(f"INSERT INTO jobs (id, number, {_KEPT}) SELECT id, id, {_KEPT} FROM jobs_0009")
    op.drop_table("jobs_0009")
    op.create_index("jobs_by_end", "jobs", ["task", "ended_at"])
    op.create_index("jobs_by_number", "jobs", ["number", "ended_at"])
    op.create_table(
        "conditions",
        sa.Column("job_id", sa.Text, primary_key=True),
        sa.Column("on_id", sa.Text, primary_key=True),
        sa.Column("on_number", sa.Integer, nullable=False),
        sa.Column("needs_success", sa.Boolean, nullable=False),
    )
    op.add_column("runs", sa.Column("needs", sa.JSON))
