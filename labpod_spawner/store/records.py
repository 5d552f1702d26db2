"""The table's rows as frozen values.

Workload --1:n--> Run --1:n--> Grant        Ticket --> a new run, or a grant for a live one
"""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..core.errors import Refused
from ..core.jobs.job import JobRequest, JobState, gave_way
from ..core.jobs.needs import Needs
from ..core.jobs.sweep import Tally, split_id
from ..core.limits.exceptions import LimitException
from ..core.placement.grant import Defaults, Grant, Limits
from ..core.requests.request import Request, parse_request
from ..core.requests.take import Terms, needs_a_restart
from ..core.wording.reasons import Reason
from .clock import sure_time

Kind = Literal["workspace", "job"]
RunState = Literal["starting", "running", "stopping", "ended"]
# A grant is `adding` or `removing` only while its devices enter or leave a container that runs on.
GrantState = Literal["adding", "held", "removing"]

NO_GRANT = Grant("none")
NO_TERMS = Terms()
JOB_LABEL = "job/"


@dataclass(frozen=True)
class Account:
    """A Hub user. `key` stays the same through a rename, and is never that of another user."""

    key: str
    name: str
    groups: tuple[str, ...] = ()


class Owner(NamedTuple):
    """What the table has of a user: their account as last saved, their home, and when they last had a turn."""

    account: Account
    home: str
    served_at: float | None
    is_leaving: bool = False
    exceptions: tuple[LimitException, ...] = ()


@dataclass(frozen=True)
class Workload:
    """What someone wants run, with its saved request: a workspace, which is one of their servers, or a job.

    Only a workspace has a `server`, until that is deleted, and a `title`, which is the name that its owner typed.
    Only a job has a `job_id` and a `time_limit_s`, or is `preemptible`. `waiting` marks a request that did not fit at
    its last start. `reason` is why it is not running, and `remarks` are what happened while it last ran. The
    `exceptions` are its owner's.
    """

    id: int
    account: Account
    home: str
    server: str | None
    options: dict[str, Any] | None
    kind: Kind = "workspace"
    job_id: str | None = None
    title: str | None = None
    time_limit_s: float | None = None
    waiting: bool = False
    reason: Reason | None = None
    remarks: tuple[Reason, ...] = ()
    has_owner: bool = True
    preemptible: bool = False
    exceptions: tuple[LimitException, ...] = ()

    @property
    def is_job(self) -> bool:
        """Whether it is a job, and not a workspace."""
        return self.kind == "job"

    @property
    def is_task(self) -> bool:
        """Whether it is one task of a sweep."""
        return self.job_id is not None and split_id(self.job_id)[1] is not None

    @property
    def label(self) -> str | None:
        """What stands for its server in the metrics, in `status` and on its container."""
        return f"{JOB_LABEL}{self.job_id}" if self.is_job else self.server

    @property
    def names(self) -> tuple[str, str | None]:
        """The user's name and the label."""
        return self.account.name, self.label

    @property
    def said(self) -> tuple[Reason, ...]:
        """Its reason, if it has one, and its remarks."""
        return tuple(filter(None, (self.reason, *self.remarks)))

    @cached_property
    def request(self) -> Request | None:
        """The saved request, or None if its options are no longer valid."""
        try:
            return parse_request(self.options or {})
        except Refused:
            return None


@dataclass(frozen=True)
class Ticket:
    """A request's place in the queue.

    `ready_at` is when a GPU began to be held for a workspace that runs on CPU meanwhile. `defaults` are what its
    start would get, where that differs from the hub's own. `failures` counts its own failed starts, and `setbacks`
    those that an outage or a lack of room undid. `first_at` is when an admin moved it to the front, and `served_at`
    when its owner last had a turn.
    """

    id: int
    workload: Workload
    options: dict[str, Any]
    joined_at: float
    ready_at: float | None
    defaults: Defaults | None = None
    failures: int = 0
    setbacks: int = 0
    paused: bool = False
    first_at: float | None = None
    served_at: float | None = None
    # When a card first stood free for it, or it was passed over. It then stays protected until it starts.
    protected_at: float | None = None
    # Only a take's ticket has them. It is for its workspace's present run, and ends with that.
    terms: Terms | None = None
    answers: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def request(self) -> Request:
        """What it waits for."""
        return parse_request(self.options)

    def is_served_by(self, grant: Grant) -> bool:
        """Tells whether this grant of its workload's ends the wait. One that starts on CPU still waits for a GPU."""
        return bool(grant.devices) or not self.request.wants_gpu

    def arrives_in(self, run: "Run") -> bool:
        """Tells whether its GPU can come to its workspace's live run, with no restart."""
        return run.takes_gpus and not needs_a_restart(self.request, run.limits)


@dataclass(frozen=True)
class ContainerLocation:
    """Where a run's container is. `ready_uptime_s` is the machine's uptime when its server answered.

    If it `takes_gpus`, it was made so that devices can enter and leave it while it runs.
    """

    container_id: str
    pid: int
    port: int
    unapplied_limits: tuple[str, ...] = ()
    ready_uptime_s: float | None = None
    takes_gpus: bool = False


@dataclass(frozen=True)
class Run:
    """One container of a workload: one start of a workspace, or one attempt of a job.

    `grant` is what it holds now, which may be NO_GRANT. Once it has ended, that is the last grant that it had.
    """

    id: str
    workload: Workload
    state: RunState
    grant: Grant
    limits: Limits
    location: ContainerLocation | None = None
    # It started from the queue, and its owner has not used it yet.
    from_queue: bool = False
    # From SIGTERM to SIGKILL, if its owner stops it. Otherwise its container's own time counts.
    owners_grace_s: int | None = None
    # Why it must stop, or why it did. The first reason stays.
    reason: Reason | None = None
    exit_code: int | None = None
    # A job's, once its outcome is stored.
    needs: Needs | None = None
    # The GPU options of its last take, and what its owner is told of its last take or release.
    last_take: dict[str, Any] | None = None
    gpu_notices: tuple[Reason, ...] = ()

    created_at: float = field(default_factory=lambda: time.time())
    # From here on a job's command may have run.
    began_at: float | None = None
    started_at: float | None = None
    active_at: float | None = None
    # Until then it does not count as idle, as its owner asked.
    kept_until: float | None = None
    # When its outcome was stored. Its container is removed after that.
    exited_at: float | None = None

    grant_state: GrantState = "held"
    grant_began_at: float = 0
    # Since when it has had this much. A resize begins a new grant, and only one that is larger moves this.
    granted_at: float = 0
    leased_at: float = 0
    # When its owner was warned that its lease would end it.
    lease_stops_at: float | None = None
    terms: Terms = NO_TERMS
    # Why its grant must end, with the processes that hold it. The first reason stays.
    release_reason: Reason | None = None

    @property
    def is_leaving(self) -> bool:
        """Whether its grant is about to end, while it goes on."""
        return self.grant_state == "removing" or self.release_reason is not None

    @property
    def is_half_way(self) -> bool:
        """Whether its grant needs a further step."""
        return self.is_leaving or self.grant_state == "adding"

    @property
    def last_request(self) -> Request | None:
        """The GPU that it last asked for, by a take or at its start."""
        if self.last_take:
            return parse_request(self.last_take)
        saved = self.workload.request
        return saved.gpu_part() if saved and saved.at_once.wants_gpu else None

    @property
    def takes_gpus(self) -> bool:
        """Whether a GPU can come and go while it runs."""
        return bool(self.location and self.location.takes_gpus)

    @property
    def is_on_demand(self) -> bool:
        """Whether its programs ask for its GPU."""
        return bool(self.workload.request and self.workload.request.on_demand)

    @property
    def time_runs_out_at(self) -> float | None:
        """When its workload's time limit ends it, once it runs."""
        limit_s = self.workload.time_limit_s
        return self.started_at + limit_s if self.started_at and limit_s else None

    @property
    def is_overdue(self) -> bool:
        """Whether its time has run out."""
        return self.time_runs_out_at is not None and sure_time() > self.time_runs_out_at


class Outcome(NamedTuple):
    """How a run's container ended. A job that `never_ran` can wait again. `remarks` are from its output."""

    exit_code: int | None = None
    reason: Reason | None = None
    remarks: tuple[Reason, ...] = ()
    never_ran: bool = False
    needs: Needs | None = None


@dataclass(frozen=True)
class Job:
    """A job's workload, with what was submitted. It may be a sweep, which has a `tally`, or one `task` of a sweep.

    `attempts` are its runs whose command may have begun, and `needs` are the figures of those that have ended.
    `waits_for` are the jobs whose ends it still waits for. With `must_end` it gets no further attempt or task.
    `again_as` is the id of the latest job that was sent in its place.
    """

    id: str
    workload: Workload
    request: JobRequest
    submitted_at: float
    state: JobState
    ended_at: float | None
    attempts: tuple[Run, ...] = ()
    task: int | None = None
    waits_for: tuple[str, ...] = ()
    must_end: Reason | None = None
    tally: Tally | None = None
    open_tasks: tuple["Job", ...] = ()
    needs: Needs = field(default_factory=Needs)
    again_as: str | None = None
    defaults: Defaults | None = None

    @property
    def number(self) -> int:
        """Its id as a number, or its sweep's."""
        return split_id(self.id)[0]

    @property
    def is_sweep(self) -> bool:
        """Whether it stands for tasks, and never runs itself."""
        return self.tally is not None

    @property
    def counts(self) -> dict[JobState, int]:
        """How many of a sweep's tasks are in each state. Those that it will never make count as cancelled."""
        if not (tally := self.tally):
            return {}
        running = sum(each.state == "running" for each in self.open_tasks)
        left = len(self.request.indices) - tally.succeeded - tally.failed - tally.cancelled - running
        queued = len(self.open_tasks) - running if self.must_end or self.ended_at else left
        ended: dict[JobState, int] = {"succeeded": tally.succeeded, "failed": tally.failed}
        return {**ended, "cancelled": tally.cancelled + left - queued, "running": running, "queued": queued}

    @property
    def attempt(self) -> Run | None:
        """Its latest attempt."""
        return self.attempts[-1] if self.attempts else None

    @property
    def under_way(self) -> Run | None:
        """Its attempt that has no outcome yet."""
        is_open = self.attempt and not (
            self.ended_at or self.attempt.exited_at or self.attempt.state == "ended"
        )
        return self.attempt if is_open else None

    @property
    def waits(self) -> bool:
        """Whether it may be given a run."""
        return not (self.ended_at or self.under_way or self.is_sweep or self.waits_for)

    @property
    def attempt_number(self) -> int:
        """The number of the attempt that it runs, waits for or ended with. The first is 1."""
        return max(1, len(self.attempts) + self.waits)

    @property
    def most_attempts(self) -> int:
        """How many attempts it may have. Each time that it gives way adds one."""
        return 1 + self.request.requeue + sum(gave_way(each.reason) for each in self.attempts)

    @property
    def started_at(self) -> float | None:
        """When its latest attempt began to run, or a sweep's first task."""
        return begun.started_at if (begun := self.tally or self.attempt) else None

    @property
    def is_stopping(self) -> bool:
        """Whether it has been told to stop, and has not ended yet."""
        return bool(self.under_way and self.under_way.reason) or any(
            self.must_end and each.is_stopping for each in self.open_tasks
        )

    @property
    def is_told_to_end(self) -> bool:
        """Whether all that is left of it is being stopped for good. With `must_end` alone, what runs may go on."""
        return bool(self.must_end) and all(it.must_end and it.is_stopping for it in self.open_tasks or [self])

    @property
    def ends_at(self) -> float | None:
        """When its time runs out, while it runs."""
        return self.under_way.time_runs_out_at if self.under_way else None
