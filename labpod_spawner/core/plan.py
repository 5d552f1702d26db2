"""The plan: who starts now, and when each of the rest starts at the latest. All who ask about time read this.

Nothing of it is stored. It is worked out from the front of the queue, and each ticket is given the earliest stretch of
time that is long enough for it and disturbs nobody ahead. So a short job fills the gap before a large one, and never
delays it. A ticket that waits for a holder with no end has no such stretch, and earmarks cards.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from .calendar import Calendar, Departure, Occurrence
from .errors import Busy, Refused
from .estimates import Estimate, Estimates
from .grant import Defaults
from .inventory import Inventory
from .members import Members
from .pool import Pool, UserGrant
from .queue import Turn, Waiter, earmark
from .schedule import MOST_PLANNED, Admission, Schedule, Slot, booking_for
from .timeline import Booking

# Only a stretch with no end reaches this time.
AFTER_ALL_LIMITS = 1e18


class _Step(NamedTuple):
    """One ticket's turn, with what is kept for it from now on, and the search for its stretch if there was one."""

    turn: Turn
    booking: Booking | None
    slot: Slot | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """The plan for these waiters, in this order. The `calendar` has the time, the reservations and what is held.

    Each part is worked out when it is first asked for. Only one thread may use it at a time.
    """

    waiters: Sequence[Waiter]
    inventory: Inventory
    calendar: Calendar
    defaults: Defaults
    _steps: dict[int, _Step] = field(default_factory=dict)

    @cached_property
    def departures(self) -> dict[str, Departure]:
        """Who must leave for a reservation, by the grant's id."""
        return self.calendar.departures(self.inventory)

    @cached_property
    def holdings(self) -> list[Booking]:
        """Each grant until it is gone at the latest. A seat counts against nobody's caps."""
        now, found = self.calendar.now, []
        for held in self.calendar.holders:
            end = held.ends_at
            if seated := self.calendar.seating.get(held.grant.seat or ""):
                end, held = max(end, seated.end + self.calendar.closing_s), replace(held, user="")
            if departure := self.departures.get(held.id):
                end = min(end, departure.occurrence.start)
            found.append(Booking(-math.inf, end if end > now else now + self.calendar.handover_s + 1, held))
        return found

    def _schedule_with(self, bookings: Sequence[Booking]) -> Schedule:
        return Schedule(self.inventory, self.calendar, self.defaults, bookings)

    # Who starts now

    @cached_property
    def _members(self) -> Members:
        return Members(self.inventory, self.calendar, self.defaults)

    @cached_property
    def _seats_to_come(self) -> dict[int, Occurrence]:
        return self._members.seats_to_come(self.waiters)

    @cached_property
    def _walked(self) -> tuple[Schedule, list[Turn]]:
        schedule = self._schedule_with(self.holdings)
        return schedule, list(self._walk(schedule))

    @property
    def turns(self) -> list[Turn]:
        """The turn of each waiter, in order."""
        return self._walked[1]

    def _walk(self, schedule: Schedule) -> Iterator[Turn]:
        seated, planned = list[UserGrant](), 0
        holders = {each.user for each in self.calendar.held}
        # All who hold nothing and ask for the same get the same answer, until something more is kept.
        known: dict[object, Turn] = {}
        # Far back in the queue: for each kind, a length of time from which on the machine has no room, whoever asks.
        no_room: dict[object, tuple[float, Turn]] = {}
        for position, waiter in enumerate(self.waiters, 1):
            with suppress(Refused):
                if self.calendar.under_way and (seat := self._members.seat_for(waiter, seated)):
                    seated.append(UserGrant(waiter.user, seat.grant, seat.limits))
                    yield Turn(None)  # Its devices are kept by the reservation.
                    continue
            if (full := no_room.get(waiter.kind)) and full[0] <= waiter.runs_for_s:
                yield full[1]
                continue
            key = waiter.user in holders and waiter.user, waiter.kind, waiter.runs_for_s, waiter.instead_of
            if (turn := known.get(key)) is None:
                if position not in self._steps:
                    self._steps[position] = self._step(schedule, waiter, position, planned)
                turn, booking, slot = self._steps[position]
                known[key] = turn
                if slot:
                    schedule.take(waiter, slot)
                    planned += slot.booking is not None
                elif isinstance(turn.obstacle, Busy) and not (
                    turn.obstacle.own_limit or booking or self.inventory.fault
                ):
                    no_room[waiter.kind] = waiter.runs_for_s, turn
                if booking:
                    schedule.timeline.add(booking)
            # A seat may be more than its member's caps allow.
            if isinstance(turn.obstacle, Refused) and (coming := self._seats_to_come.get(position)):
                turn = Turn(Busy(f"It waits for a seat in {coming.reservation.title}.", own_limit=True))
            if turn.kept:
                holders.add(turn.kept.user)
                known.clear()
            yield turn

    def _step(self, schedule: Schedule, waiter: Waiter, position: int, planned: int) -> _Step:
        """Works out one ticket's turn. `planned` is how many blocked tickets ahead have a stretch."""
        turn, booking = self._turn(schedule, waiter, position)
        if not isinstance(busy := turn.obstacle, Busy) or self.inventory.fault or planned >= MOST_PLANNED:
            return _Step(turn, booking)
        slot = schedule.find(waiter, position, self.calendar.now)
        if (stretch := slot.booking) is None:
            return _Step(turn, booking, slot)
        if not (planned or busy.own_limit):
            slot = slot._replace(earmark=_against_the_endless(booking, stretch))
        could_use = turn.could_use and turn.could_use.union(stretch.held.grant.devices)
        return _Step(Turn(busy, stretch.held, could_use), None, slot)

    def _turn(self, schedule: Schedule, waiter: Waiter, position: int) -> tuple[Turn, Booking | None]:
        """Returns a ticket's turn if it has no stretch of its own later on, and what is then kept for it."""
        now = self.calendar.now
        try:
            try:
                booking = booking_for(waiter, schedule.admit(waiter, now), now, position)
                return Turn(None, booking.held), booking
            except Busy as busy:
                # Someone who is held up only by their own limit keeps nothing from the others.
                if busy.own_limit or self.inventory.fault:
                    return Turn(busy), None
                turn = earmark(waiter, schedule.pool(waiter, now), waiter.defaults or self.defaults, busy)
                if turn.could_use and self._is_barred_by_reservations(waiter):
                    turn = replace(turn, could_use=frozenset())  # No lease need end for it yet.
                return turn, Booking(now, math.inf, turn.kept, position) if turn.kept else None
        except Refused as refusal:
            return Turn(refusal), None

    def _is_barred_by_reservations(self, waiter: Waiter) -> bool:
        try:
            return bool(self.calendar.reservations) and not self._schedule_with([]).admit(
                waiter, self.calendar.now
            )
        except Busy:
            return True

    def pool(self, waiter: Waiter, hide: range = range(0)) -> Pool:
        """Returns the room for a start now. What is kept for the positions in `hide` is left out."""
        return self._walked[0].pool(waiter, self.calendar.now, hide)

    def admit(self, waiter: Waiter, hide: range = range(0)) -> Admission:
        """Returns what a start gets now. Raises Refused if it can never be granted, and Busy if it cannot be now."""
        return self._members.seat_for(waiter) or self._walked[0].admit(waiter, self.calendar.now, hide)

    def kept(self, until: float) -> list[Booking]:
        """Returns what is kept for tickets from now until then."""
        return [each for each in self._walked[0].timeline.during(self.calendar.now, until) if each.position]

    # When the rest start

    @cached_property
    def _estimates(self) -> Estimates:
        line = list(zip(self.waiters, self.turns, strict=True))
        slots = {position: step.slot for position, step in self._steps.items() if step.slot}
        return Estimates(self._schedule_with([*self.holdings, *self._starting]), line, slots)

    @cached_property
    def _starting(self) -> list[Booking]:
        return [it for it in self.kept(self.calendar.now + 1) if self.turns[it.position - 1].obstacle is None]

    def estimate(self, position: int) -> Estimate:
        """Returns when the ticket at this position starts at the latest. The first position is 1."""
        return _or_sooner(self._estimates.at(position), self._seats_to_come.get(position))

    def estimate_for(self, waiter: Waiter, position: int) -> Estimate:
        """Returns the same for someone who would join the queue at this position."""
        return _or_sooner(self._estimates.for_newcomer(waiter, position), self.seat_to_come(waiter))

    def seat_to_come(self, waiter: Waiter) -> Occurrence | None:
        """Returns the occurrence in which someone who would join the queue is due a seat."""
        others = [each for each in self.waiters if each.user != waiter.user and each.groups]
        return self._members.seats_to_come([*others, waiter]).get(len(others) + 1)

    def learn_from(self, earlier: "Plan") -> None:
        """Saves work after a change to the queue alone: a ticket's stretch depends only on those ahead of it."""
        same = zip(self.waiters, earlier.waiters, strict=False)
        differing = (at for at, (mine, theirs) in enumerate(same) if mine is not theirs and mine != theirs)
        count = next(differing, len(self.waiters))
        self._steps.update({at: step for at, step in earlier._steps.items() if at <= count})
        if "_estimates" in vars(earlier) and earlier._starting == self._starting:
            self._estimates.known = {at: slot for at, slot in earlier._estimates.known.items() if at <= count}


def _or_sooner(estimate: Estimate, seat: Occurrence | None) -> Estimate:
    return Estimate(min(seat.start, estimate.starts_by or math.inf)) if seat else estimate


def _against_the_endless(earmarked: Booking | None, stretch: Booking) -> Booking | None:
    """Keeps the cards nearest to being free from those who need never leave, besides a waiter's own stretch.

    That stretch may be weeks away, as after maintenance, and a workspace mostly stops long before it must.
    """
    if (
        not earmarked
        or earmarked.held.grant.devices
        or set(earmarked.held.grant.cards) <= set(stretch.held.grant.cards)
    ):
        return None
    return earmarked._replace(start=AFTER_ALL_LIMITS, held=replace(earmarked.held, user=""))
