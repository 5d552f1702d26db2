"""Moves the rows of runs and grants. Each method is one transaction, with the events that tell of it."""

import statistics
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from ..core.jobs.job import may_be_tried_again
from ..core.placement.grant import Grant, Limits
from ..core.requests.take import Terms
from ..core.wording.figures import time_left
from ..core.wording.reasons import Reason, because
from .database import Database
from .events import add_event
from .job_flow import JobFlow
from .past_use import count_grant
from .records import ContainerLocation, Outcome, Run, Ticket, Workload
from .rows import IS_LIVE, drop_ticket, give_reason, insert_run, read_runs, update_workload
from .schema import grants, runs, workloads
from .tickets import find_ticket, read_tickets, use_up_ticket

MOST_REMARKS = 8
# How many of the latest grants are looked at for the usual length, and how many of them must be on demand.
LATEST_GRANTS, FEWEST_VISITS = 200, 5

# Picks a grant, given every live run and every ticket. If it raises, nothing changes.
Choose = Callable[[list[Run], list[Ticket]], tuple[Grant, Limits]]


class Runs:
    """Changes runs and their grants. Every call blocks. Only the lifecycle may move either to another state."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # A run's life

    def create(
        self,
        workload: Workload,
        choose: Choose,
        owners_grace_s: int | None = None,
        *,
        is_direct: bool = False,
    ) -> Run:
        """Adds a run that is starting, with what `choose` picks. No two calls see the same room.

        The ticket of one that `is_direct` only kept its room, and ends here.
        """
        with self._database.writing() as connection:
            self._database.require_room()
            grant, limits = choose(read_runs(connection, IS_LIVE), read_tickets(connection))
            if is_direct:
                use_up_ticket(connection, workload, grant)
            ticket = find_ticket(connection, workload.id)
            from_queue = ticket is not None and ticket.options == workload.options
            run = Run(uuid.uuid4().hex, workload, "starting", grant, limits, None, from_queue, owners_grace_s)
            insert_run(connection, workload.id, run)
            begin_grant(connection, workload.id, run.id, grant)
            update_workload(connection, workload.id, reason=None, remarks=None)
            if workload.is_job:
                JobFlow(connection).got_a_run(workload.id)
            return _as_it_is(connection, run)

    def begin(self, run: Run) -> bool:
        """Tells whether a run's container may begin. For a job it notes that, so that no attempt runs twice."""
        may_begin = runs.c.id == run.id, runs.c.state == "starting", runs.c.reason.is_(None)
        if not run.workload.is_job:
            with self._database.reading() as connection:
                return connection.scalar(select(runs.c.id).where(*may_begin)) is not None
        with self._database.writing() as connection:
            if not find_ticket(connection, run.workload.id):
                return False
            return (
                connection.execute(update(runs).where(*may_begin).values(began_at=time.time())).rowcount > 0
            )

    def locate(self, run: Run, location: ContainerLocation, *, is_up: bool) -> Run | None:
        """Notes where a starting run's container is. Once it `is_up` it is running, and its ticket is used up.

        Returns None if it is no longer starting.
        """
        up = (
            {"state": "running", "started_at": func.coalesce(runs.c.started_at, time.time())} if is_up else {}
        )
        with self._database.writing() as connection:
            change = update(runs).filter_by(id=run.id, state="starting").values(location=location, **up)
            if not connection.execute(change).rowcount:
                return None
            if is_up:
                if run.workload.is_job:
                    JobFlow(connection).runs(run.workload.id)
                # An outage may have cut this start short, and left its reason.
                update_workload(connection, run.workload.id, reason=_as_it_is(connection, run).reason)
                use_up_ticket(connection, run.workload, run.grant)
                add_event(connection, run.workload.id, "run_started", from_queue=run.from_queue)
                if run.from_queue and not run.workload.is_job:
                    add_event(connection, run.workload.id, "notice", because("started"))
            return _as_it_is(connection, run)

    def order_stop(self, workload: Workload, reason: Reason) -> bool:
        """Has a workload's run stopped for a reason. Returns False if it is too late.

        This is the one way to stop something. The run monitor carries the order out. It also ends a job that waits,
        unless the reason is one after which a job may be tried again. A workspace keeps its ticket.
        """
        with self._database.writing() as connection:
            if workload.is_job and not may_be_tried_again(reason):
                return JobFlow(connection).order_end(workload.id, reason)
            if is_ordered := give_reason(connection, workload.id, reason):
                add_event(connection, workload.id, "stop_ordered", reason)
            return is_ordered

    def order_return(self, run: Run, reason: Reason) -> None:
        """Has a job stopped that must give way, unless this run has ended, or no longer borrows."""
        with self._database.writing() as connection:
            is_lent = any(it.grant.borrowed for it in read_runs(connection, runs.c.id == run.id, IS_LIVE))
            if is_lent and give_reason(connection, run.workload.id, reason):
                add_event(connection, run.workload.id, "stop_ordered", reason)

    def begin_stop(self, run: Run, reason: Reason | None) -> None:
        """Notes that a run is being stopped, so that anyone may finish that."""
        with self._database.writing() as connection:
            _mark_stopping(connection, run, reason)

    def store_outcome(self, run: Run, outcome: Outcome) -> None:
        """Stores how a run's container ended, before that is removed. Only the first outcome counts."""
        with self._database.writing() as connection:
            _store_outcome(connection, run, outcome)

    def end(self, run: Run, outcome: Outcome) -> None:
        """Ends a run whose container is gone, and with it its grant."""
        with self._database.writing() as connection:
            _store_outcome(connection, run, outcome)
            change = update(runs).where(runs.c.id == run.id, IS_LIVE)
            if connection.execute(change.values(state="ended", ended_at=time.time())).rowcount:
                _end_grant(connection, run)
                if (ticket := find_ticket(connection, run.workload.id)) and ticket.terms:
                    drop_ticket(connection, run.workload.id)
                    add_event(connection, run.workload.id, "left_queue")
                ended = _as_it_is(connection, run)
                add_event(connection, run.workload.id, "run_ended", ended.reason, exit_code=ended.exit_code)

    def note(self, run: Run, **values: Any) -> None:
        """Sets columns of a run that move nothing, such as `kept_until`."""
        with self._database.writing() as connection:
            _update_run(connection, run, **values)

    def remark(self, workload: Workload, remark: Reason) -> None:
        """Notes something that happened to a workload while it ran, such as a fault of its GPU."""
        with self._database.writing() as connection:
            _add_remarks(connection, workload.id, remark)
            add_event(connection, workload.id, "remark", remark)

    # Grants in a live run

    def regrant(self, run: Run, choose: Choose) -> Run | None:
        """Ends a running run's grant, and begins what `choose` picks. The lease carries over.

        Returns None if the run is no longer running.
        """
        with self._database.writing() as connection:
            if not (before := _while_running(connection, run)):
                return None
            replace_grant(
                connection, before, *choose(read_runs(connection, IS_LIVE), read_tickets(connection))
            )
            return _as_it_is(connection, run)

    def end_loan(self, run: Run, may_own: Callable[[list[Run], list[Ticket]], bool]) -> None:
        """Makes what a job borrows its own, if it `may_own` that, given every live run and every ticket."""
        with self._database.writing() as connection:
            now = _while_running(connection, run)
            if now and may_own(read_runs(connection, IS_LIVE), read_tickets(connection)):
                replace_grant(connection, now, replace(now.grant, borrowed=False), now.limits)

    def begin_take(self, run: Run, choose: Choose, options: dict[str, Any], terms: Terms) -> Run | None:
        """Gives a running run the grant that `choose` picks, as `adding`. Returns None if it is no longer running."""
        with self._database.writing() as connection:
            self._database.require_room()
            if not _while_running(connection, run):
                return None
            grant, limits = choose(read_runs(connection, IS_LIVE), read_tickets(connection))
            _update_run(connection, run, limits=limits, last_take=options, gpu_notices=None, from_queue=False)
            begin_grant(connection, run.workload.id, run.id, grant, state="adding", terms=terms)
            return _as_it_is(connection, run)

    def hold_grant(self, run: Run, limits: Limits, missed: Reason | None) -> Run | None:
        """Notes that a run has its devices and these limits, which uses up its ticket. None if it has no grant.

        `missed` names the programs that cannot use them.
        """
        with self._database.writing() as connection:
            if not _update_grant(connection, run, state="held"):
                return None
            has_arrived = run.terms.has_waited and not run.terms.by_program
            arrived = (
                because("gpu_arrived", what=run.grant.describe(), at=time.time()) if has_arrived else None
            )
            _update_run(connection, run, limits=limits, gpu_notices=tuple(filter(None, (arrived, missed))))
            update_workload(connection, run.workload.id, reason=_as_it_is(connection, run).reason)
            use_up_ticket(connection, run.workload, run.grant)
            if arrived:
                add_event(connection, run.workload.id, "notice", arrived)
            return _as_it_is(connection, run)

    def order_release(self, run: Run, reason: Reason) -> bool:
        """Has a run's grant ended for a reason, with the processes that hold it. Returns False if it is too late.

        The run monitor carries the order out. It is for the take that the caller saw, and never for a later one.
        """
        with self._database.writing() as connection:
            seen = update(grants).filter_by(
                run_id=run.id, ended_at=None, reason=None, leased_at=run.leased_at
            )
            if is_ordered := connection.execute(seen.values(reason=reason)).rowcount > 0:
                add_event(connection, run.workload.id, "release_ordered", reason)
            return is_ordered

    def begin_release(self, run: Run) -> None:
        """Notes that a run's devices are being taken away, so that anyone may finish that."""
        with self._database.writing() as connection:
            _update_grant(connection, run, state="removing")

    def undo_release(self, run: Run) -> None:
        """Notes that a run has its devices again."""
        with self._database.writing() as connection:
            _update_grant(connection, run, state="held", reason=None)

    def end_grant(self, run: Run, notice: Reason | None = None) -> None:
        """Ends the grant of a run that goes on, and has its owner told the notice. Its devices are then free."""
        with self._database.writing() as connection:
            notice = notice and notice.adding(at=time.time())
            if _end_grant(connection, run) and not run.workload.is_job:
                _update_run(connection, run, gpu_notices=notice and (notice,), kept_until=None)
                if notice:
                    add_event(connection, run.workload.id, "notice", notice)

    def note_terms(self, run: Run, terms: Terms) -> None:
        """Changes the terms of a run's grant."""
        with self._database.writing() as connection:
            _update_grant(connection, run, terms=terms)

    def note_opened(self, run: Run) -> None:
        """Notes that its owner has used what came from the queue."""
        with self._database.writing() as connection:
            _update_run(connection, run, from_queue=False)
            seen = update(grants).filter_by(run_id=run.id, ended_at=None, leased_at=run.leased_at)
            connection.execute(seen.values(terms=replace(run.terms, has_waited=False)))

    def note_missed(self, run: Run, missed: Reason | None) -> None:
        """Sets or drops the one of a run's `gpu_notices` that names the programs which gave up on CUDA."""
        with self._database.writing() as connection:
            others = (each for each in _as_it_is(connection, run).gpu_notices if each.code != "gpu_missed")
            _update_run(connection, run, gpu_notices=tuple(filter(None, (*others, missed))))

    def usual_visit_s(self) -> float | None:
        """Returns the median time for which programs on demand have lately kept a GPU, if enough have.

        It is None while no such program has one, since it then says nothing about a wait.
        """

        def read(connection: Connection) -> float | None:
            latest = select(grants.c.terms, grants.c.ended_at - grants.c.began_at).order_by(
                grants.c.id.desc()
            )
            rows = connection.execute(latest.limit(LATEST_GRANTS))
            visits_s = [length_s for terms, length_s in rows if terms and terms.by_program]
            ended_s = list(filter(None, visits_s))
            is_telling = None in visits_s and len(ended_s) >= FEWEST_VISITS
            return time_left(statistics.median(ended_s)) if is_telling else None

        return self._database.remembered("usual visit", read)

    def note_lease(self, run: Run, *, stops_at: float | None = None, renew: bool = False) -> None:
        """Stores when a grant's lease will end it, as its owner was warned. With `renew` the lease starts again."""
        with self._database.writing() as connection:
            renewed = {"leased_at": time.time()} if renew else {}
            _update_grant(connection, run, lease_stops_at=stops_at, **renewed)


def begin_grant(connection: Connection, workload_id: int, run_id: str, grant: Grant, **columns: Any) -> None:
    """Inserts a run's grant, unless that has no devices."""
    if grant.devices:
        usual = {"state": "held", **dict.fromkeys(("began_at", "since", "leased_at"), time.time())}
        connection.execute(insert(grants).values(run_id=run_id, granted=grant, **(usual | columns)))
        add_event(
            connection, workload_id, "granted", devices=list(grant.devices), vram_mb=grant.vram_limit_mb
        )


def replace_grant(connection: Connection, run: Run, grant: Grant, limits: Limits, **columns: Any) -> None:
    """Gives a live run other limits, and a grant that follows its present one."""
    _update_run(connection, run, limits=limits)
    if grant == run.grant:
        return
    carried: dict[str, Any] = {}
    if _end_grant(connection, run):
        carried |= {"leased_at": run.leased_at, "lease_stops_at": run.lease_stops_at}
        carried |= {"terms": run.terms, "reason": run.release_reason}
        carried |= {"since": run.granted_at} if grant.is_within(run.grant) else {}
    begin_grant(connection, run.workload.id, run.id, grant, **(carried | columns))


def _as_it_is(connection: Connection, run: Run) -> Run:
    return read_runs(connection, runs.c.id == run.id)[0]


def _while_running(connection: Connection, run: Run) -> Run | None:
    return next(iter(read_runs(connection, runs.c.id == run.id, runs.c.state == "running")), None)


def _update_run(connection: Connection, run: Run, **values: Any) -> None:
    connection.execute(update(runs).filter_by(id=run.id).values(values))


def _update_grant(connection: Connection, run: Run, **values: Any) -> bool:
    return (
        connection.execute(update(grants).filter_by(run_id=run.id, ended_at=None).values(values)).rowcount > 0
    )


def _end_grant(connection: Connection, run: Run) -> bool:
    count_grant(connection, run)
    if had_one := _update_grant(connection, run, ended_at=time.time()):
        add_event(
            connection, run.workload.id, "grant_ended", run.release_reason, devices=list(run.grant.devices)
        )
    return had_one


def _mark_stopping(connection: Connection, run: Run, reason: Reason | None) -> bool:
    """Returns whether the run is live, and has no outcome yet."""
    change = update(runs).filter_by(id=run.id, ended_at=None, exited_at=None).values(state="stopping")
    if (is_open := connection.execute(change).rowcount > 0) and reason:
        give_reason(connection, run.workload.id, reason)
    return is_open


def _store_outcome(connection: Connection, run: Run, outcome: Outcome) -> None:
    if not _mark_stopping(connection, run, outcome.reason):
        return
    workload_id, undone = run.workload.id, {"began_at": None} if outcome.never_ran else {}
    exited = {"exit_code": outcome.exit_code, "exited_at": time.time(), "needs": outcome.needs, **undone}
    connection.execute(update(runs).filter_by(id=run.id).values(exited))
    _add_remarks(connection, workload_id, *outcome.remarks)
    if run.workload.is_job and not (outcome.never_ran and find_ticket(connection, workload_id)):
        JobFlow(connection).attempt_ended(workload_id, outcome.exit_code, outcome.needs)


def _add_remarks(connection: Connection, workload_id: int, *remarks: Reason) -> None:
    """Each takes the place of an earlier one with its code."""
    if remarks:
        before = connection.scalar(select(workloads.c.remarks).filter_by(id=workload_id)) or ()
        kept = [each for each in before if each.code not in {new.code for new in remarks}]
        update_workload(connection, workload_id, remarks=(*kept, *remarks)[-MOST_REMARKS:])
