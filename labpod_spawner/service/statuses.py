"""Turns a workload's rows and figures into the status that routes show."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.errors import Unavailable
from ..core.limits.policy import Policy
from ..core.limits.reclaim import usual_keep_s
from ..core.placement.inventory import Inventory
from ..core.planning.estimates import Estimate, Estimates
from ..core.planning.order import in_order
from ..core.planning.turn import Turn
from ..core.requests.resize import size_to_offer
from ..core.status.earlier_homes import earlier_home_notices, earlier_homes
from ..core.status.resources import ResourceUse, disk_notices
from ..core.status.standing import budget_warning
from ..core.status.workload import (
    Activity,
    GpuAccess,
    QueuePlace,
    WorkloadStatus,
    device_use,
)
from ..core.wording.figures import time_left
from ..core.wording.reasons import Reason, because
from ..scheduling.allocations import AllocationSnapshot
from ..scheduling.allocator import Allocator
from ..scheduling.estimator import as_shown
from ..scheduling.notices import departure_warning, jobs_notice, wait_notice
from ..scheduling.sampler import Sampler, Snapshot
from ..store.records import NO_GRANT, Run, Ticket, Workload

# How long a workspace shows that its GPU has arrived.
ARRIVED_FOR_S = 600
# And that its owner has been given an exception. The form and the Fair share page show that until it ends.
EXCEPTION_NEWS_S = 86400


def statuses_of(
    allocator: Allocator, sampler: Sampler, rows: Sequence[tuple[Workload, Run | None]]
) -> list[WorkloadStatus]:
    """Returns the status of each workload, which is given with its live run. It blocks."""
    table, policy, now = allocator.table, allocator.policy, time.time()
    shown = {workload.id for workload, _ in rows}
    live, queue = table.snapshot()
    tickets = {each.workload.id: each for each in queue if each.workload.id in shown}
    # As of the tickets' moment, or a workspace whose turn has just come would have neither a place nor a GPU.
    latest = {each.id: each for each in live if each.workload.id in shown}
    rows = [(workload, run and latest.get(run.id, run)) for workload, run in rows]
    on_gpus = any(run and run.grant.devices for _, run in rows)
    allocations = None
    try:
        if tickets or on_gpus or table.reservations.all():
            allocations = allocator.current()
        places = (
            _places(tickets, allocations, sampler.latest.estimates, now) if allocations and tickets else {}
        )
    except Unavailable as outage:  # While a cluster does not answer, that is why they wait.
        places = {
            key: QueuePlace(position, ticket.request, now - ticket.joined_at, outage.why)
            for key, position in positions_in_queue(allocator).items()
            if (ticket := tickets.get(key))
        }
    snapshot = sampler.current() if on_gpus else sampler.latest
    found = []
    for workload, run in rows:
        status = (
            _with_keep(_running(workload, run, snapshot, now), run, policy, now)
            if run
            else _stopped(workload)
        )
        if run and allocations:
            status = _with_end(status, run, allocations)
        if ticket := tickets.get(workload.id):
            status = _with_ticket(status, ticket, places.get(workload.id), policy, now)
            if run and status.place and status.place.reason and ticket.terms and ticket.terms.by_program:
                status = replace(status, notices=(wait_notice(status.place, table.runs.usual_visit_s()),))
        found.append(status)
    if all(workload.is_job for workload, _ in rows):
        return found

    maintenance, earlier = allocations.maintenance() if allocations else (), earlier_homes(table.homes())

    fair = allocations.fair if allocations else allocator.fair_share(live)
    has_budgets = allocator.timing.anyone_has("max_gpu_hours")

    def with_notices(status: WorkloadStatus, workspace: Workload, run: Run | None) -> WorkloadStatus:
        account, home, grow_to_mb = workspace.account, snapshot.homes.get(workspace.home), None
        notices = status.notices + status.resources.notices
        notices += disk_notices(home, snapshot.homes_disk, status.resources.home_is_full)
        notices += maintenance if run else ()
        if has_budgets and (warning := budget_warning(fair.use(account))):
            notices += (warning,)
        notices += tuple(
            it.notice for it in fair.exceptions(account.name) if now < it.given_at + EXCEPTION_NEWS_S
        )
        notices += earlier_home_notices(
            account.name,
            account.key,
            earlier.get(account.name, ()),
            snapshot.homes,
            allocator.engine.keeps_home,
            now,
        )
        if run and (news := table.jobs.news().get(workspace.home)):
            notices += (jobs_notice(news),)
        if run and snapshot.idle_jobs:
            theirs = (it.id for it in table.live() if it.workload.home == workspace.home)
            notices += tuple(filter(None, map(snapshot.idle_jobs.get, theirs)))[:1]
        if allocations and status.grant and (refusal := status.activity.refusal):
            grow_to_mb = size_to_offer(status.grant, refusal, allocations.pool_for(account, workspace))
        return replace(status, home=home, notices=notices, grow_to_mb=grow_to_mb)

    return [it if it.job_id else with_notices(it, *row) for it, row in zip(found, rows, strict=True)]


def _places(
    tickets: Mapping[int, Ticket], allocations: AllocationSnapshot, estimates: Estimates, now: float
) -> dict[int, QueuePlace]:
    """Returns the place of each of these tickets that has one, by its workload's id."""
    found, places = {}, allocations.places()
    for key in tickets.keys() & places.keys():
        ticket, (position, turn) = tickets[key], places[key]
        expected = estimates.tickets.get(key, Estimate()) if turn.obstacle else Estimate(now)
        joined_at = math.inf if ticket.workload.is_job else ticket.joined_at
        expected = as_shown(expected, joined_at, allocations.calendar.policy)
        found[key] = QueuePlace(
            position,
            ticket.request,
            now - ticket.joined_at,
            _why_it_waits(ticket, turn),
            bool(ticket.ready_at),
            expected.start,
            _when_it_starts(expected) if turn.obstacle else None,
            allocations.standing(ticket.workload.account)
            if turn.obstacle and ticket.request.wants_gpu
            else None,
            allocations.on_borrowing(position),
        )
    return found


def positions_in_queue(allocator: Allocator) -> dict[int, int]:
    """Returns each ticket's position by its workload's id. The order needs neither the devices nor a pass."""
    live, tickets = allocator.table.snapshot()
    ordered = in_order(allocator.timing.standings(allocator.fair_share(live), tickets))
    return {each.id: position for position, each in enumerate(ordered, 1)}


def _running(workspace: Workload, run: Run, snapshot: Snapshot, now: float) -> WorkloadStatus:
    """Returns the status of a workload that has a live run."""
    # A grant that was rebuilt from its container is added again too, and has been there all along.
    is_arriving = run.grant_state == "adding" and run.last_take is not None
    grant = NO_GRANT if is_arriving else run.grant
    gpu = snapshot.gpu_use.get(run.id) if grant.devices else None
    if (
        run.takes_gpus and gpu and gpu.grant and gpu.grant.devices != grant.devices
    ):  # It is of an earlier take.
        gpu = None
    active_at = snapshot.active_at.get(run.id, run.active_at)
    near = snapshot.deadlines.get(run.id, ()) if grant.devices and not run.is_leaving else ()
    return WorkloadStatus(
        workspace.account.name,
        workspace.label or "",
        job_id=workspace.job_id,
        title=workspace.title,
        state="stopped" if run.state == "ended" else run.state,
        from_queue=run.from_queue,
        request=workspace.request,
        said=workspace.said,
        grant=gpu.grant if gpu else grant,
        devices=gpu.devices if gpu else device_use(run.id, grant, Inventory()),
        limits=run.limits,
        unapplied_limits=run.location.unapplied_limits if run.location else (),
        activity=(gpu and snapshot.activity.get(run.id)) or Activity(),
        resources=snapshot.resources.get(run.id) or ResourceUse(),
        notices=(
            *(each.warning(now, stays=run.takes_gpus) for each in near if each.reason != "unopened"),
            *(each for each in run.gpu_notices if _is_news(each, now)),
            *filter(None, [snapshot.idle_jobs.get(run.id)]),
        ),
        ends_at=min((each.at_s for each in near), default=None),
        idle_s=None if active_at is None else max(0, now - active_at),
        gpu_access=GpuAccess(
            run.takes_gpus, run.last_request, run.terms.by_program, is_arriving, run.is_leaving
        ),
    )


def _is_news(notice: Reason, now: float) -> bool:
    at = notice.figures.get("at")
    return not (notice.code == "gpu_arrived" and isinstance(at, float) and now - at > ARRIVED_FOR_S)


def _stopped(workspace: Workload) -> WorkloadStatus:
    """Returns the status of a workspace that holds nothing."""
    return WorkloadStatus(
        workspace.account.name,
        workspace.label or "",
        job_id=workspace.job_id,
        title=workspace.title,
        request=workspace.request,
        said=workspace.said,
        waiting=workspace.waiting,
    )


def _with_end(status: WorkloadStatus, run: Run, allocations: AllocationSnapshot) -> WorkloadStatus:
    """Adds a grant's earliest forced stop to its status, and the warning once a reservation has settled on it."""
    ends_at, departure = allocations.ends_at(run), allocations.departures().get(run.id)
    if ends_at is None:
        return status
    status = replace(status, ends_at=min(ends_at, status.ends_at or ends_at))
    if not (departure and departure.stop_at == status.ends_at):
        return status
    occurrence = departure.occurrence
    warning = departure_warning(departure, run)
    return replace(
        status,
        ends_for=occurrence.reservation.title,
        notices=(*[warning] * occurrence.has_settled, *status.notices),
    )


def _with_keep(status: WorkloadStatus, run: Run, policy: Policy, now: float) -> WorkloadStatus:
    """Adds until when it is kept and, if it could be stopped as idle, the time that its owner is offered."""
    policy, kept_until = policy.for_groups(run.workload.account.groups), run.kept_until or 0
    can_idle = run.grant.devices and (policy.idle_gpu_timeout or run.terms.by_program)
    offer_s = usual_keep_s(policy) if can_idle else None
    if offer_s and kept_until > now + offer_s:  # The button would cut that short.
        offer_s = None
    if offer_s is None and kept_until <= now:
        return status
    return replace(status, kept_until=kept_until if kept_until > now else None, usual_keep_s=offer_s)


def _when_it_starts(estimate: Estimate) -> Reason | None:
    """Returns what is said of a ticket's start time."""
    if estimate.start:
        return because("expected", at=estimate.start)
    return because("no_estimate", why=estimate.why_none) if estimate.why_none else None


def _with_ticket(
    status: WorkloadStatus, ticket: Ticket, place: QueuePlace | None, policy: Policy, now: float
) -> WorkloadStatus:
    """Adds a workspace's place in the queue to its status. One whose start is under way has no place."""
    if ticket.paused:
        place = QueuePlace(
            None, ticket.request, now - ticket.joined_at, because("paused", hold_s=policy.queue_hold)
        )
    if place is None and status.state == "stopped":
        return replace(status, state="starting", from_queue=True)
    if place is None:
        is_arriving = status.state == "running" and status.gpu_access.can_change and not status.devices
        return replace(status, gpu_access=replace(status.gpu_access, is_arriving=is_arriving))
    if status.state == "stopped":
        number = because("in_queue", position=place.position) if place.position else None
        saved_another = status.waiting and status.request != ticket.request
        return replace(
            status,
            place=place,
            state="queued",
            waiting=saved_another,
            said=(number, place.reason, place.advice, place.standing, place.when),
        )
    if ticket.ready_at:
        return replace(
            status,
            place=place,
            notices=(because("held", left_s=time_left(ticket.ready_at + policy.queue_hold - now)),),
        )
    return replace(status, place=place, said=status.said or (place.reason if ticket.paused else None))


def _why_it_waits(ticket: Ticket, turn: Turn) -> Reason | None:
    """Returns what keeps a ticket from starting, which is nothing once its turn has come."""
    if turn.obstacle:
        return turn.obstacle.why
    if (ticket.failures or ticket.setbacks) and ticket.workload.said:
        return because("will_retry", why=ticket.workload.said)
    return None
