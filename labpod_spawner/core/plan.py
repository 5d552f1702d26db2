"""The plan: who starts now, and when each of the rest starts at the latest. All who ask about time read this.

Nothing of it is stored. It is worked out from the front of the queue, and each ticket is given the earliest stretch of
time that is long enough for it and disturbs nobody ahead. So a short job fills the gap before a large one, and never
delays it. A ticket that waits for a holder with no end has no such stretch, and earmarks cards.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from .admission import limits_for
from .calendar import Calendar, Departure, free_seat
from .errors import Busy, Refused
from .estimates import Estimate, Estimates
from .grant import Defaults, check_choices
from .inventory import Inventory
from .pool import Pool, UserGrant
from .queue import Turn, Waiter, earmark, is_no_larger
from .reservation import gpu_part
from .schedule import MOST_PLANNED, Admission, Schedule, Slot, booking_for
from .seating import seat_policy
from .timeline import Booking

# Only a stretch with no end reaches this time.
AFTER_ALL_LIMITS = 1e18


@dataclass(frozen=True, eq=False)
class Plan:
    """The plan for these waiters, in this order. The `calendar` has the time, the reservations and what is held.

    Each part is worked out when it is first asked for. Only one thread may use it at a time.
    """

    waiters: Sequence[Waiter]
    inventory: Inventory
    calendar: Calendar
    defaults: Defaults

    @cached_property
    def departures(self) -> dict[str, Departure]:
        """Who must leave for a reservation, by the grant's id."""
        return self.calendar.departures(self.inventory)

    @cached_property
    def holdings(self) -> list[Booking]:
        """Each grant until it is gone at the latest. A seat counts against nobody's caps."""
        now, found = self.calendar.now, []
        for held in self.calendar.held:
            end = held.ends_at
            if seated := self.calendar.under_way.get(held.grant.seat or ""):
                end, held = max(end, seated.end + self.calendar.closing_s), replace(held, user="")
            if departure := self.departures.get(held.id):
                end = min(end, departure.occurrence.start)
            found.append(Booking(-math.inf, end if end > now else now + self.calendar.handover_s + 1, held))
        return found

    def _schedule_with(self, bookings: Sequence[Booking]) -> Schedule:
        return Schedule(self.inventory, self.calendar, self.defaults, bookings)

    # Who starts now

    def seat_for(self, waiter: Waiter, ahead: Sequence[UserGrant] = ()) -> Admission | None:
        """Returns the member's seat, if the request is for it or for no more than it."""
        held = [*(each for each in self.calendar.held if each.id != waiter.instead_of), *ahead]
        if waiter.is_job or not waiter.request.wants_gpu:
            return None
        defaults = waiter.defaults or self.defaults
        for occurrence in self.calendar.open_to(waiter.user, waiter.groups, held):
            reservation = occurrence.reservation
            pool = Pool(self.inventory, seat_policy(self.calendar.policy, reservation))
            is_for_it = gpu_part(waiter.request) == gpu_part(reservation.request)
            if not (is_for_it or is_no_larger(waiter.request, reservation.request, pool, defaults)):
                continue
            if grant := free_seat(occurrence, self.inventory, pool.policy, held):
                check_choices(waiter.request, waiter.policy, defaults)
                own = Pool(self.inventory, replace(waiter.policy, memory_overcommit=None))
                return Admission(grant, limits_for(waiter.request, grant, own, defaults), pool)
        return None

    @cached_property
    def _walked(self) -> tuple[Schedule, list[Turn], dict[int, Slot]]:
        schedule, slots = self._schedule_with(self.holdings), dict[int, Slot]()
        return schedule, list(self._walk(schedule, slots)), slots

    @property
    def turns(self) -> list[Turn]:
        """The turn of each waiter, in order."""
        return self._walked[1]

    def _walk(self, schedule: Schedule, slots: dict[int, Slot]) -> Iterator[Turn]:
        now, seated, planned = self.calendar.now, list[UserGrant](), 0
        holders = {each.user for each in self.calendar.held}
        # All who hold nothing and ask for the same get the same answer, until something more is kept.
        known: dict[object, Turn] = {}
        # Far back in the queue: for each kind, a length of time from which on the machine has no room, whoever asks.
        no_room: dict[object, tuple[float, Turn | None]] = {}
        for position, waiter in enumerate(self.waiters, 1):
            with suppress(Refused):
                if self.calendar.under_way and (seat := self.seat_for(waiter, seated)):
                    seated.append(UserGrant(waiter.user, seat.grant, seat.limits))
                    yield Turn(None)  # Its devices are kept by the reservation.
                    continue
            key = waiter.user in holders and waiter.user, waiter.kind, waiter.runs_for_s, waiter.instead_of
            length_s, turn = no_room.get(waiter.kind, (math.inf, None))
            if not (turn and length_s <= waiter.runs_for_s) and (turn := known.get(key)) is None:
                turn, booking = self._turn(schedule, waiter, position)
                if isinstance(busy := turn.obstacle, Busy) and not self.inventory.fault:
                    if planned >= MOST_PLANNED:
                        if not (busy.own_limit or booking):
                            no_room[waiter.kind] = waiter.runs_for_s, turn
                    elif (slot := schedule.find(waiter, position, now)).booking:
                        if not (planned or busy.own_limit):
                            slot = slot._replace(earmark=_against_the_endless(booking, slot.booking))
                        planned += 1
                        schedule.take(waiter, slots.setdefault(position, slot))
                        its_own = () if busy.own_limit else slot.booking.held.grant.devices
                        turn, booking = Turn(busy, slot.booking.held, turn.could_use.union(its_own)), None
                    else:
                        schedule.take(waiter, slots.setdefault(position, slot))
                if booking:
                    schedule.timeline.add(booking)
                known[key] = turn
            assert turn
            if turn.kept:
                holders.add(turn.kept.user)
                known.clear()
            yield turn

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
                return turn, Booking(now, math.inf, turn.kept, position) if turn.kept else None
        except Refused as refusal:
            return Turn(refusal), None

    def pool(self, waiter: Waiter, hide: range = range(0)) -> Pool:
        """Returns the room for a start now. What is kept for the positions in `hide` is left out."""
        return self._walked[0].pool(waiter, self.calendar.now, hide)

    def admit(self, waiter: Waiter, hide: range = range(0)) -> Admission:
        """Returns what a start gets now. Raises Refused if it can never be granted, and Busy if it cannot be now."""
        return self.seat_for(waiter) or self._walked[0].admit(waiter, self.calendar.now, hide)

    def kept(self, until: float) -> list[Booking]:
        """Returns what is kept for tickets from now until then."""
        return [each for each in self._walked[0].timeline.during(self.calendar.now, until) if each.position]

    # When the rest start

    @cached_property
    def _estimates(self) -> Estimates:
        line = list(zip(self.waiters, self.turns, strict=True))
        return Estimates(self._schedule_with([*self.holdings, *self._starting]), line, self._walked[2])

    @cached_property
    def _starting(self) -> list[Booking]:
        return [it for it in self.kept(self.calendar.now + 1) if self.turns[it.position - 1].obstacle is None]

    def estimate(self, position: int) -> Estimate:
        """Returns when the ticket at this position starts at the latest. The first position is 1."""
        return self._estimates.at(position)

    def estimate_for(self, waiter: Waiter, position: int) -> Estimate:
        """Returns the same for someone who would join the queue at this position."""
        return self._estimates.for_newcomer(waiter, position)

    def learn_from(self, earlier: "Plan") -> None:
        """Saves work after a change to the queue alone: a ticket's stretch depends only on those ahead of it."""
        if "_estimates" in vars(earlier) and earlier._starting == self._starting:
            same = zip(self.waiters, earlier.waiters, strict=False)
            count = next(
                (index for index, (mine, theirs) in enumerate(same) if mine != theirs), len(self.waiters)
            )
            self._estimates.known = {at: slot for at, slot in earlier._estimates.known.items() if at <= count}


def _against_the_endless(earmarked: Booking | None, stretch: Booking) -> Booking | None:
    """Keeps the cards nearest to being free from those who need never leave, besides a waiter's own stretch.

    That stretch may be weeks away, as after maintenance, and a workspace mostly stops long before it must.
    """
    if not earmarked or earmarked.held.grant.devices or set(earmarked.held.grant.cards) <= set(stretch.held.grant.cards):
        return None
    return earmarked._replace(start=AFTER_ALL_LIMITS, held=replace(earmarked.held, user=""))
