"""The devices, runs, tickets and reservations at one moment, and the questions that the scheduling pass answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.derived import LastAnswer, derived
from ..core.errors import Busy
from ..core.limits.admission import Admission, is_no_larger
from ..core.placement.grant import Defaults
from ..core.placement.inventory import Inventory
from ..core.placement.pool import Pool
from ..core.planning.borrowing import borrow, could_borrow
from ..core.planning.fairness import Use
from ..core.planning.order import Standing, in_order
from ..core.planning.scheduler import Schedule, schedule, start_now, wanted_devices
from ..core.planning.timeline import Timeline
from ..core.planning.turn import Turn
from ..core.planning.waiter import Waiter
from ..core.requests.offers import Offers, make_offers
from ..core.requests.request import Request
from ..core.requests.take import Terms
from ..core.reservations.calendar import Calendar, Departure, Occurrence
from ..core.reservations.members import open_seats, seats_to_come
from ..core.reservations.reservation import WEEK_S, Reservation
from ..core.status.standing import Rivals
from ..core.wording.reasons import Reason, because
from ..store.records import Account, Run, Ticket, Workload
from .fair_share import FairShare
from .notices import maintenance_notice
from .timing import Timing

MOST_ANNOUNCED = 3
# The id of a workspace that has never been started.
_NEW = 0
_ANY_GPU = Request(size="light")


@dataclass(frozen=True, eq=False)
class AllocationSnapshot:
    """It never changes, so it keeps its `answers`. Any thread may use it."""

    timing: Timing
    inventory: Inventory
    live: Sequence[Run]
    tickets: Sequence[Ticket]
    fair: FairShare
    timeline: Timeline
    answers: dict[object, Any] = field(default_factory=dict)

    @property
    def calendar(self) -> Calendar:
        """The reservations, with the grants."""
        return self.timeline.calendar

    def as_it_is(self) -> Pool:
        """Returns the cards with what is granted on them, whoever waits."""
        return Pool(self.inventory, self.calendar.policy, [run.grant for run in self.live])

    # The queue

    def schedule(self) -> Schedule:
        """Returns the pass over the whole queue. It is long, so threads that ask together share one."""
        return self._whole_pass().of((), lambda: self._pass(self._standings(None)))

    @derived
    def _whole_pass(self) -> LastAnswer[Schedule]:
        return LastAnswer()

    def _pass(self, tickets: Sequence[Standing], up_to: int | None = None) -> Schedule:
        return schedule(self.timeline, [*self._borrowers(), *tickets], up_to=up_to)

    @derived
    def _borrowers(self) -> list[Standing]:
        return self.timing.borrowers(self.fair)

    @derived
    def places(self) -> dict[int, tuple[int, Turn]]:
        """Returns the position and the turn of each ticket that waits, by its workload's id. The first is 1."""
        return {ticket.id: (number, turn) for number, (ticket, turn) in enumerate(self.schedule().turns, 1)}

    @derived
    def positions(self) -> dict[int, int]:
        """Returns the positions alone, which need no pass."""
        return {ticket.id: number for number, ticket in enumerate(in_order(self._standings(None)), 1)}

    @derived
    def judge_the_front(self) -> None:
        """Goes through the queue as far as anyone's next workspace would stand, so that the answers are kept."""
        most = max(self.fair.everyones().values(), key=lambda it: it.recent_s, default=Use())
        self._pass([*self._standings(None), Standing(_NEW, Waiter("", _ANY_GPU), math.inf, use=most)], _NEW)

    def on_borrowing(self, position: int) -> Reason | None:
        """Says what borrowing could do for the job at this position, if its owner's caps or budget hold it up."""
        ticket, turn = self.schedule().turns[position - 1]
        waiter, obstacle = ticket.waiter, turn.obstacle
        if not (
            isinstance(obstacle, Busy) and obstacle.own_limit and waiter.is_job and waiter.request.wants_gpu
        ):
            return None
        if waiter.may_borrow:
            return None if obstacle.why.code == "only_borrows" else because("nothing_to_borrow")
        return because("could_borrow") if could_borrow(self.schedule().left.as_it_is(), waiter) else None

    @derived
    def standing(self, account: Account) -> Reason | None:
        """Compares a user's GPU time with that of the others who wait, if any do."""
        line = self._rivals().compared(account.name, self.fair.use(account))
        return line if line.figures.get("others") else None

    @derived
    def _rivals(self) -> Rivals:
        return self.fair.rivals(self.tickets)

    @derived
    def _standings(self, also: int | None) -> list[Standing]:
        return self.timing.standings(self.fair, self.tickets, self._tickets().get(also) if also else None)

    @derived
    def _tickets(self) -> dict[int, Ticket]:
        return {ticket.workload.id: ticket for ticket in self.tickets}

    def ticket_of(self, workload: Workload | None) -> Ticket | None:
        """Returns a workload's ticket, or None."""
        return self._tickets().get(workload.id) if workload else None

    def ticket_for(
        self, workload: Workload | None, request: Request, terms: Terms | None = None
    ) -> Ticket | None:
        """Returns the workload's ticket if this request may take its place: it is the same, or a smaller GPU.

        A take may not have the place of one with a shorter time, which others have been planned around.
        """
        ticket = self.ticket_of(workload)
        if ticket is None or _length_s(terms) > _length_s(ticket.terms):
            return None
        if request == ticket.request:
            return ticket
        account = ticket.workload.account
        pool = Pool(
            self.inventory, self.calendar.policy.for_groups(account.groups, self.fair.raised(account.name))
        )
        defaults = ticket.defaults or self.timeline.defaults
        return ticket if is_no_larger(request, ticket.request, pool, defaults) else None

    def kept_cards(self) -> dict[str, str]:
        """Returns the cards that no workspace could have whole, each as "kept" for the queue or "reserved"."""
        pool = self.schedule().left.pool(Waiter("", _ANY_GPU), self.timeline.now)
        return {uuid: "reserved" if reservation else "kept" for uuid, reservation in pool.kept_for.items()}

    # One start

    def admit(
        self,
        account: Account,
        workload: Workload | None,
        request: Request,
        defaults: Defaults,
        terms: Terms | None = None,
    ) -> Admission:
        """Returns what a start or a take gets now, which is what joining the queue would. Raises Refused or Busy."""
        waiter = self._waiter(account, workload, request, defaults, terms)
        if not (request.wants_gpu or waiter.is_job or self.timing.counts_cpu_workspaces):
            return start_now(self.timeline, waiter)
        ticket = self.ticket_for(workload, request, terms)
        if waiter.may_borrow and ticket and (spare := self._spare_for(ticket.workload.id)):
            return borrow(spare, waiter)
        return start_now(self._left_for(account, workload, ticket), waiter)

    def _spare_for(self, own_id: int) -> Timeline | None:
        """Returns what a job may borrow from, unless it has a turn of its own."""
        found = self.schedule() if own_id in self.places() else self._pass(self._standings(own_id))
        return found.spare.get(own_id)

    def room_for(self, account: Account, workload: Workload | None) -> tuple[Timeline, Waiter]:
        """Returns what the queue leaves for a workspace's GPU, and the waiter as which it may draw on that."""
        left = self._left_for(account, workload, self.ticket_of(workload))
        return left, self._waiter(account, workload, _ANY_GPU, None)

    def pool_for(self, account: Account, workload: Workload | None) -> Pool:
        """Returns that room as it is now. Its own grant and ticket count as free, and so does what is borrowed."""
        left, waiter = self.room_for(account, workload)
        return left.pool(waiter, left.now)

    def _waiter(
        self,
        account: Account,
        workload: Workload | None,
        request: Request,
        defaults: Defaults | None,
        terms: Terms | None = None,
    ) -> Waiter:
        run_id = next((each.id for each in self.live if workload and each.workload.id == workload.id), None)
        own = self.fair.raised(account.name), self.fair.use(account).budget_back_at
        return self.timing.waiter(account, workload, request, defaults, run_id, terms, *own)

    def _left_for(self, account: Account, workload: Workload | None, ticket: Ticket | None) -> Timeline:
        """Returns the timeline at a ticket's turn, or at that of a new one."""
        return self._left_at(account, workload.id if workload else _NEW, ticket is not None)

    @derived
    def _left_at(self, account: Account, own_id: int, keeps_place: bool) -> Timeline:
        if keeps_place:
            return self._pass(self._standings(own_id), own_id).left
        user = account.name
        others = [each for each in self._standings(None) if each.id != own_id]
        is_served = any(
            it.workload.account.name == user and it.from_queue and not it.started_at for it in self.live
        )
        served_at = math.inf if is_served else (owner := self.fair.owners.get(user)) and owner.served_at
        new = Standing(own_id, Waiter(user, _ANY_GPU), served_at or 0, use=self.fair.use(account))
        return self._pass([*others, new], own_id).left

    def offers(
        self, account: Account, workload: Workload | None, defaults: Defaults, model: str | None
    ) -> Offers:
        """Returns what the form offers. Each badge is the answer that a start would get."""
        key = "offers", account, workload and workload.id, defaults, model
        if key not in self.answers:
            pool = self.pool_for(account, workload)
            self.answers[key] = make_offers(
                pool, defaults, model, lambda it: self.admit(account, workload, it, defaults)
            )
        offers: Offers = self.answers[key]
        return offers

    # Reservations

    def departures(self) -> dict[str, Departure]:
        """Returns who must leave for a reservation, by the run's id."""
        return _departures(self.timeline)

    def seat_of(self, run: Run) -> Occurrence | None:
        """Returns the occurrence in which a run's grant is a seat, while that lasts."""
        return self.calendar.seated.get(run.id)

    def open_seat(self, account: Account) -> Reservation | None:
        """Returns a reservation under way in which this member can take a seat now."""
        return next((it for it, _ in open_seats(self.timeline, account.name, account.groups)), None)

    def has_seat_coming(self, account: Account, request: Request, defaults: Defaults) -> bool:
        """Tells whether a workspace's ticket for this request would be due a seat."""
        others = {it.id: it.waiter for it in self._standings(None) if it.waiter.user != account.name}
        return _NEW in seats_to_come(
            self.timeline, others | {_NEW: self._waiter(account, None, request, defaults)}
        )

    def protected_starts(self, reservations: Sequence[Reservation]) -> dict[int, float]:
        """Returns when each ticket for which something is kept would start, with these reservations."""
        timeline = Timeline(
            self.inventory, replace(self.calendar, reservations=reservations), self.timeline.defaults
        )
        turns = schedule(timeline, self._standings(None)).turns
        return {
            ticket.id: turn.kept.start
            for ticket, turn in turns
            if turn.kept and turn.kept.grant.devices and not turn.borrows
        }

    def maintenance(self) -> tuple[Reason, ...]:
        """Returns the notices of the maintenance in the coming week."""
        calendar = self.calendar
        soon = [
            it for it in calendar.next_ones if not it.reservation.group and it.start < calendar.now + WEEK_S
        ]
        return tuple(maintenance_notice(each, len(self.inventory.cards)) for each in soon[:MOST_ANNOUNCED])

    # One run

    def ends_at(self, run: Run) -> float | None:
        """Returns when a run's time limit, its lease or a reservation can stop it at the earliest."""
        own = self.timing.stops_at(run, self.calendar.now)
        if own and (seated := self.seat_of(run)):
            own = max(own, seated.end)
        departure = self.departures().get(run.id)
        return min(filter(None, [own, departure and departure.stop_at]), default=None)

    def is_wanted(self, run: Run, *, by_others: bool = False) -> bool:
        """Tells whether anyone in the queue could use one of this run's devices, or anyone but its owner."""
        return not self._wanted(run.workload.account.name if by_others else None).isdisjoint(
            run.grant.devices
        )

    @derived
    def _wanted(self, but_for: str | None) -> set[str]:
        return wanted_devices(self.schedule(), but_for)


def _length_s(terms: Terms | None) -> float:
    return (terms and terms.time_limit_s) or math.inf


@derived
def _departures(timeline: Timeline) -> dict[str, Departure]:
    return timeline.calendar.departures(timeline.inventory)
