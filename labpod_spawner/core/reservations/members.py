"""Gives a group's members their seats, and says when one that is still to come will be theirs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..derived import derived
from ..limits.admission import Admission, is_no_larger, limits_for
from ..placement.devices import fits
from ..placement.grant import Grant, check_choices
from ..placement.pool import Pool
from ..planning.timeline import Timeline
from ..planning.waiter import Waiter
from .calendar import Occurrence, untaken
from .reservation import Reservation
from .seating import seat_policy


def open_seats(
    timeline: Timeline, user: str, groups: Sequence[str], instead_of: str | None = None
) -> Iterator[tuple[Reservation, Grant]]:
    """Yields a seat with room now in each reservation under way in which this user may have one, and has none."""
    calendar = timeline.calendar
    for each in (it for it in calendar.open_now if it.reservation.group in groups):
        held = [*((it.user, it.grant) for it in calendar.holders if it.id != instead_of), *timeline.seated]
        seated = {name: grant for name, grant in held if grant.seat == each.tag}
        pool = Pool(timeline.inventory, calendar.policy, [grant for _, grant in held])
        free = (seat for seat in untaken(each.reservation.seats, seated.values()) if fits(pool, seat))
        if user not in seated and (seat := next(free, None)):
            yield each.reservation, replace(seat, seat=each.tag)


def seat_now(timeline: Timeline, waiter: Waiter) -> Admission | None:
    """Returns the seat that a member gets now, wherever they are in the queue. It never waits for RAM."""
    groups = () if waiter.is_job else waiter.groups
    for reservation, grant in open_seats(timeline, waiter.user, groups, waiter.instead_of):
        if _asks_for(timeline, waiter, reservation):
            defaults, policy = waiter.defaults or timeline.defaults, timeline.policy_of(waiter)
            check_choices(waiter.request, policy, defaults)
            own = Pool(timeline.inventory, replace(policy, memory_overcommit=None))
            return Admission(
                grant, limits_for(waiter.request, grant, own, defaults), _pool(timeline, reservation.group)
            )
    return None


def seats_to_come(timeline: Timeline, waiters: Mapping[int, Waiter]) -> dict[int, Occurrence]:
    """Returns the occurrence in which each of these waiters is due a seat. They are given in order, by any key."""
    found: dict[int, Occurrence] = {}
    members = defaultdict(list)
    for key, waiter in waiters.items():
        for group in () if waiter.is_job else waiter.groups:
            members[group].append((key, waiter))
    for each in (it for it in timeline.calendar.next_ones if it.reservation.group in members):
        seated = {it.user for it in timeline.calendar.holders if it.grant.seat and it.grant.seat == each.tag}
        most = len(seated) + len(each.free_seats)
        for key, waiter in members.get(each.reservation.group or "", ()):
            is_next = len(seated) < most and key not in found and waiter.user not in seated
            if is_next and _asks_for(timeline, waiter, each.reservation):
                found[key] = each
                seated.add(waiter.user)
    return found


@derived
def _pool(timeline: Timeline, group: str | None) -> Pool:
    return Pool(timeline.inventory, seat_policy(timeline.calendar.policy, group))


def _asks_for(timeline: Timeline, waiter: Waiter, reservation: Reservation) -> bool:
    """Tells whether a request is for the seat, or for no more than it."""
    request, defaults = waiter.request, waiter.defaults or timeline.defaults
    is_the_same = request.wants_gpu and request.gpu_options() == reservation.request.gpu_options()
    return is_the_same or is_no_larger(
        request, reservation.request, _pool(timeline, reservation.group), defaults
    )
