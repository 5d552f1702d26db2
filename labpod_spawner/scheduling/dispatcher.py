"""Moves the queue along."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..core.errors import Busy, Cancelled, Refused, Unavailable
from ..core.limits.policy import Policy
from ..core.placement.inventory import Inventory
from ..core.placement.pool import Pool
from ..core.planning.borrowing import Borrowed
from ..core.planning.passed_over import passed_over
from ..core.planning.scheduler import to_stay_protected
from ..core.planning.turn import Turn
from ..core.requests.picker import pick
from ..core.requests.request import MODES
from ..core.wording.reasons import Reason, because
from ..store.clock import sure_time
from ..store.records import NO_TERMS, Run, Ticket, Workload
from .allocations import AllocationSnapshot
from .allocator import Allocator
from .commands import HubCommand
from .lifecycle import Lifecycle


class Dispatcher:
    """Starts the tickets whose turn has come, has borrowers give way to them, and ends the tickets that must end.

    There are four reasons: a ticket can never be granted, it expired, its server is gone, or its own start failed
    three times. Nothing else ends one, however long a part is down. `begin` runs a slow step in the background.
    """

    def __init__(self, allocator: Allocator, begin: Callable[[Workload, Callable[[], object]], None]) -> None:
        self._lifecycle = Lifecycle(allocator)
        self._begin = begin
        self._takes: list[Ticket] = []
        self._allocator = allocator
        self._tickets = allocator.table.tickets
        self._seen: object = None
        self._due_at = math.inf
        self._impossible_since: dict[int, float] = {}
        self._starts: list[HubCommand] = []

    def look(self) -> list[HubCommand]:
        """Returns the workspaces to start, and brings their GPU to those that run.

        It goes through the queue only after a change or a deadline. Until then it asks for the same again.
        """
        live, tickets = self._allocator.table.snapshot()
        if not ((tickets or any(run.grant.borrowed for run in live)) and self._go_through()):
            return []
        for ticket in self._takes:
            self._begin(ticket.workload, partial(self._take, ticket))
        return self._starts

    def _go_through(self) -> bool:
        """Sees to each ticket, and returns whether those whose turn has come are known."""
        allocations = self._allocator.current()
        places = allocations.places()
        if places is self._seen and time.time() < self._due_at:
            return True
        self._seen, self._due_at = None, math.inf
        by_workload = {ticket.workload.id: ticket for ticket in allocations.tickets}
        overdue = passed_over(allocations.schedule())
        for index, name in enumerate(overdue or to_stay_protected(allocations.schedule())):
            self._tickets.change(by_workload[name], protected_at=time.time() + index / 1000)
        if overdue:  # The next look has them at the front.
            return False

        self._see_to_loans(allocations)
        runs, self._starts, self._takes = {run.workload.id: run for run in allocations.live}, [], []
        for name, ticket in by_workload.items():
            _, turn = places.get(name, (0, None))
            self._see_to(ticket, turn, runs.get(name), allocations.inventory)
        self._seen = places
        return True

    def _see_to_loans(self, allocations: AllocationSnapshot) -> None:
        found, runs = allocations.schedule(), {run.id: run for run in allocations.live}
        for obstacle in (turn.obstacle for _, turn in found.turns if isinstance(turn.obstacle, Borrowed)):
            for held in (each for each in obstacle.leaving if not each.is_stopping):
                self._allocator.table.runs.order_return(runs[held.id], because("gave_way"))
        for name in found.owned:
            self._lifecycle.end_loan(runs[name])

    def _take(self, ticket: Ticket) -> None:
        terms = replace(ticket.terms or NO_TERMS, has_waited=True)
        defaults = ticket.defaults or self._allocator.defaults
        try:
            self._lifecycle.take(ticket.workload, ticket.request, defaults, terms)
        except (Busy, Cancelled):
            pass  # Something has changed since the pass, so there will be another.
        except Refused as refusal:
            self._tickets.end(ticket, because("no_longer_possible", text=refusal.reason))

    def start_failed(self, ticket: Ticket, why: str) -> None:
        """Counts a failed start against its ticket, unless a part is down."""
        try:
            self._allocator.engine.containers()
            is_down = ticket.request.wants_gpu and self._allocator.current(0).inventory.fault is not None
        except Unavailable:
            is_down = True
        if is_down:
            self._tickets.excuse(ticket)
        else:
            self._tickets.count_failure(ticket, because("told", text=why))

    def server_is_gone(self, ticket: Ticket) -> None:
        """Ends the ticket of a server that the Hub no longer has."""
        self._tickets.end(ticket, because("server_deleted"))

    def _see_to(self, ticket: Ticket, turn: Turn | None, run: Run | None, cards: Inventory) -> None:
        timeout_s = self._allocator.policy.queue_timeout
        if run and run.state != "stopping" and ticket.is_served_by(run.grant):
            # It may have joined just as a start of its own came up.
            if run.state == "running" and not run.is_half_way:
                self._tickets.leave(ticket.workload)
        # Cards come back after a driver upgrade or a new MIG layout, so only policy ends a ticket early.
        elif turn and isinstance(turn.obstacle, Refused) and _machine_could_grant(ticket, cards):
            self._tickets.end(ticket, because("no_longer_possible", text=turn.obstacle.reason))
        elif not ticket.ready_at and self._has_passed(self._expires_from(ticket, turn) + timeout_s):
            self._tickets.end(ticket, because("expired", timeout_s=timeout_s, last=_lack_of_image(ticket)))
        elif turn is None or turn.obstacle:
            if ticket.ready_at:
                self._tickets.change(ticket, ready_at=None)
        elif run is None and ticket.terms:  # Its run was lost with the table.
            self._tickets.leave(ticket.workload)
        elif run is None:
            self._starts.append(HubCommand("start", ticket.workload, ticket.options, ticket))
        elif run.state != "running":
            pass  # It is on its way up on CPU, or on its way down.
        elif ticket.terms or ticket.arrives_in(run):
            self._takes.append(ticket)
        else:
            self._hold(ticket)

    def _hold(self, ticket: Ticket) -> None:
        """Holds a GPU for a workspace that must restart to have it, and pauses its ticket if nobody comes."""
        hold_s = self._allocator.policy.queue_hold
        if ticket.ready_at is None:
            self._tickets.change(ticket, because("held", left_s=hold_s), ready_at=time.time())
        elif self._has_passed(ticket.ready_at + hold_s):
            self._tickets.change(ticket, because("paused", hold_s=hold_s), paused=True, ready_at=None)

    def _expires_from(self, ticket: Ticket, turn: Turn | None) -> float:
        """A sweep may take days, so a job's time runs only while its cards or its image cannot be had."""
        workload = ticket.workload
        if not workload.is_job:
            return ticket.joined_at
        if turn and (isinstance(turn.obstacle, Refused) or (_lack_of_image(ticket) and not turn.obstacle)):
            return self._impossible_since.setdefault(workload.id, time.time())
        self._impossible_since.pop(workload.id, None)
        return math.inf

    def _has_passed(self, deadline: float) -> bool:
        """Tells whether a deadline has passed. If it has not, the queue is gone through again then."""
        if sure_time() > deadline:
            return True
        self._due_at = min(self._due_at, deadline)
        return False


def _lack_of_image(ticket: Ticket) -> Reason | None:
    reason = ticket.workload.reason
    return reason if reason and reason.code == "registry_down" else None


def _machine_could_grant(ticket: Ticket, inventory: Inventory) -> bool:
    try:
        pick(ticket.request, Pool(inventory, Policy(gpu_modes=MODES)).idle())
    except (Busy, Refused):
        return False
    return True
