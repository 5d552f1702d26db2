"""Moves runs and grants from state to state, for both kinds of workload and on any engine. No other module does,
but for its own steps in `live_grants.py`.

A run goes starting, running, stopping, ended. Its row comes before its container, and ends only once the engine has
removed that. A grant's row likewise comes before its devices are in reach, and outlives that, or else
the last of its container's processes.

Whoever moves either holds the workload's lock. So if one is half way and the lock is free, the process that was
moving it has died, and `settle` finishes its work.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..core.errors import (
    Busy,
    Cancelled,
    Clash,
    LabPodError,
    NoRoom,
    Outage,
    StartFailed,
    TryAgain,
    Unavailable,
)
from ..core.jobs.job import gave_way
from ..core.placement.grant import Defaults
from ..core.planning.borrowing import Borrowed
from ..core.requests.request import Request
from ..core.requests.take import Terms
from ..core.wording.reasons import Reason, because
from ..store.database import TableError
from ..store.locks import WorkloadLocks
from ..store.records import NO_TERMS, Outcome, Run, Ticket, Workload
from ..store.table import AllocationTable
from .allocator import PAGE_MAX_AGE_S, Allocator
from .borrowed_room import RoomWait
from .choice import Choice
from .engine import Container, Start
from .labels import rebuilt
from .live_grants import LiveGrants
from .outcomes import Outcomes

# Outcomes that the table could not take yet, by their run's id. On a full disk, it is removing the container that
# makes room. It is the whole process's, since another of its loops may be the one that tries again.
_UNSAVED: dict[str, Outcome] = {}

# How far a start has come once it has its grant.
GRANTED_PERCENT = 30

log = logging.getLogger(__name__)


def running(table: AllocationTable, workload: Workload | None) -> Run:
    """Returns a workspace's run, or raises Clash unless that is running."""
    run = workload and table.run_of(workload)
    if not run or run.state != "running":
        raise Clash(because("not_running"))
    return run


def has_a_gpu(run: Run) -> Clash:
    """Returns the answer to a take of another GPU than a run has."""
    return Clash(because("has_a_gpu", what=run.grant.describe(), is_share=run.grant.mode == "shared"))


class Lifecycle:
    """Starts and stops containers, gives and takes their devices, and keeps the table in step. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._runs = allocator.table.runs
        self._engine = allocator.engine
        self._outcomes = Outcomes(allocator)
        self._live_grants = LiveGrants(allocator, self._stop)
        self._locks = WorkloadLocks(allocator.state_dir / "claims")

    # Starting

    def start(self, start: Start[Any]) -> Run:
        """Returns the run once it is running. A start that fails holds nothing.

        A request that is refused is not saved. Any other failure is stored for the workload's page.
        """
        start.report(5, f"Checking the request: {start.request.describe()}")
        workload = start.job or self._table.workspace(start.account, start.server)
        choice = Choice(self._allocator, start.account, workload, start.request, start.defaults)
        busy = None
        try:
            # An early answer, so that nobody waits for a download only to be refused.
            choice.check()
        except Busy as error:
            busy = None if isinstance(error, Borrowed) else error
        options = start.request.to_options()
        workload = start.job or self._table.save_request(start.account, start.server, options, start.title)
        choice.workload = workload

        with self._noting_failure(start, workload, choice):
            if busy:
                raise busy
            start.spec = self._engine.prepare(start)
            with RoomWait(self._allocator, start, workload) as room:
                while True:
                    try:
                        with self._locks.hold(workload):
                            return self._create_and_run(start, workload, choice, room.has_own_ticket)
                    except Borrowed as borrowed:
                        room.wait(borrowed, keeps_place=choice.ticket is not None)

    def _create_and_run(self, start: Start[Any], workload: Workload, choice: Choice, is_direct: bool) -> Run:
        job = self._table.jobs.get(workload.job_id) if workload.job_id else None
        if start.abort.is_set() or (workload.is_job and not (job and job.waits)):
            raise Cancelled
        # The Hub starts only what it believes is stopped, so this one's server has no route or token left.
        if leftover := self._table.run_of(workload):
            self._stop(leftover)
        if job and job.attempts:
            self._table.jobs.files.set_output_aside(job.id)

        run = self._runs.create(workload, choice.with_fresh_devices(), start.grace_s, is_direct=is_direct)
        try:
            # Before the run ends, which puts its ticket back in line.
            with self._noting_failure(start, workload, choice):
                start.report(GRANTED_PERCENT, f"Granted: {run.grant.describe()}")
                try:
                    return self._bring_up(start, run, choice)
                except TryAgain as error:
                    log.warning("Trying once more. %s", error.detail)
                    self._remove_container(run, start.grace_s)
                    return self._bring_up(start, run, choice)
        except BaseException as error:
            if workload.is_job and isinstance(error, Unavailable):
                raise  # Its command may be running by now, and `settle` finds out.
            try:
                failed = start.failure.reason if start.failure else None
                self._stop(run, start.abort.reason or failed, start.grace_s)
            except Unavailable as error:
                log.warning("A failed start's run will be ended later. %s", error.detail)
            raise

    def _bring_up(self, start: Start[Any], run: Run, choice: Choice) -> Run:
        def unless_given_up(moved: Run | None) -> Run:
            if moved is None or start.abort.is_set():
                raise Cancelled
            return moved

        def confirm() -> None:
            # If its row was lost before the container existed, the devices may be someone else's by now.
            if start.abort.is_set() or not self._runs.begin(run):
                raise Cancelled

        location = self._engine.create(run, choice.pool, start, confirm)
        if start.has_server:
            run = unless_given_up(self._runs.locate(run, location, is_up=False))
            start.report(70, "Waiting for the server to answer")
            location = self._engine.wait_for_server(run, start)
            start.when_up(run)
        return unless_given_up(None if start.abort.is_set() else self._runs.locate(run, location, is_up=True))

    @contextmanager
    def _noting_failure(self, start: Start[Any], workload: Workload, choice: Choice) -> Iterator[None]:
        """Stores a start's first failure. One that is no fault of its own does not count against its ticket."""
        try:
            yield
        except LabPodError as error:
            if start.failure is None and not isinstance(error, TableError):
                with suppress(TableError):
                    is_excused = self._excuse(start, choice.ticket, error)
                    waiting = isinstance(error, Busy) and not (is_excused or isinstance(error, NoRoom))
                    self._table.note_failed_start(
                        workload, start.abort.reason or error.reason, waiting=waiting
                    )
            start.failure = error
            raise

    def _excuse(self, start: Start[Any], ticket: Ticket | None, error: LabPodError) -> bool:
        lost_its_row = isinstance(error, Cancelled) and not start.abort.is_set()
        run = ticket and self._table.run_of(ticket.workload)
        is_blameless = (
            lost_its_row or (run and gave_way(run.reason)) or isinstance(error, Busy | Unavailable | Outage)
        )
        if not (ticket and is_blameless):
            return False
        options, own = start.request.to_options(), self._allocator.unless_usual(start.defaults)
        return self._table.tickets.excuse(ticket, options=options, defaults=own, paused=False)

    # Stopping

    def stop(self, workload: Workload, reason: Reason | None = None, grace_s: int | None = None) -> None:
        """Stops a workload's run, after any start of it that is under way. If this raises, `settle` finishes it.

        With no reason, it is the order that it has already, or its owner's own wish.
        """
        with suppress(TableError):
            if reason:
                self._runs.order_stop(workload, reason)
        with self._locks.hold(workload):
            if run := self._table.run_of(workload):
                self._stop(run, reason, grace_s)

    def _stop(self, run: Run, reason: Reason | None = None, grace_s: int | None = None) -> None:
        with suppress(TableError):
            self._runs.begin_stop(run, reason)
        # Never as it was last seen, since a job may have begun meanwhile.
        run = self._table.run(run.id) or run
        reason = run.reason or reason
        if grace_s is None and reason and reason.figures.get("by_owner"):
            grace_s = run.owners_grace_s
        self._end(replace(run, state="stopping", reason=reason), self._engine.find(run), grace_s)

    def _end(self, run: Run, container: Container | None, grace_s: int | None = None) -> None:
        """Ends the container if it is alive, stores the outcome, removes the container, and ends the run."""
        if container and container.is_alive:
            self._outcomes.save_output(run)  # A pod's log goes with it.
            self._engine.terminate(container, grace_s)
        outcome = _UNSAVED[run.id] = _UNSAVED.get(run.id) or self._outcomes.of(run, container)
        with suppress(TableError):
            self._runs.store_outcome(run, outcome)
        self._engine.remove(run, container)
        self._runs.end(run, outcome)
        del _UNSAVED[run.id]

    def _remove_container(self, run: Run, grace_s: int | None = None) -> None:
        container = self._engine.find(run)
        if container and container.is_alive:
            self._engine.terminate(container, grace_s)
        self._engine.remove(run, container)

    # A grant in a live run

    def take(self, workload: Workload, request: Request, defaults: Defaults, terms: Terms = NO_TERMS) -> Run:
        """Gives devices to a running workspace that has none. It raises as a start of this request would."""
        with self._locks.hold(workload):
            if (run := running(self._table, workload)).grant.devices:
                raise has_a_gpu(run)
            return self._live_grants.take(run, request, defaults, terms)

    def give_back(self, workload: Workload, *, leased_at: float | None = None) -> None:
        """Ends a running workspace's grant, if it has one. Unless a release was ordered, it raises InUse while in use.

        With `leased_at`, it ends only the grant that a program asked for at that time.
        """
        with self._locks.hold(workload):
            run = running(self._table, workload)
            if run.grant.devices and (
                leased_at is None or (run.terms.by_program and run.leased_at == leased_at)
            ):
                self._live_grants.give_back(run)

    def change_terms(self, workload: Workload, terms: Terms) -> bool:
        """Gives a running workspace's grant other terms. Returns False if that has ended meanwhile."""
        with self._locks.hold(workload):
            if (run := running(self._table, workload)).grant.devices:
                self._runs.note_terms(run, terms)
            return bool(run.grant.devices)

    def end_loan(self, run: Run) -> None:
        """Makes what a job borrows its own, if the pass still says that it may be."""
        seen = self._allocator.surroundings(self._table.live(), PAGE_MAX_AGE_S)
        self._runs.end_loan(
            run, lambda *rows: run.id in self._allocator.combine(seen, *rows).schedule().owned
        )

    # What was left half way

    def settle(self, seen: Run, resume_until: threading.Event | None = None) -> None:
        """Takes the step that a run needs next, unless someone is moving it. That may take as long as a stop does.

        With `resume_until`, it also finishes or ends a start that was cut short, until that is set. For a workspace
        only the Hub passes it, since only the Hub knows whether anyone could reach that server.
        """
        with self._unattended(seen) as run:
            if run is None:
                return
            if run.state == "running" and run.workload.is_job and self._engine.has_succeeded(run):
                # The engine takes longer to clear the container away than the next job takes to start.
                with suppress(TableError):
                    self._runs.store_outcome(run, self._outcomes.of_success(run))
                    self._runs.end_grant(run)
                    return
            container = None if run.state == "stopping" else self._engine.find(run)
            if run.state == "stopping" or run.reason:
                self._stop(run)
            elif not (container and container.is_alive):
                self._end(run, container)
            elif run.is_overdue:
                self._stop(run, because("time_limit", limit_s=run.workload.time_limit_s))
            elif run.state == "starting" and resume_until:
                self._resume(run, container, resume_until)
            elif run.state == "running" and (run.is_half_way or run.takes_gpus):
                self._live_grants.settle(run)

    def _resume(self, run: Run, container: Container, abort: threading.Event) -> None:
        try:
            self._runs.locate(run, self._engine.resume(run, container, abort), is_up=True)
        except (StartFailed, NoRoom) as error:
            if not abort.is_set():
                self._stop(run, error.reason)

    def stop_forgotten(self, seen: Run) -> None:
        """Stops a workspace that the Hub has no server for, since nobody could reach it or stop it."""
        with self._unattended(seen) as run:
            if run:
                log.warning("Stopping %r's workspace: the Hub has no such server.", run.workload.account.name)
                self._stop(run, because("forgotten") if run.state == "running" else None)

    def restore_or_remove(self, container: Container) -> None:
        """Sees to a container with no live run. The table may be an old backup, or its start was given up."""
        if run := rebuilt(self._engine, container):
            # One that has never run may be from a start that lost its row. Its devices may be someone else's by now.
            has_run = container.is_alive or container.exit_code is not None
            if not (has_run and self._table.restore(run)):
                known = self._table.run(run.id)
                if known is None or known.state == "ended":
                    self._remove_container(run)

    @contextmanager
    def _unattended(self, seen: Run) -> Iterator[Run | None]:
        """Yields the run as it is now, if it is still live and nobody is moving it."""
        with self._locks.hold(seen.workload, wait=False) as is_ours:
            run = self._table.run(seen.id) if is_ours else None
            yield run if run and run.state != "ended" else None
