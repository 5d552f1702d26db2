"""What the reservations mean at one moment: which seats are kept when, which are free, and who must leave for them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from ..limits.policy import Policy
from ..placement.grant import Grant, Limits
from ..placement.inventory import Inventory
from ..placement.load import NOTHING, Load, device_loads, most_beside
from ..placement.steps import NO_STEPS, Steps, steps_of
from .reservation import DAY_S, Period, Reservation

# Besides the grace time: noticing that a stop is due, and removing the container.
STOP_MARGIN_S = 15
# A workspace prefers cards that no reservation needs in this time. It holds every weekly one.
LOOK_AHEAD_S = 8 * DAY_S

_START = attrgetter("start")


@dataclass(frozen=True)
class Held:
    """The grant of a live run, by the run's `id`. It has had this much `since` then.

    It is gone by `ends_at` if someone waits. With `may_stay` it is a lease, which can be renewed or run on.
    """

    id: str
    user: str
    grant: Grant
    limits: Limits
    is_job: bool = False
    since: float = 0
    ends_at: float = math.inf
    may_stay: bool = False
    groups: tuple[str, ...] = ()
    is_stopping: bool = False

    def may_be_there(self, at: float) -> bool:
        """Tells whether it could still hold its devices at this time, if nobody waits."""
        return self.may_stay or self.ends_at > at


class Occurrence(NamedTuple):
    """One period of a reservation, with the seats that nobody has taken, and their `loads` by device."""

    reservation: Reservation
    start: float
    end: float
    free_seats: Sequence[Grant]
    loads: dict[str, Load]

    @property
    def tag(self) -> str:
        """What marks a grant as one of its seats."""
        return self.reservation.seat_tag(Period(self.start, self.end))

    @property
    def has_settled(self) -> bool:
        """Whether its seats have been chosen for the last time."""
        return self.start == self.reservation.settled_for


class Departure(NamedTuple):
    """When a grant gets SIGTERM, and the occurrence that needs its devices."""

    stop_at: float
    occurrence: Occurrence


@dataclass(frozen=True)
class Calendar:
    """The reservations and the grants, with the hub's policy.

    `handover_s` is the longest from a SIGTERM until a device is free. Of a weekly reservation it knows the next
    period, and the others that begin within `horizon_s`.
    """

    now: float = 0
    reservations: Sequence[Reservation] = ()
    policy: Policy = Policy()  # noqa: RUF009 (it is frozen)
    handover_s: float = 0
    held: Sequence[Held] = ()
    horizon_s: float = LOOK_AHEAD_S

    @property
    def closing_s(self) -> float:
        """How long before a period its cards' holders are warned. No workspace starts on them after that."""
        return self.handover_s + self.policy.idle_gpu_warning

    @cached_property
    def holders(self) -> Sequence[Held]:
        """What is held. Once a reservation has settled, a member who has just what a seat is keeps that as theirs."""
        found = list(self.held)
        for reservation in (each for each in self.reservations if each.group and each.settled_for):
            period = reservation.next_period(self.now)
            if not period or period.start != reservation.settled_for:
                continue
            tag = reservation.seat_tag(period)
            seated = [each for each in found if each.grant.seat == tag]
            left, users = untaken(reservation.seats, [it.grant for it in seated]), {it.user for it in seated}
            for index, each in enumerate(found):
                is_member = reservation.group in each.groups and not (each.is_job or each.user in users)
                if is_member and (same := replace(each.grant, seat=None)) in left:
                    left.remove(same)
                    users.add(each.user)
                    found[index] = replace(each, grant=replace(same, seat=tag))
        return found

    @cached_property
    def seated(self) -> dict[str, Occurrence]:
        """The occurrence in which each grant is a seat, by its run's id. It has begun or settled."""
        seating = {it.tag: it for it in self.next_ones if it.start <= self.now or it.has_settled}
        return {it.id: found for it in self.holders if (found := seating.get(it.grant.seat or ""))}

    # When seats are kept

    @cached_property
    def occurrences(self) -> list[Occurrence]:
        """The periods that are not over, the earliest first."""
        found = [
            self._occurrence(reservation, period)
            for reservation in self.reservations
            for period in reservation.coming(self.now, self.now + self.horizon_s)
        ]
        return sorted(found, key=_START)

    def _occurrence(self, reservation: Reservation, period: Period) -> Occurrence:
        if period.start > self.now and period.start != reservation.settled_for:
            return Occurrence(reservation, *period, reservation.seats, reservation.loads)
        tag = reservation.seat_tag(period)
        seats = untaken(reservation.seats, [each.grant for each in self.holders if each.grant.seat == tag])
        return Occurrence(reservation, *period, seats, device_loads(seats))

    @cached_property
    def next_ones(self) -> list[Occurrence]:
        """Each reservation's occurrence that is under way or comes next, the earliest first."""
        return sorted({each.reservation.id: each for each in reversed(self.occurrences)}.values(), key=_START)

    @cached_property
    def seat_steps(self) -> dict[str, Steps]:
        """What the free seats come to over time, by device."""
        return steps_of(
            (uuid, it.start, it.end, load) for it in self.occurrences for uuid, load in it.loads.items()
        )

    def during(self, start: float, end: float) -> list[Occurrence]:
        """Returns the occurrences that overlap this stretch, the earliest first."""
        first = bisect_left(self.occurrences, start - self._longest_s, key=_START)
        near = self.occurrences[first : bisect_left(self.occurrences, end, key=_START)]
        return [each for each in near if each.end > start]

    @cached_property
    def _longest_s(self) -> float:
        return max((each.end - each.start for each in self.occurrences), default=0)

    def next_start(self, since: float) -> float:
        """Returns the first time from this one on at which an occurrence begins, or infinity."""
        index = bisect_left(self.occurrences, since, key=_START)
        return self.occurrences[index].start if index < len(self.occurrences) else math.inf

    def next_end(self, after: float) -> float:
        """Returns the first time after this one at which an occurrence ends, or infinity."""
        return self._ends[min(bisect_right(self._ends, after), len(self._ends) - 1)]

    @cached_property
    def _ends(self) -> list[float]:
        return [*sorted(each.end for each in self.occurrences), math.inf]

    @cached_property
    def open_now(self) -> list[Occurrence]:
        """The occurrences under way, but for any that is about to end while the next needs one of its cards at once."""
        soon = self.during(self.now, self.now + 2 * self.handover_s + 1)
        return [
            each
            for each in soon
            if each.start <= self.now
            and not any(it.start >= each.end and it.loads.keys() & each.reservation.loads for it in soon)
        ]

    # Who must leave

    def departures(self, inventory: Inventory) -> dict[str, Departure]:
        """Returns who must leave for a reservation, by the run's id.

        A grant may stay if it fits beside the seats and all that were on its card before it. So nobody must leave
        because a neighbour came, grew or stays after all.
        Those whom the choice of seats fell on count as the last, and borrowers after them.
        """
        found: dict[str, Departure] = {}
        for occurrence in self.next_ones:
            start, reservation = max(occurrence.start, self.now), occurrence.reservation
            there = [it for it in self.holders if not reservation.loads.keys().isdisjoint(it.grant.cards)]
            seated = {it.id for it in there if it.id in self.seated and self.seated[it.id].end > start}
            before = device_loads(each.grant for each in there if each.id in seated)
            others = [it for it in there if it.id not in seated and it.may_be_there(occurrence.start)]
            for held in sorted(
                others, key=lambda it: (it.grant.borrowed, it.id in reservation.leaving, it.since)
            ):
                if not (reservation.group and self._fits_beside_seats(held.grant, before, start, inventory)):
                    found.setdefault(held.id, Departure(occurrence.start - self.handover_s, occurrence))
                before = device_loads([held.grant], before)
        return found

    def _fits_beside_seats(
        self, grant: Grant, others: dict[str, Load], at: float, inventory: Inventory
    ) -> bool:
        for uuid in inventory.by_uuid.keys() & grant.devices:
            load = self.seat_steps.get(uuid, NO_STEPS).at(at).plus(others.get(uuid, NOTHING))
            if not load.is_within(most_beside(grant, inventory.by_uuid[uuid][0], self.policy.card_percent)):
                return False
        return True


def untaken(seats: Sequence[Grant], taken: Iterable[Grant]) -> list[Grant]:
    """Returns the seats that are left. A cluster may have put a member on other devices than their seat's."""
    left, moved = list(seats), 0
    for grant in taken:
        if (same := next((each for each in left if each.devices == grant.devices), None)) is None:
            moved += 1
        else:
            left.remove(same)
    return left[moved:]
