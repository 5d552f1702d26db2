"""What the service's routes may see of jobs, and do to them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.errors import Refused, Unavailable
from ..core.jobs.course import Course
from ..core.jobs.job import MAX_OUTPUT_BYTES, JobRequest, JobState
from ..core.jobs.notebooks import command_to_run_again
from ..core.jobs.sweep import sweep_of
from ..core.placement.grant import Defaults
from ..core.requests.request import parse_request
from ..core.status.workload import QueuePlace, WorkloadStatus
from ..core.wording.reasons import Reason, because
from ..scheduling.allocator import LONG_QUEUE, Allocator
from ..scheduling.outcomes import notes_in
from ..store.records import Account, Job
from ..workspace.screen import Screen
from .job_status import JobStatus
from .statuses import positions_in_queue
from .workspaces import WorkspaceService

# A sweep's output is the end of so many tasks'.
TASKS_IN_OUTPUT = 20
LINES_OF_A_TASK = 20


class JobService:
    """Joins each job with its ticket or its grant, and makes the changes that routes ask for. Methods block."""

    def __init__(self, allocator: Allocator, workspaces: WorkspaceService) -> None:
        self._allocator = allocator
        self._jobs = allocator.table.jobs
        self._workspaces = workspaces

    # Reading

    def listed(self, user: str | None) -> list[JobStatus]:
        """Returns one user's jobs or everyone's, oldest first."""
        return self._with_figures(self._jobs.listed(user))

    def find(self, user: str, job_id: str) -> JobStatus | None:
        """Returns one of a user's jobs or tasks, or None."""
        job = self._jobs.get(job_id)
        is_theirs = job and job.workload.has_owner and job.workload.account.name == user
        if not (job and is_theirs):
            return None
        (found,) = self._with_figures([job])
        return replace(found, notes=notes_in(self._latest_output(job))) if job.under_way else found

    def tasks(self, sweep: Job, states: Sequence[JobState], which: slice) -> tuple[list[JobStatus], int]:
        """Returns some of a sweep's tasks that are in these states, by index, and how many are in them."""
        indices = self._jobs.indices_in(sweep, *states)
        return self._with_figures(self._jobs.tasks(sweep, indices[which])), len(indices)

    def _with_figures(self, jobs: list[Job]) -> list[JobStatus]:
        live = {run.workload.id: run for run in self._allocator.table.live()}
        own = (it for job in jobs for it in (job.open_tasks if job.is_sweep else [job]))
        rows = [
            (it.workload, live.get(it.workload.id))
            for it in own
            if it.workload.id and (it.waits or it.under_way)
        ]
        held = {each.job_id: each for each in self._workspaces.statuses_of(rows)} if rows else {}

        def status(job: Job) -> JobStatus:
            measured = self.course(job).for_run(job.under_way.id).needs if job.under_way else None
            return JobStatus(job, held.get(job.id), tuple(map(status, job.open_tasks)), measured)

        return list(map(status, jobs))

    def course(self, job: Job) -> Course:
        """Returns a job's figures over time."""
        return self._jobs.files.course(job.id)

    def output(self, job: Job) -> str:
        """Returns the end of a job's output, as it was written. A sweep's has the ends of its latest tasks."""
        if not job.is_sweep:
            return self._output(job)[-MAX_OUTPUT_BYTES:].decode(errors="replace")
        begun = self._jobs.indices_in(job, "running", "succeeded", "failed")[-TASKS_IN_OUTPUT:]
        tasks, most_chars = self._jobs.tasks(job, begun), MAX_OUTPUT_BYTES // TASKS_IN_OUTPUT
        return "\n".join(
            f"==> {it.id} <==\n{self.screen(it, LINES_OF_A_TASK)[-most_chars:]}\n" for it in tasks
        )

    def screen(self, job: Job, most_lines: int) -> str:
        """Returns the last lines of a job's output, as a terminal shows them."""
        return Screen(self._output(job)).text(most_lines)

    def _output(self, job: Job) -> bytes:
        return self._jobs.files.earlier_output(job.id) + self._latest_output(job)

    def _latest_output(self, job: Job) -> bytes:
        fresh = None
        with suppress(Unavailable):
            fresh = self._allocator.engine.job_output(job.under_way) if job.under_way else None
        return fresh or self._jobs.files.output(job.id)

    # Changes

    def submit(
        self, account: Account, request: JobRequest, defaults: Defaults, again: Job | None = None
    ) -> JobStatus:
        """Queues a job, or raises Refused if waiting could not help."""
        allocator = self._allocator
        policy = allocator.policy_of(account)
        self._workspaces.check_grantable(
            parse_request(request.options), policy, defaults, may_borrow=request.preemptible
        )
        found = self._jobs.submit(
            account, request, allocator.unless_usual(defaults), policy.max_queued, again
        )
        positions, first = positions_in_queue(allocator), next(iter(found.open_tasks), found)
        if len(positions) < LONG_QUEUE or not (position := positions.get(first.workload.id)):
            return self._with_figures([found])[0]
        # Why it waits takes a pass over the whole queue, so that is left for the next look at it.
        number = because("in_queue", position=position)
        place = QueuePlace(position, parse_request(request.options), 0, number)
        status = JobStatus(first, WorkloadStatus(account.name, "", place=place, said=number))
        return JobStatus(found, None, (status,)) if found.is_sweep else status

    def body_of(self, job: Job, *, failed: bool = False, larger: bool = False) -> dict[str, Any]:
        """Returns the submission that runs a job again. It has secrets, so nobody may be shown it.

        With `failed` it has only a sweep's tasks that did not succeed, and with `larger` more of what the job lacked.
        """
        request = self._jobs.whole_request(job)
        if larger and not job.needs.larger:
            lack = "this hub offers no more of it" if job.needs.lacked else "it did not run out"
            raise Refused(f"Job {job.id} cannot be given more memory, since {lack}.")
        if failed or job.task is not None:
            request = replace(request, array=self._array_again(job))
        body = request.to_body()
        return body | {
            "command": command_to_run_again(body["command"]),
            "options": job.needs.larger if larger else request.options,
            **{key: [*filter(None, map(self._latest_of, body[key]))] for key in ("after", "after_any")},
        }

    def _array_again(self, job: Job) -> str:
        if not job.request.array:
            raise Refused(f"Job {job.id} is not a sweep, so it has no failed tasks. Run it again as it is.")
        if job.is_sweep and not job.ended_at:
            raise Refused(
                f"Job {job.id} has not ended, so more of its tasks may fail. Wait for it, or cancel it."
            )
        if not (
            indices := [job.task]
            if job.task is not None
            else self._jobs.indices_in(job, "failed", "cancelled")
        ):
            raise Refused(f"All tasks of job {job.id} succeeded.")
        return str(sweep_of(job.request.array).only(indices))

    def check_needed(self, job: Job, after: Sequence[str]) -> None:
        """Raises Refused if the job, sent again after these, would only be cancelled again."""
        for other in filter(None, map(self._jobs.get, after)):
            if other.ended_at and other.state != "succeeded":
                raise Refused(
                    f"Job {job.id} needs job {other.id}, which did not succeed. Run that one again first, with: "
                    f"labpod again {other.id}{' --failed' * other.is_sweep}"
                )

    def _latest_of(self, job_id: str) -> str | None:
        """Returns the id of the last job that was sent in this one's place, or None if it is forgotten."""
        job = self._jobs.get(job_id)
        while job and job.again_as and (later := self._jobs.get(job.again_as)):
            job = later
        return job.id if job else None

    def cancel(self, job: Job, reason: Reason) -> None:
        """Ends a job that waits, and has one that runs stopped. It does nothing to one that has ended."""
        self._jobs.order_end(job, reason)

    def move_to_front(self, job: Job) -> None:
        """Makes a job's ticket, or a sweep's next, the next to be served. Raises Refused if it has none."""
        waiting = (each for each in (job, *job.open_tasks) if each.waits)
        if not any(self._allocator.table.tickets.move_to_front(each.workload) for each in waiting):
            raise Refused("This job is not in the queue.")
