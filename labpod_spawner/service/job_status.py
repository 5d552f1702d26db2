"""What pages and routes show of one job."""

from dataclasses import dataclass

from ..core.jobs.job import gave_way
from ..core.jobs.needs import Needs
from ..core.placement.grant import Grant
from ..core.requests.request import Request, parse_request
from ..core.status.workload import QueuePlace, WorkloadStatus
from ..core.wording.reasons import Figure, Reason, because, in_words
from ..scheduling.notices import how_it_ended, task_counts
from ..store.records import Job

OTHERS_NAMED = 5


@dataclass(frozen=True)
class JobStatus:
    """`held` is its ticket or its grant, until it has ended. A sweep has its open `tasks` for that.

    `measured` are the figures of its attempt under way.
    """

    job: Job
    held: WorkloadStatus | None
    tasks: tuple["JobStatus", ...] = ()
    measured: Needs | None = None
    # What its runner has noted so far, such as code that has changed. Lists leave that out.
    notes: tuple[Reason, ...] = ()

    @property
    def user(self) -> str:
        """Its owner's name."""
        return self.job.workload.account.name

    @property
    def grant(self) -> Grant | None:
        """The devices that it has, or last had. One that waits again has none."""
        last = self.job.attempt if self.job.state != "queued" else None
        return (self.held.grant if self.held else None) or (last.grant if last else None)

    @property
    def is_borrowing(self) -> bool:
        """Whether it runs on a loan now."""
        return bool(self.job.under_way and self.job.under_way.grant.borrowed)

    @property
    def devices(self) -> list[str]:
        """Those of its grant, or of a sweep's tasks that run."""
        grants = (each.grant for each in (self, *self.tasks))
        return list(dict.fromkeys(device for grant in grants if grant for device in grant.devices))

    @property
    def request(self) -> Request:
        """The GPU that it asked for."""
        return parse_request(self.job.request.options)

    @property
    def needs(self) -> Needs:
        """Its figures so far, over all attempts and tasks."""
        return sum(filter(None, (each.measured for each in (self, *self.tasks))), self.job.needs)

    @property
    def place(self) -> QueuePlace | None:
        """Its place in the queue, or that of a sweep's next task."""
        return next((it.held.place for it in (self, *self.tasks) if it.held and it.held.place), None)

    @property
    def warning(self) -> Reason | None:
        """The notice that it does not use its GPU, while that holds."""
        notices = self.held.notices if self.held else ()
        return next((each for each in notices if each.kind == "idle_job"), None)

    @property
    def position(self) -> int | None:
        """The first in the queue is 1."""
        return self.place.position if self.place else None

    @property
    def ends_at(self) -> float | None:
        """When its time limit or a reservation stops it, while it runs."""
        return (self.held.ends_at if self.held else None) or self.job.ends_at if self.job.ends_at else None

    @property
    def message(self) -> str | None:
        """What is `said`, as its owner reads it."""
        return in_words(self.said) or None

    @property
    def summary(self) -> Reason:
        """Where it stands, with its id."""
        job, reason = self.job, self.job.workload.reason
        if job.state == "cancelled" and reason and reason.code in ("cancelled", "needed_job"):
            return because(
                "several", reasons=(reason.adding(job=job.id), task_counts(job), *job.workload.remarks)
            )
        state = {"queued": "is queued", "cancelled": "was cancelled"}
        state["running"] = "is stopping" if job.is_stopping else "is running"
        return because("job_stands", job=job.id, state=state.get(job.state, job.state), why=self.said or None)

    @property
    def said(self) -> Figure:
        """Why it waits, or why it ended."""
        job = self.job
        if job.ended_at:
            return how_it_ended(job)
        if job.waits_for:
            first, *others = job.waits_for[:OTHERS_NAMED]
            more = len(job.waits_for[OTHERS_NAMED:])
            return because("other_jobs", first=first, others=", ".join(others), more=more)
        if job.is_sweep:
            waiting = next((each.said for each in self.tasks if each.place), None)
            next_one = because("next_task", has_begun=job.state == "running", why=waiting)
            lent = sum(each.is_borrowing for each in self.tasks)
            on_loans = because("tasks_on_loans", count=lent) if lent else None
            return (
                task_counts(job),
                on_loans,
                job.must_end,
                *job.workload.remarks,
                next_one if waiting else None,
            )
        if job.ends_at and self.held and self.held.ends_for and not job.is_stopping:
            return because("will_stop", at=self.ends_at, title=self.held.ends_for)
        if job.state != "queued" or job.is_stopping:
            on_a_loan = because("on_a_loan") if self.is_borrowing and not job.is_stopping else None
            return tuple(filter(None, (*job.workload.said, on_a_loan, *self.notes, self.warning)))
        if not self.held:
            return because("earlier_tasks")
        why = self.held.said if self.place and self.place.reason else because("starting")
        if not job.attempts or job.under_way:
            return why
        if gave_way(job.attempts[-1].reason):
            return because("gave_way_waits", why=why)
        return because("next_attempt", number=job.attempt_number, most=job.most_attempts, why=why)
