"""The devices, runs, tickets and reservations at one moment, and the questions that the scheduling pass answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.derived import derived
from ..core.limits.admission import Admission, is_no_larger
from ..core.placement.grant import Defaults
from ..core.placement.inventory import Inventory
from ..core.placement.pool import Pool
from ..core.planning.order import Standing, in_order
from ..core.planning.scheduler import Schedule, Turn, schedule, start_now, wanted_devices
from ..core.planning.timeline import Timeline
from ..core.planning.waiter import Waiter
from ..core.requests.offers import Offers, make_offers
from ..core.requests.request import Request
from ..core.requests.take import Terms
from ..core.reservations.calendar import Calendar, Departure, Occurrence
from ..core.reservations.members import open_seats, seats_to_come
from ..core.reservations.reservation import WEEK_S, Reservation
from ..core.wording.reasons import Reason
from ..store.records import Account, Owner, Run, Ticket, Workload
from .notices import maintenance_notice
from .timing import Timing

MOST_ANNOUNCED = 3
# The id of a workspace that has never been started.
_NEW = 0
_ANY_GPU = Request(size="light")


@dataclass(frozen=True, eq=False)
class AllocationSnapshot:
    """It never changes, so it keeps its `answers`. Any thread may use it. `owners` are by name."""

    timing: Timing
    inventory: Inventory
    live: Sequence[Run]
    tickets: Sequence[Ticket]
    owners: Mapping[str, Owner]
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

    @derived
    def schedule(self) -> Schedule:
        """Returns the pass over the whole queue."""
        return schedule(self.timeline, self._standings(None))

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
        last = Standing(_NEW, Waiter("", _ANY_GPU), math.inf)
        schedule(self.timeline, [*self._standings(None), last], up_to=_NEW)

    @derived
    def _standings(self, also: int | None) -> list[Standing]:
        return self.timing.standings(self.live, self.tickets, self._tickets().get(also) if also else None)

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
        pool = Pool(self.inventory, self.calendar.policy.for_groups(ticket.workload.account.groups))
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
        if request.wants_gpu or waiter.is_job or self.timing.counts_cpu_workspaces:
            return start_now(
                self._left_for(account, workload, self.ticket_for(workload, request, terms)), waiter
            )
        return start_now(self.timeline, waiter)

    def pool_for(self, account: Account, workload: Workload | None) -> Pool:
        """Returns what the queue leaves for a workspace's GPU. Its own grant and ticket count as free."""
        left = self._left_for(account, workload, self.ticket_of(workload))
        return left.pool(self._waiter(account, workload, _ANY_GPU, None), left.now)

    def _waiter(
        self,
        account: Account,
        workload: Workload | None,
        request: Request,
        defaults: Defaults | None,
        terms: Terms | None = None,
    ) -> Waiter:
        run_id = next((each.id for each in self.live if workload and each.workload.id == workload.id), None)
        return self.timing.waiter(account, workload, request, defaults, run_id, terms)

    def _left_for(self, account: Account, workload: Workload | None, ticket: Ticket | None) -> Timeline:
        """Returns the timeline at a ticket's turn, or at that of a new one."""
        return self._left_at(account.name, workload.id if workload else _NEW, ticket is not None)

    @derived
    def _left_at(self, user: str, own_id: int, keeps_place: bool) -> Timeline:
        if keeps_place:
            return schedule(self.timeline, self._standings(own_id), up_to=own_id).left
        others = [each for each in self._standings(None) if each.id != own_id]
        is_served = any(
            it.workload.account.name == user and it.from_queue and not it.started_at for it in self.live
        )
        served_at = math.inf if is_served else (owner := self.owners.get(user)) and owner.served_at
        new = Standing(own_id, Waiter(user, _ANY_GPU), served_at or 0)
        return schedule(self.timeline, [*others, new], up_to=own_id).left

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
        return {ticket.id: turn.kept.start for ticket, turn in turns if turn.kept and turn.kept.grant.devices}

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
