"""When each ticket is expected to start, if all work uses its whole time and nobody else comes.

Estimates decide nothing. Each ticket in turn is given the earliest stretch that is left by those ahead.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..errors import Busy, Refused
from ..limits.memory import LacksRam
from ..placement.grant import Grant
from ..requests.request import Request
from ..reservations.members import seats_to_come
from ..reservations.reservation import DAY_S
from ..wording.reasons import Reason, because
from .fairness import Use
from .order import Standing, in_order
from .scheduler import Schedule, earmark, waits_for_own_workspace
from .search import AFTER_ALL_ENDS, earliest, kind_of
from .timeline import Timeline
from .turn import Turn
from .waiter import Booking, Waiter

HORIZON_S = 90 * DAY_S
# A ticket is not expected before all of this many of its owner's ahead for its kind of device. So searches are short.
MOST_PASSED = 4
NEWCOMER = -1


class Estimate(NamedTuple):
    """When a ticket is expected to start, with what and until when, or else why nobody can say."""

    start: float | None = None
    why_none: Reason | None = None
    grant: Grant | None = None
    end: float = math.inf


@dataclass(frozen=True)
class Estimates:
    """The estimate of each ticket by its id, and of each request if someone new were to ask for it."""

    tickets: Mapping[int, Estimate] = field(default_factory=dict)
    newcomers: Mapping[Request, Estimate] = field(default_factory=dict)


def estimate(
    now: Timeline,
    found: Schedule,
    newcomers: Sequence[Waiter] = (),
    pause: Callable[[], object] = lambda: None,
) -> Estimates:
    """Returns the estimates that follow from a pass over this timeline. It calls `pause` between tickets."""
    timeline, turns = _looking_further(now), {ticket.id: turn for ticket, turn in found.turns}
    tickets = [ticket for ticket, _ in found.turns]
    seats = seats_to_come(now, {each.id: each.waiter for each in tickets})
    recent: dict[object, deque[float]] = defaultdict(lambda: deque([now.now] * MOST_PASSED, MOST_PASSED))
    expected, for_newcomers = {}, {}
    for ticket in _in_turn(tickets, {name for name, turn in turns.items() if turn.kept}):
        pause()
        if ticket.id == NEWCOMER:
            for_newcomers = {it.request: _search(timeline, it, now.now)[0] for it in newcomers}
            continue
        waiter, turn = ticket.waiter, turns[ticket.id]
        kept, earlier = turn.kept, recent[waiter.user, kind_of(now, waiter)]
        if kept and not turn.obstacle:
            mine, kept = _as_estimate(kept), None if turn.borrows else kept
        elif _has_no_turn_of_its_own(waiter, turn):
            mine = Estimate(why_none=because("no_time_borrows" if waiter.may_borrow else "no_time_budget"))
        elif (
            isinstance(turn.obstacle, Busy)
            and turn.obstacle.own_limit
            and waits_for_own_workspace(now, waiter)
        ):
            mine = Estimate(why_none=because("no_time_own"))
        else:
            mine, kept = _search(timeline, waiter, min(earlier))
        if turn.obstacle and (seat := seats.get(ticket.id)) and seat.start <= (mine.start or math.inf):
            mine, kept = Estimate(seat.start), None
        elif turn.obstacle and turn.kept and turn.kept.start <= now.now < (mine.start or 0):
            timeline = timeline.keeping(turn.kept._replace(end=mine.start or 0))  # Its earmark, until then.
        earlier.extend([mine.start] if mine.start else [])
        expected[ticket.id], timeline = mine, timeline.keeping(kept) if kept else timeline
    return Estimates(expected, for_newcomers)


def _has_no_turn_of_its_own(waiter: Waiter, turn: Turn) -> bool:
    code = turn.obstacle and turn.obstacle.why.code
    return code == "only_borrows" or (code == "own_budget" and waiter.budget_back_at == math.inf)


def _looking_further(now: Timeline) -> Timeline:
    """Returns the timeline with more weeks, in which those who were told to leave for a reservation do."""
    calendar, leaving = now.calendar, now.calendar.departures(now.inventory)
    held = [
        replace(each, ends_at=min(each.ends_at, leaving[each.id].occurrence.start))
        if each.id in leaving
        else each
        for each in calendar.held
    ]
    return Timeline(now.inventory, replace(calendar, held=held, horizon_s=HORIZON_S), now.defaults)


def _in_turn(tickets: Sequence[Standing], with_something_kept: set[int]) -> Iterable[Standing]:
    """Adds a newcomer, behind everyone's first ticket, and puts those first for whom the pass keeps something."""
    most = max((it.use for it in tickets), default=Use())
    newcomer = Standing(NEWCOMER, Waiter("", Request()), served_at=math.inf, use=most)
    place = in_order([*tickets, newcomer]).index(newcomer)
    return sorted(
        [*tickets[:place], newcomer, *tickets[place:]], key=lambda it: it.id not in with_something_kept
    )


def _search(timeline: Timeline, waiter: Waiter, not_before: float) -> tuple[Estimate, Booking | None]:
    """Returns a waiter's estimate, and what it takes from those behind."""
    if found := earliest(timeline, waiter, not_before):
        if found.start < timeline.now + HORIZON_S:
            return _as_estimate(found), found
        return Estimate(why_none=because("no_time_far", horizon_s=HORIZON_S)), None
    for judge in (timeline.emptied, timeline):
        try:
            judge.admit(waiter, AFTER_ALL_ENDS)
        except LacksRam:
            return Estimate(why_none=because("no_time_ram")), None
        except (Busy, Refused) as obstacle:
            if judge is not timeline:
                return Estimate(why_none=because("no_time_out_of_service")), None
            if (isinstance(obstacle, Busy) and obstacle.own_limit) or waits_for_own_workspace(judge, waiter):
                return Estimate(why_none=because("no_time_own")), None
    # It will earmark once it is the first, and then nobody knows when those cards are free again.
    return Estimate(why_none=because("no_time_no_end")), earmark(timeline, waiter)


def _as_estimate(booking: Booking) -> Estimate:
    return Estimate(booking.start, None, booking.grant, booking.end)
