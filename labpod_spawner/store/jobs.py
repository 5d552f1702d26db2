"""Adds, reads and forgets jobs. `job_flow.py` moves them on in between."""

import itertools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, delete, func, select, update

from ..core.errors import Refused
from ..core.jobs.job import (
    KEPT_DAYS,
    MOST_ENDED,
    MOST_ENDED_BYTES,
    MOST_ENDED_TASKS,
    JobRequest,
    JobState,
    no_such_job,
)
from ..core.jobs.needs import Needs
from ..core.jobs.sweep import split_id, task_id
from ..core.placement.grant import Defaults
from ..core.wording.reasons import Reason, because
from .clock import too_old_before
from .database import Database, TableError
from .job_files import PRIVATE_IS_GONE, JobFiles
from .job_flow import WHOLE, WITH_WHOLE, JobFlow, insert_job
from .records import Account, Job
from .rows import IS_LIVE, WORKLOADS, as_workload, read_runs
from .schema import conditions, events, grants, jobs, owners, position, runs, workloads
from .tickets import check_room

MOST_ENDED_LISTED = 500
NEWS_FOR_S = 86400

_JOBS = WORKLOADS.join(WHOLE, WITH_WHOLE).add_columns(
    *WHOLE.c["request", "defaults"],
    *jobs.c["number", "task", "submitted_at", "state", "ended_at", "must_end", "tally"],
    *jobs.c["needs", "again_as"],
)
_WITH_OWNERS = jobs.join(workloads).join(owners)
_IS_WHOLE = jobs.c.task.is_(None)
_IS_OPEN = jobs.c.id.is_not(None) & jobs.c.ended_at.is_(None)
_HAS_ENDED = jobs.c.ended_at.is_not(None)


def _read(connection: Connection, query: Select[Any]) -> list[Job]:
    if not (rows := connection.execute(query).all()):
        return []
    attempts, waits_for, open_tasks = defaultdict(list), defaultdict(list), defaultdict(list)
    theirs = runs.c.workload_id.in_([row.id for row in rows]), runs.c.began_at.is_not(None)
    for run in sorted(read_runs(connection, *theirs, as_records=True), key=lambda run: run.created_at):
        attempts[run.workload.id].append(run)
    if held := [it.job_id for it in rows if not it.ended_at and (it.request.after or it.request.after_any)]:
        for each in connection.execute(select(conditions).where(conditions.c.job_id.in_(held))):
            waits_for[each.job_id].append(each.on_id)
    if sweeps := [it.number for it in rows if it.tally and not it.ended_at]:
        for task in _read(connection, _JOBS.where(jobs.c.number.in_(sweeps), _IS_OPEN, ~_IS_WHOLE)):
            open_tasks[str(task.number)].append(task)
    return [
        Job(
            it.job_id,
            as_workload(it),
            it.request,
            it.submitted_at,
            it.state,
            it.ended_at,
            attempts=tuple(attempts[it.id]),
            task=it.task,
            waits_for=tuple(sorted(waits_for[it.job_id], key=lambda name: (split_id(name)[0], name))),
            must_end=it.must_end,
            tally=it.tally,
            open_tasks=tuple(sorted(open_tasks[it.job_id], key=lambda task: task.task or 0)),
            needs=it.needs or Needs(),
            again_as=it.again_as,
            defaults=it.defaults,
        )
        for it in rows
    ]


def _find(connection: Connection, job_id: str) -> Job | None:
    for found in _read(connection, _JOBS.where(jobs.c.id == job_id)):
        return found
    number, index = split_id(job_id)
    sweep = None if index is None else _find(connection, str(number))
    return _unmade(sweep, index) if sweep and index is not None and index in sweep.request.indices else None


def _unmade(sweep: Job, index: int) -> Job:
    """Returns a task that has no rows. It waits for as long as its sweep may make it."""
    name, is_over = task_id(sweep.number, index), sweep.ended_at or sweep.must_end
    reason = because("sweep_ended", why=sweep.must_end) if is_over else None
    workload = replace(sweep.workload, id=0, job_id=name, reason=reason, remarks=())
    ended_at = (sweep.ended_at or time.time()) if is_over else None
    state: JobState = "cancelled" if is_over else "queued"
    return Job(
        name,
        workload,
        sweep.request,
        sweep.submitted_at,
        state,
        ended_at,
        task=index,
        waits_for=sweep.waits_for,
    )


class Jobs:
    """Reads and changes the jobs' own rows and files. Every call blocks."""

    def __init__(self, database: Database, save_owner: Callable[[Connection, Account], int]) -> None:
        self._database = database
        self._save_owner = save_owner
        self.files = JobFiles(database.path.parent)

    def get(self, job_id: str) -> Job | None:
        """Returns the job or the task with this id, or None."""
        return self._database.remembered(("job", job_id), lambda it: _find(it, job_id))

    def listed(self, user: str | None) -> list[Job]:
        """Returns one user's jobs or everyone's, oldest first: all that have not ended, and the latest that have.

        A sweep is one of them.
        """
        whose = _JOBS.where(_IS_WHOLE, ~owners.c.deleted, *([] if user is None else [owners.c.name == user]))
        ended = whose.where(_HAS_ENDED).order_by(jobs.c.ended_at.desc()).limit(MOST_ENDED_LISTED)

        def read(connection: Connection) -> list[Job]:
            found = _read(connection, whose.where(_IS_OPEN)) + _read(connection, ended)
            return sorted(found, key=lambda job: (job.number, job.id))

        return self._database.remembered(("jobs", user), read)

    def indices_in(self, sweep: Job, *states: JobState) -> list[int]:
        """Returns the indices of a sweep's tasks that are in one of these states."""
        theirs = select(func.json_group_object(jobs.c.id, jobs.c.state)).filter_by(number=sweep.number)
        known = self._database.remembered(
            ("tasks", sweep.id), lambda it: json.loads(it.scalar(theirs) or "{}")
        )
        rest = _unmade(sweep, 0).state
        return [it for it in sweep.request.indices if known.get(task_id(sweep.number, it), rest) in states]

    def tasks(self, sweep: Job, indices: Sequence[int]) -> list[Job]:
        """Returns these tasks of a sweep."""
        names = [task_id(sweep.number, each) for each in indices]
        with self._database.reading() as connection:
            made = {task.task: task for task in _read(connection, _JOBS.where(jobs.c.id.in_(names)))}
        return [made.get(each) or _unmade(sweep, each) for each in indices]

    def open_of(self, users: Collection[str] | None) -> list[Job]:
        """Returns the jobs that have not been told to end, oldest first: these users', or with None deleted ones'."""
        whose = owners.c.deleted if users is None else owners.c.name.in_(users) & ~owners.c.deleted
        query = _JOBS.where(_IS_WHOLE, _IS_OPEN, whose).order_by(jobs.c.number)
        return self._database.remembered(
            ("open jobs", None if users is None else tuple(users)),
            lambda it: [job for job in _read(it, query) if not job.is_told_to_end],
        )

    def news(self) -> dict[str, list[tuple[Job, int]]]:
        """Returns, for each home, the latest job of the last day in each state, with a count.

        Those that their owner cancelled are left out.
        """
        since = (time.time() - NEWS_FOR_S) // 600 * 600
        return self._database.remembered(("news", since), lambda it: _read_news(it, since))

    def submit(
        self,
        account: Account,
        request: JobRequest,
        defaults: Defaults | None,
        most: int | None,
        again: Job | None = None,
    ) -> Job:
        """Adds a job. Raises Refused if its owner has `most` in the queue, or has no job that it names.

        It may be another job that is sent `again`. If that one has been sent again since it was read, as by a double
        click, that job is returned and none is added.
        """
        assert request.private
        job_id = None
        try:
            with self._database.writing() as connection:
                owner_id = self._save_owner(connection, account)
                latest = again and connection.scalar(select(jobs.c.again_as).filter_by(id=again.id))
                if again and latest and latest != again.again_as and (found := _find(connection, latest)):
                    return found
                check_room(connection, account.name, None, most)
                _check_named(connection, account, (*request.after, *request.after_any))
                job_id = self._next_id(connection)
                size = self.files.write_private(job_id, request.private, request.command[0])
                added = insert_job(
                    connection, owner_id, job_id, request, time.time(), private_bytes=size, defaults=defaults
                )
                JobFlow(connection).submitted(added)
                if again:
                    connection.execute(update(jobs).filter_by(id=again.id).values(again_as=job_id))
                self._forget(connection, jobs.c.id.in_(_surplus_of(owner_id)))
                return _read(connection, _JOBS.where(jobs.c.id == job_id))[0]
        except TableError:
            if job_id:
                self.files.remove(job_id)
            raise

    def _next_id(self, connection: Connection) -> str:
        last = max(
            connection.scalar(select(func.max(it))) or 0 for it in (jobs.c.number, position.c.job_ids_after)
        )
        return next(each for each in map(str, itertools.count(last + 1)) if not self.files.has(each))

    def order_end(self, job: Job, reason: Reason) -> None:
        """Ends a job, a sweep or one task for good. One that runs is stopped."""
        with self._database.writing() as connection:
            flow = JobFlow(connection)
            if job.task is not None:
                flow.make_task(job.number, job.task)
            if workload_id := connection.scalar(select(jobs.c.workload_id).filter_by(id=job.id)):
                flow.order_end(workload_id, reason)

    def set_defaults(self, job: Job, defaults: Defaults | None) -> None:
        """Stores the defaults for the tickets that a job or its sweep has yet to get."""
        with self._database.writing() as connection:
            connection.execute(update(jobs).filter_by(id=str(job.number)).values(defaults=defaults))

    def whole_request(self, job: Job) -> JobRequest:
        """Returns a job's request with its private part, or raises Refused if that is gone."""
        if private := self.files.private(job.id):
            return replace(job.request, private=private)
        raise Refused(PRIVATE_IS_GONE)

    def forget_old(self) -> None:
        """Deletes the jobs that ended long ago, and the private part of any that nobody can run again."""
        is_old = _IS_WHOLE & (jobs.c.ended_at < too_old_before(KEPT_DAYS * 86400))
        is_over = (
            select(jobs.c.id)
            .select_from(_WITH_OWNERS)
            .where(_IS_WHOLE, _HAS_ENDED, is_old | owners.c.deleted)
        )
        with self._database.writing() as connection:
            self._forget(connection, is_old)
            for job_id in connection.scalars(is_over):
                self.files.remove_private(job_id)

    def _forget(self, connection: Connection, which: ColumnElement[bool]) -> None:
        """Deletes ended jobs with their tasks and files. The newest stays, so that no id is given twice."""
        newest = select(func.max(jobs.c.number)).correlate(None).scalar_subquery()
        live = select(jobs.c.number).join(runs, runs.c.workload_id == jobs.c.workload_id).where(IS_LIVE)
        found = select(jobs.c.number).where(
            which, jobs.c.number != newest, jobs.c.number.not_in(live.correlate(None))
        )
        for number in connection.scalars(found).all():
            rows = connection.execute(select(jobs.c.id, jobs.c.workload_id).filter_by(number=number)).all()
            theirs = [each.workload_id for each in rows]
            its_runs = select(runs.c.id).where(runs.c.workload_id.in_(theirs))
            connection.execute(delete(grants).where(grants.c.run_id.in_(its_runs)))
            for table in (jobs, runs, events):
                connection.execute(delete(table).where(table.c.workload_id.in_(theirs)))
            connection.execute(delete(workloads).where(workloads.c.id.in_(theirs)))
            for each in rows:
                self.files.remove(each.id)


def _check_named(connection: Connection, account: Account, names: Sequence[str]) -> None:
    """Raises Refused unless each is a job of this user's. Someone else's gets the answer of one that does not exist."""
    theirs = (
        select(jobs.c.id).select_from(_WITH_OWNERS).where(owners.c.account == account.key, ~owners.c.deleted)
    )
    known = set(connection.scalars(theirs.where(jobs.c.id.in_(names)))) if names else set()
    for name in (each for each in names if each not in known):
        found = _find(connection, name)
        if not (found and found.workload.has_owner and found.workload.account.key == account.key):
            raise Refused(f"It cannot wait for that job. {no_such_job(name, account.name)}")


def _surplus_of(owner_id: int) -> Select[Any]:
    """Returns the query for an owner's oldest ended jobs, as far as they pass the bounds."""
    latest_first: dict[str, Any] = {"order_by": (jobs.c.ended_at.desc(), jobs.c.number.desc())}
    place = func.row_number().over(**latest_first).label("place")
    size = func.total(jobs.c.private_bytes).over(**latest_first).label("size")
    tasks = func.total(func.json_extract(jobs.c.tally, "$.made")).over(**latest_first).label("tasks")
    theirs = select(jobs.c.id, place, size, tasks).join(workloads)
    ended = theirs.where(workloads.c.owner_id == owner_id, _IS_WHOLE, _HAS_ENDED).subquery()
    return select(ended.c.id).where(
        (ended.c.place > MOST_ENDED) | (ended.c.size > MOST_ENDED_BYTES) | (ended.c.tasks > MOST_ENDED_TASKS)
    )


def _read_news(connection: Connection, since: float) -> dict[str, list[tuple[Job, int]]]:
    by_owner = func.coalesce(func.json_extract(workloads.c.reason, "$.figures.by_owner"), False)
    # With max(), SQLite takes the other columns from that row: https://sqlite.org/lang_select.html#bareagg
    latest = (
        select(jobs.c.id, func.count(), func.max(jobs.c.ended_at))
        .select_from(_WITH_OWNERS)
        .where(_IS_WHOLE, jobs.c.ended_at > since, by_owner == 0, ~owners.c.deleted)
        .group_by(owners.c.id, jobs.c.state)
    )
    counts = {job_id: count for job_id, count, _ in connection.execute(latest)}
    found: dict[str, list[tuple[Job, int]]] = {}
    for job in _read(connection, _JOBS.where(jobs.c.id.in_(counts)).order_by(jobs.c.state)):
        found.setdefault(job.workload.home, []).append((job, counts[job.id]))
    return found
