"""The allocation table's columns. Every change here needs a migration beside it."""

import secrets
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Index, Integer, MetaData, Table, Text, text
from sqlalchemy.schema import UniqueConstraint
from sqlalchemy.types import TypeDecorator

from ..core.jobs.job import JobRequest
from ..core.jobs.needs import Needs
from ..core.jobs.sweep import Tally
from ..core.limits.exceptions import LimitException
from ..core.limits.gpu_time import PastUse
from ..core.placement.grant import Defaults, Grant, Limits
from ..core.requests.take import Terms
from ..core.reservations.reservation import Reservation
from ..core.wording.reasons import Reason
from .records import ContainerLocation


class Stored(TypeDecorator[Any]):
    """A column that keeps a frozen value as JSON."""

    impl = JSON
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__(none_as_null=True)
        self.kind = kind
        self._adapter = TypeAdapter(kind | None)

    def process_bind_param(self, value: Any, dialect: Any) -> Any:
        return self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        return self._adapter.validate_python(value)


def _stamp() -> Column[int]:
    """Returns a column that gets a new random number at each write, for `StampedRows`. Plain SQL must set it too."""

    def new() -> int:
        return secrets.randbits(60)

    return Column("stamp", Integer, nullable=False, server_default="0", default=new, onupdate=new)


metadata = MetaData()

owners = Table(
    "owners",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("account", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("home", Text, nullable=False, unique=True),
    Column("deleted", Boolean, nullable=False),
    Column("groups", JSON(none_as_null=True)),
    Column("served_at", Float),
    _stamp(),
    # The Hub has begun to delete this user, so nobody else is taken for them.
    Column("is_leaving", Boolean, nullable=False, server_default="0"),
    # These three are the home's: its private ssh key, its name on Kubernetes, and the earlier home that replaces it.
    Column("host_key", Text),
    Column("volume", Text),
    Column("waits_for_home", Text),
    Column("exceptions", Stored(tuple[LimitException, ...])),
    Index("owners_by_account", "account", unique=True, sqlite_where=text("deleted = 0")),
    Index("owners_by_name", "name", unique=True, sqlite_where=text("deleted = 0")),
)

workloads = Table(
    "workloads",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("owner_id", ForeignKey("owners.id"), nullable=False),
    Column("kind", Text, nullable=False, server_default="workspace"),
    # NULL for a job, and once the server is deleted. The row then stays, because past runs refer to it.
    Column("server", Text),
    Column("options", JSON(none_as_null=True)),
    Column("title", Text),
    Column("time_limit_s", Float),
    Column("waiting", Boolean, nullable=False),
    Column("reason", Stored(Reason)),
    Column("remarks", Stored(tuple[Reason, ...])),
    _stamp(),
    Column("preemptible", Boolean, nullable=False, server_default="0"),
    UniqueConstraint("owner_id", "server"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workload_id", ForeignKey("workloads.id"), nullable=False),
    Column("state", Text, nullable=False),
    Column("limits", Stored(Limits), nullable=False),
    Column("location", Stored(ContainerLocation)),
    Column("from_queue", Boolean, nullable=False),
    Column("owners_grace_s", Integer),
    Column("reason", Stored(Reason)),
    Column("exit_code", Integer),
    Column("created_at", Float, nullable=False),
    Column("began_at", Float),
    Column("started_at", Float),
    Column("active_at", Float),
    Column("kept_until", Float),
    Column("exited_at", Float),
    Column("ended_at", Float),
    Column("needs", Stored(Needs)),
    Column("last_take", JSON(none_as_null=True)),
    Column("gpu_notices", Stored(tuple[Reason, ...])),
    Index("runs_by_workload", "workload_id"),
    Index("one_live_run", "workload_id", unique=True, sqlite_where=text("ended_at IS NULL")),
)

grants = Table(
    "grants",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("granted", Stored(Grant), nullable=False),
    Column("state", Text, nullable=False),
    Column("began_at", Float, nullable=False),
    Column("since", Float, nullable=False),
    Column("leased_at", Float, nullable=False),
    Column("lease_stops_at", Float),
    Column("ended_at", Float),
    Column("terms", Stored(Terms)),
    # Why it must end, or did, while its run goes on.
    Column("reason", Stored(Reason)),
    Index("grants_by_run", "run_id"),
    Index("one_live_grant", "run_id", unique=True, sqlite_where=text("ended_at IS NULL")),
)

tickets = Table(
    "tickets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("workload_id", ForeignKey("workloads.id"), nullable=False, unique=True),
    Column("options", JSON, nullable=False),
    Column("joined_at", Float, nullable=False),
    Column("ready_at", Float),
    Column("defaults", Stored(Defaults)),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("setbacks", Integer, nullable=False, server_default="0"),
    Column("paused", Boolean, nullable=False, server_default="0"),
    Column("first_at", Float),
    Column("protected_at", Float),
    _stamp(),
    Column("terms", Stored(Terms)),
)

# What a job has besides its workload. Its attempts are that workload's runs.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    # A task has its sweep's number, and takes that row's `request` and `defaults`.
    Column("number", Integer, nullable=False),
    Column("task", Integer),
    Column("workload_id", ForeignKey("workloads.id"), nullable=False, unique=True),
    Column("request", Stored(JobRequest)),
    Column("private_bytes", Integer, nullable=False),
    Column("submitted_at", Float, nullable=False),
    Column("state", Text, nullable=False),
    Column("ended_at", Float),
    Column("defaults", Stored(Defaults)),
    Column("must_end", Stored(Reason)),
    Column("tally", Stored(Tally)),
    Column("needs", Stored(Needs)),
    Column("again_as", Text),
    Index("jobs_by_end", "task", "ended_at"),
    Index("jobs_by_number", "number", "ended_at"),
)

# The ends that a job still waits for. `on_id` may be of a task that has no row yet.
conditions = Table(
    "conditions",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("on_id", Text, primary_key=True),
    Column("on_number", Integer, nullable=False),
    Column("needs_success", Boolean, nullable=False),
)

ssh_logins = Table(
    "ssh_logins",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", ForeignKey("owners.id"), nullable=False, index=True),
    Column("server", Text, nullable=False),
    Column("token_hash", Text, nullable=False),
    Column("public_key", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("expires_at", Float, nullable=False),
)

# One row: the table's Position, and the id after which jobs are numbered since a restore.
position = Table(
    "position",
    metadata,
    Column("history", Integer, nullable=False),
    Column("number", Integer, nullable=False),
    Column("checkpointed", Integer, nullable=False),
    Column("file_changed_ns", Integer, nullable=False),
    Column("job_ids_after", Integer, nullable=False),
)

reservations = Table(
    "reservations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("reservation", Stored(Reservation), nullable=False),
    _stamp(),
)

# Seconds of one whole card, for each day in UTC, and the groups that the owner was in at the time.
usage = Table(
    "usage",
    metadata,
    Column("day", Text, primary_key=True),
    Column("owner_id", ForeignKey("owners.id"), primary_key=True),
    Column("groups", JSON, primary_key=True),
    Column("granted_s", Float, nullable=False),
    Column("used_s", Float, nullable=False),
    Column("unmeasured_s", Float, nullable=False),
)

past_use = Table(
    "past_use",
    metadata,
    Column("owner_id", ForeignKey("owners.id"), primary_key=True),
    Column("use", Stored(PastUse), nullable=False),
    _stamp(),
)

# `workload_id` has no foreign key, since a card's event has no workload. `is_new` until the outbox has seen to it.
events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Float, nullable=False),
    Column("workload_id", Integer),
    Column("card", Text),
    Column("kind", Text, nullable=False),
    Column("reason", Stored(Reason)),
    Column("figures", JSON, nullable=False),
    Column("is_new", Boolean, nullable=False),
    Column("awaits_mail", Boolean, nullable=False, server_default="0"),
    Index("events_by_workload", "workload_id"),
    Index("new_events", "id", sqlite_where=text("is_new = 1")),
    Index("events_to_mail", "id", sqlite_where=text("awaits_mail = 1")),
)

# `account` is an owner's, as in `owners`. `address` is confirmed, and `problem` is why their last message was lost.
notification_choices = Table(
    "notification_choices",
    metadata,
    Column("account", Text, primary_key=True),
    Column("unwanted", JSON, nullable=False),
    Column("address", Text),
    Column("problem", Text),
)

mail_codes = Table(
    "mail_codes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("account", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("code", Text, nullable=False),
    Column("asked_at", Float, nullable=False),
    Column("tries_left", Integer, nullable=False),
)
