"""Moves a job on, inside someone else's transaction: into the queue, back into it, and to its end.

- A job that waits for others has a row in `conditions` for each, and no ticket.
- A sweep never has a ticket. Its tasks are made one at a time, so that one of them waits while any is left.
- After a stop that was not its fault, a job with attempts left gets a new ticket. One that gave way always does.
"""

import time
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, Text, case, cast, delete, func, insert, select, update

from ..core.jobs.job import JobRequest, JobState, gave_way, may_be_tried_again, state_after
from ..core.jobs.needs import Needs
from ..core.jobs.sweep import Tally, split_id, sweep_of, task_id
from ..core.wording.reasons import Reason, because
from .events import add_event
from .rows import IS_LIVE, add_ticket, drop_ticket, give_reason, has_attempt, insert_workload, update_workload
from .schema import conditions, jobs, runs, workloads

WHOLE = jobs.alias("whole")
# A task has its sweep's request and defaults.
WITH_WHOLE = WHOLE.c.id == case((jobs.c.task.is_(None), jobs.c.id), else_=cast(jobs.c.number, Text))
_JOB = select(
    *jobs.c["id", "number", "task", "workload_id", "submitted_at", "ended_at", "must_end", "tally", "needs"],
    *WHOLE.c["request", "defaults"],
    *workloads.c["owner_id", "reason"],
).select_from(jobs.join(workloads).join(WHOLE, WITH_WHOLE))

# A task that was never made has no row, and ends with its sweep.
_OTHER = jobs.alias("other")
_DECIDED = (
    select(conditions, func.coalesce(_OTHER.c.state, "cancelled").label("state"))
    .outerjoin(_OTHER, _OTHER.c.id == conditions.c.on_id)
    .outerjoin(WHOLE, WHOLE.c.id == cast(conditions.c.on_number, Text))
    .where(case((_OTHER.c.id.is_(None), WHOLE.c.ended_at), else_=_OTHER.c.ended_at).is_not(None))
)
_HAS_RUN = select(runs.c.id).where(runs.c.workload_id == jobs.c.workload_id, IS_LIVE).exists()
JobRow = Row[Any]


class JobFlow:
    """Each method takes a job's workload, and does nothing for a workspace or for a job that has ended."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    # What happens to a job

    def submitted(self, workload_id: int) -> None:
        """Lets a new job into the queue, or has it wait for the jobs that it names."""
        if job := self._open(workload_id=workload_id):
            named = dict.fromkeys(job.request.after_any, False) | dict.fromkeys(job.request.after, True)
            for other, needs_success in named.items():
                row = {"on_id": other, "on_number": split_id(other)[0], "needs_success": needs_success}
                self._connection.execute(insert(conditions).values(job_id=job.id, **row))
            if not named:
                self._let_in(job)
            self._follow_conditions()

    def got_a_run(self, workload_id: int) -> None:
        """Makes a sweep's next task, since this one no longer waits."""
        if (job := self._open(workload_id=workload_id)) and job.task is not None:
            self._feed(job.number)

    def runs(self, workload_id: int) -> None:
        """Notes that a job runs, and with it its sweep."""
        if job := self._open(workload_id=workload_id):
            self._set(job, state="running")
            if (sweep := self._sweep_of(job)) and not sweep.tally.started_at:
                self._set(sweep, state="running", tally=replace(sweep.tally, started_at=time.time()))

    def attempt_ended(self, workload_id: int, exit_code: int | None, needs: Needs | None) -> None:
        """Has a job wait again if it may, and ends it otherwise."""
        if not (job := self._open(workload_id=workload_id)):
            return
        drop_ticket(self._connection, workload_id)
        for each in filter(None, (job, self._sweep_of(job))):
            self._set(each, needs=(each.needs or Needs()) + (needs or Needs()))
        begun = select(runs.c.reason).where(runs.c.workload_id == workload_id, runs.c.began_at.is_not(None))
        count = sum(not gave_way(each) for each in self._connection.scalars(begun))
        if (
            exit_code != 0
            and may_be_tried_again(job.reason)
            and (job.request.requeue or gave_way(job.reason))
        ):
            if not job.must_end and count <= job.request.requeue:
                return self._wait_again(job)
            last = job.reason.adding(attempts=count)
            update_workload(self._connection, workload_id, reason=job.must_end or last)
        self._end(job, exit_code)
        return self._follow_conditions()

    def left_queue(self, workload_id: int, reason: Reason | None) -> None:
        """Ends a job that has lost its ticket unserved. What ended one task's would end the next one's too."""
        if (job := self._open(workload_id=workload_id)) and not has_attempt(self._connection, workload_id):
            if reason and (sweep := self._sweep_of(job)):
                self._set(sweep, must_end=sweep.must_end or reason)
            self._end(job)
            self._follow_conditions()

    def order_end(self, workload_id: int, reason: Reason, *, lets_run: bool = False) -> bool:
        """Ends a job for good: at once if it waits, and otherwise with its run. Returns whether that is new.

        With `lets_run` that run is not stopped, and is only its last.
        """
        if (job := self._open(workload_id=workload_id)) is None:
            return False
        self._order_end(job, reason, lets_run)
        self._follow_conditions()
        return not job.must_end

    def make_task(self, number: int, index: int) -> int | None:
        """Gives a task its rows, with no ticket. Returns its workload's id, or None if it has them or never will."""
        name, sweep = task_id(number, index), self._open(id=str(number))
        if not sweep or self._connection.scalar(select(jobs.c.id).filter_by(id=name)):
            return None
        return insert_job(
            self._connection, sweep.owner_id, name, sweep.request, sweep.submitted_at, task=index
        )

    # The steps

    def _open(self, *, id: str | None = None, workload_id: int | None = None) -> JobRow | None:
        which = jobs.c.id == id if id else jobs.c.workload_id == workload_id
        return self._connection.execute(_JOB.where(which, jobs.c.ended_at.is_(None))).first()

    def _sweep_of(self, job: JobRow) -> JobRow | None:
        return None if job.task is None else self._open(id=str(job.number))

    def _open_tasks(self, number: int) -> list[JobRow]:
        theirs = jobs.c.number == number, jobs.c.ended_at.is_(None), jobs.c.task.is_not(None)
        query = select(jobs.c.workload_id, _HAS_RUN.label("has_run")).where(*theirs)
        return list(self._connection.execute(query))

    def _set(self, job: JobRow, **values: Any) -> None:
        self._connection.execute(update(jobs).filter_by(id=job.id).values(values))

    def _waits_for_others(self, job_id: str) -> bool:
        return self._connection.scalar(select(conditions.c.on_id).filter_by(job_id=job_id)) is not None

    def _let_in(self, job: JobRow) -> None:
        """Among its owner's tickets, a job has the place that it would have had with no conditions."""
        if job.tally:
            self._feed(job.number)
        else:
            add_ticket(self._connection, job.workload_id, job.request.options, job.defaults, job.submitted_at)

    def _wait_again(self, job: JobRow) -> None:
        reason = job.reason.adding(is_retried=True)
        its_run = update(runs).where(runs.c.workload_id == job.workload_id, IS_LIVE)
        self._connection.execute(its_run.values(reason=reason))
        update_workload(self._connection, job.workload_id, reason=reason)
        self._set(job, state="queued")
        place = job.submitted_at if gave_way(reason) else None
        add_ticket(self._connection, job.workload_id, job.request.options, job.defaults, place)

    def _feed(self, number: int) -> None:
        """Makes a sweep's next task if none waits, and ends the sweep once nothing is left of it.

        A task joins the back of the queue, so its owner's other jobs take turns with the sweep.
        """
        if not (sweep := self._open(id=str(number))) or self._waits_for_others(sweep.id):
            return
        tasks, (indices, at_once) = self._open_tasks(number), sweep_of(sweep.request.array)
        has_room = not at_once or len(tasks) < at_once
        if has_room and all(it.has_run for it in tasks) and not sweep.must_end:
            for made in range(sweep.tally.made, len(indices)):
                if added := self.make_task(number, indices[made]):
                    self._set(sweep, tally=replace(sweep.tally, made=made + 1))
                    return add_ticket(self._connection, added, sweep.request.options, sweep.defaults)
        if not tasks:
            self._end(sweep)

    def _order_end(self, job: JobRow, reason: Reason, lets_run: bool) -> None:
        connection = self._connection
        self._set(job, must_end=job.must_end or reason)
        connection.execute(delete(conditions).filter_by(job_id=job.id))
        if job.tally:
            for each in self._open_tasks(job.number):
                if task := self._open(workload_id=each.workload_id):
                    self._order_end(task, reason, lets_run)
            return self._feed(job.number)
        has_begun = has_attempt(connection, job.workload_id)
        if not (lets_run and has_begun) and give_reason(connection, job.workload_id, reason):
            add_event(connection, job.workload_id, "stop_ordered", reason)
        drop_ticket(connection, job.workload_id)
        if not has_begun:
            update_workload(connection, job.workload_id, reason=reason, waiting=False)
            self._end(job)

    def _end(self, job: JobRow, exit_code: int | None = None) -> None:
        """Unless it succeeded, its reason decides how it ends."""
        said = select(*workloads.c["reason", "remarks"]).filter_by(id=job.workload_id)
        reason, remarks = self._connection.execute(said).one()
        state = state_after(exit_code, reason)
        if job.tally:
            state, reason = _end_of_sweep(job)
        reason = None if state == "succeeded" else reason
        self._set(job, state=state, ended_at=time.time())
        update_workload(self._connection, job.workload_id, reason=reason)
        kind = "job_ended" if job.task is None else "task_ended"
        add_event(self._connection, job.workload_id, kind, reason, state=state, exit_code=exit_code)
        if sweep := self._sweep_of(job):
            self._set(sweep, tally=replace(sweep.tally, **{state: getattr(sweep.tally, state) + 1}))
            remarks = remarks or ()
            # Such as that its code had changed.
            if notes := tuple(each for each in remarks if each.code == "job_note"):
                update_workload(
                    self._connection, sweep.workload_id, remarks=(because("of_task", task=job.id, why=notes),)
                )
            if state == "failed" and not sweep.reason:
                first = because(
                    "task_failed", task=job.id, why=(reason, *(it for it in remarks if it not in notes))
                )
                update_workload(self._connection, sweep.workload_id, reason=first)
            self._feed(job.number)

    def _follow_conditions(self) -> None:
        """Lets in each job whose conditions are met, and cancels each whose cannot be. That may decide others'."""
        while decided := self._connection.execute(_DECIDED).all():
            for each in decided:
                self._connection.execute(delete(conditions).filter_by(job_id=each.job_id, on_id=each.on_id))
                if not (job := self._open(id=each.job_id)):
                    continue
                if each.needs_success and each.state != "succeeded":
                    why = because("needed_job", other=each.on_id, has_failed=each.state == "failed")
                    self._order_end(job, why, lets_run=False)
                elif not self._waits_for_others(job.id):
                    self._let_in(job)


def _end_of_sweep(sweep: JobRow) -> tuple[JobState, Reason | None]:
    if sweep.tally.succeeded == len(sweep_of(sweep.request.array).indices):
        return "succeeded", None
    if sweep.must_end:
        return state_after(None, sweep.must_end), sweep.must_end
    return ("failed", sweep.reason) if sweep.tally.failed else ("cancelled", because("tasks_cancelled"))


def insert_job(
    connection: Connection,
    owner_id: int,
    job_id: str,
    request: JobRequest,
    submitted_at: float,
    **columns: Any,
) -> int:
    """Inserts the rows of a job that has no ticket yet, and returns its workload's id."""
    own = {
        "options": request.options,
        "time_limit_s": request.time_limit_s,
        "preemptible": request.preemptible,
    }
    workload_id = insert_workload(connection, owner_id, kind="job", **own)
    row = {"number": split_id(job_id)[0], "submitted_at": submitted_at, "state": "queued", "private_bytes": 0}
    if columns.get("task") is None:
        row |= {"request": replace(request, private=None), "tally": Tally() if request.array else None}
    connection.execute(insert(jobs).values(id=job_id, workload_id=workload_id, **(row | columns)))
    return workload_id
