"""The scheduling pass: who starts now, who is protected, and why the rest wait.

It is a pure function. The dispatcher, a direct Start, a resize and the form all ask it, so they agree. It promises
that nobody delays a reservation or a protected ticket, and that all else which fits starts. What is left is lent
to preemptible jobs, which give way to everyone.

A `Standing` is a ticket's place, and its `Waiter` what it asks for. A `Timeline` never changes: `keeping` returns one
with a further booking, and `emptied` one with no grants. So `@derived` can keep each answer on its timeline.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from ..derived import derived
from ..errors import Busy, Refused
from ..limits.admission import Admission, admit
from ..limits.memory import LacksRam
from ..placement.grant import NO_LIMITS, Grant
from ..placement.load import NOTHING, Load
from ..reservations.calendar import LOOK_AHEAD_S, Departure
from ..reservations.members import seat_now, seats_to_come
from ..wording.reasons import because
from .borrowing import Borrowed, lend, may_own, who_gives_way
from .fairness import Use
from .order import Standing, in_order
from .search import AFTER_ALL_ENDS, earliest, fits_at, idle_pool, kind_of, ways_for
from .timeline import Timeline, user_key
from .turn import Turn, from_now
from .waiter import Booking, Waiter


class Schedule(NamedTuple):
    """Each ticket in order with its turn, and the timeline with all that is kept for them.

    `owned` are the runs that need no longer borrow. `spare` is what each ticket that may borrow had to choose from.
    """

    turns: list[tuple[Standing, Turn]]
    left: Timeline
    owned: list[str]
    spare: Mapping[int, Timeline]


def schedule(timeline: Timeline, tickets: Iterable[Standing], *, up_to: int | None = None) -> Schedule:
    """Goes through the queue once. With `up_to`, it ends before the ticket with that id.

    Those behind a ticket change nothing for it. So a direct Start is a pass up to the ticket that it would be given,
    and then `start_now` on what is left.
    """
    # 1. The snapshot is `timeline`: the cards, the grants with their ends, the reservations and the time.
    first, loans = timeline, {each.id: each for each in timeline.borrowed}
    turns: list[tuple[Standing, Turn]] = []
    owned: list[str] = []
    short: list[Standing] = []
    protected_kinds: set[object] = set()
    at_their_limit: set[str] = set()

    # 2. Order the tickets. A job that borrows stands among them, and may keep what its owner could now be given.
    for ticket in in_order(tickets):
        if ticket.id == up_to:
            return Schedule(turns, timeline, owned, {})
        waiter = ticket.waiter
        if ticket.loan:
            loan = loans[ticket.loan]
            rest = Booking(waiter, loan.grant, loan.limits, timeline.now, loan.ends_at)
            if may_own(timeline, waiter, loan) and not _keeps_a_card_shared(
                timeline, ticket.use, rest, short
            ):
                timeline = timeline.owning(loan)
                owned.append(loan.id)
            continue

        # 3. Start it if it fits now, for as long as it may run, beside the seats and what is kept for those ahead.
        #    If only borrowers are in its way, the room is kept for it while they leave.
        turn, kind = _try_to_start(timeline, waiter)
        if turn.kept and _keeps_a_card_shared(timeline, ticket.use, turn.kept, short):
            turn = Turn(Busy(because("card_must_empty"), own_limit=True))
        elif _lacks_room(turn):
            short.append(ticket)

        # 4. For each kind of device, protect the first that waits only for other people's grants. One for which a
        #    card has stood free stays protected, and is near the front of the order.
        if _lacks_room(turn) and (ticket.protected_at or kind not in protected_kinds):
            turn = _protect(timeline, waiter, bool(ticket.protected_at))
            protected_kinds |= {kind} if turn.kept else set()

        # 5. The rest have the reason from step 3, and keep no card. The first that waits for its owner's limit is
        #    safe only from that owner's later tickets.
        if turn.kept:
            timeline = timeline.keeping_once(turn.kept)
        elif (
            isinstance(turn.obstacle, Busy) and turn.obstacle.own_limit and waiter.user not in at_their_limit
        ):
            at_their_limit.add(waiter.user)
            timeline = _keeping_own_limit(timeline, waiter)
        turns.append((ticket, turn))

    # 6. Lend what nobody starts on to the preemptible jobs that still wait.
    lent, spare = lend(first, turns)
    return Schedule(
        [(it, lent.get(it.id, turn)) for it, turn in turns] if lent else turns, timeline, owned, spare
    )


def _lacks_room(turn: Turn) -> bool:
    obstacle = turn.obstacle
    return isinstance(obstacle, Busy) and not (obstacle.own_limit or isinstance(obstacle, Borrowed))


# Step 3


def start_now(timeline: Timeline, waiter: Waiter) -> Admission:
    """Returns what a waiter gets now. Raises Refused if it can never be granted, and Busy if it cannot be now."""
    if seat := seat_now(timeline, waiter):
        return seat
    found = _fitting(timeline, waiter)
    if not timeline.borrowed:
        return found
    with suppress(Busy):
        return _fitting(timeline.as_it_is(), waiter)
    # Nobody is stopped for a start that would no longer fit once they have gone.
    if not fits_at(
        timeline.beside([it for it in timeline.borrowed if not it.is_stopping]), waiter, timeline.now
    ):
        waiter = waiter._replace(runs_for_s=waiter.runs_for_s + timeline.calendar.handover_s)
        _fitting(timeline, waiter)
    leaving = who_gives_way(timeline, lambda it: fits_at(it, waiter, it.now))
    raise Borrowed(
        _fitting(timeline.beside([it for it in timeline.borrowed if it not in leaving]), waiter), leaving
    )


def _fitting(timeline: Timeline, waiter: Waiter) -> Admission:
    found = timeline.admit(waiter, timeline.now)
    return _lasting_longest(timeline, waiter, found) if found.grant.cards and not waiter.is_job else found


def _lasting_longest(timeline: Timeline, waiter: Waiter, found: Admission) -> Admission:
    """Gives a workspace the devices that it can keep longest before a reservation needs them."""
    now, calendar = timeline.now, timeline.calendar
    coming = calendar.during(now, now + min(waiter.runs_for_s, LOOK_AHEAD_S))
    later = [each for each in coming if each.start >= now + timeline.clear_for_s(waiter)]

    def staying_through(index: int) -> Admission | None:
        with suppress(Busy):
            return timeline.admit(waiter, now, later[index].start + 1)
        return None

    count = bisect_left(range(len(later)), True, key=lambda index: not staying_through(index))
    found = (count and staying_through(count - 1)) or found
    in_its_way = (each for each in later[count:] if not each.loads.keys().isdisjoint(found.grant.cards))
    return found._replace(
        leaves=next((Departure(it.start - calendar.handover_s, it) for it in in_its_way), None)
    )


@derived
def _try_to_start(timeline: Timeline, waiter: Waiter) -> tuple[Turn, object]:
    """Returns a waiter's turn and, if it must wait, its kind of device."""
    try:
        return Turn(None, from_now(timeline, waiter, start_now(timeline, waiter))), None
    except Borrowed as wait:
        return Turn(wait.with_traceback(None), from_now(timeline, waiter, wait.admission), True), None
    except Busy as busy:
        return Turn(busy.with_traceback(None)), kind_of(timeline, waiter)
    except Refused as refusal:
        # A seat may be more than its member's limits allow.
        for coming in seats_to_come(timeline, {0: waiter}).values():
            return Turn(Busy(because("seat_to_come", title=coming.reservation.title), own_limit=True)), None
        return Turn(refusal.with_traceback(None)), None


def _keeps_a_card_shared(timeline: Timeline, use: Use, job: Booking, short: list[Standing]) -> bool:
    """Tells whether a job would put off the emptying of a card, which one of `short` with far less wants whole.

    Shares end one at a time. So whoever went on filling the gaps would keep the card for good, whatever their hours.
    """
    if not (job.waiter.is_job and job.grant.mode == "shared"):
        return False
    (card,) = job.grant.cards
    return timeline.now < timeline.steps(card).first_gap(NOTHING, timeline.now, 1) < job.end and any(
        way.like.mode == "whole" and any(card in group for group in way.groups)
        for other in short
        if use.is_far_beyond(other.use) and waits_only_for_grants(timeline.emptied, other.waiter)
        for way in ways_for(timeline, other.waiter)
    )


# Step 4


@derived
def waits_only_for_grants(emptied: Timeline, waiter: Waiter) -> bool:
    """Tells whether it would start if everyone left. If not, it waits for a drained card, a reservation or RAM."""
    return fits_at(emptied, waiter, emptied.now)


@derived
def _protect(timeline: Timeline, waiter: Waiter, was_protected: bool) -> Turn:
    """Keeps the earliest stretch that the ends allow, or else earmarks."""
    (turn, _), emptied, now = _try_to_start(timeline, waiter), timeline.emptied, timeline.now
    # A class that has come in its way since does not end its protection, if the next week has a gap for it.
    gap = was_protected and earliest(emptied, waiter, now)
    if not ((gap and gap.start < now + LOOK_AHEAD_S) or waits_only_for_grants(emptied, waiter)):
        return turn
    if not (kept := earliest(timeline, waiter, now)) and waits_for_own_workspace(timeline, waiter):
        return turn
    kept = kept or earmark(timeline, waiter)
    return Turn(turn.obstacle, kept, any(_is_idle(timeline, uuid) for uuid in kept.grant.cards))


def earmark(timeline: Timeline, waiter: Waiter) -> Booking:
    """Keeps the cards nearest to being free from everyone behind. Those can only empty, so the waiter never starves."""
    now, by_uuid = timeline.now, timeline.inventory.by_uuid
    with suppress(Busy):  # If its devices are there, it waits for RAM that has no end, and keeps both.
        pool = timeline.pool(waiter, now).as_seen_by(NOTHING)
        grant, limits, *_ = admit(waiter.request, pool, waiter.defaults or timeline.defaults)
        return Booking(waiter, grant, limits, now, math.inf)

    def distance(uuid: str) -> tuple[bool, float, int]:
        steps = timeline.steps(uuid)
        load, free_at = steps.peak(now, math.inf), steps.first_gap(NOTHING, now, math.inf)
        return by_uuid[uuid][1].computes_outside, free_at, load.whole + load.shares

    # A slice needs no earmark: it goes to one workload, so the first ticket gets the next that is free.
    ways = [way for way in ways_for(timeline, waiter) if way.like.mode != "mig"]
    count = waiter.request.gpu_count or 1
    choices = (
        sorted(group, key=distance)[:count] for way in ways for group in way.groups if len(group) >= count
    )
    cards = min(choices, key=lambda it: sorted(map(distance, it), reverse=True), default=[])
    # Whole cards count against its owner's limit, so nobody keeps more than they may hold. A share's is nobody's.
    owner = waiter if {way.like.mode for way in ways} == {"whole"} else waiter._replace(user="")
    return Booking(owner, Grant("whole", cards=tuple(cards)), NO_LIMITS, now, math.inf)


def to_stay_protected(found: Schedule) -> list[int]:
    """Returns the tickets for which a card stands free, with the protected ones ahead of them, in order.

    The dispatcher notes that on them, which keeps them at the front. So it waits while someone ahead is about to start.
    """
    own_turns = (it for it in found.turns if not it[1].borrows)
    protected = [it for it in takewhile(lambda it: it[1].obstacle, own_turns) if it[1].kept]
    count = max((number for number, (_, turn) in enumerate(protected, 1) if turn.stands_free), default=0)
    return [ticket.id for ticket, _ in protected[:count] if not ticket.protected_at]


def _is_idle(timeline: Timeline, uuid: str) -> bool:
    is_used = timeline.inventory.by_uuid[uuid][1].computes_outside
    return not is_used and timeline.with_seats(uuid).at(timeline.now) == NOTHING


# Step 5


@derived
def _keeping_own_limit(timeline: Timeline, waiter: Waiter) -> Timeline:
    """Counts a waiter against its owner's limits from when those allow it, so their smaller jobs cannot starve it."""
    mine, start = timeline.steps(user_key(waiter.user)), timeline.now
    while not waits_for_own_workspace(timeline, waiter) and (start := mine.next_change(start)) < math.inf:
        if found := _within_limits(timeline, waiter, mine.peak(start, math.inf)):
            return timeline.counting(
                Booking(waiter, found.grant, found.limits, start, start + waiter.runs_for_s)
            )
    return timeline


@derived
def waits_for_own_workspace(timeline: Timeline, waiter: Waiter) -> bool:
    """Tells whether its owner's workspaces alone leave it no room, within their limits or on the cards."""
    own = (it for it in timeline.calendar.held if it.user == waiter.user and it.id != waiter.instead_of)
    alone, beside = waiter._replace(instead_of=None), timeline.emptied
    for held in (it for it in own if not it.is_job):
        owner, grant = Waiter(held.user, waiter.request), replace(held.grant, seat=None)
        beside = beside.keeping(Booking(owner, grant, held.limits, -math.inf, math.inf))
    return not fits_at(beside, alone, AFTER_ALL_ENDS) and fits_at(timeline.emptied, alone, AFTER_ALL_ENDS)


def _within_limits(timeline: Timeline, waiter: Waiter, mine: Load) -> Admission | None:
    with suppress(Busy, Refused):
        pool = idle_pool(timeline, waiter).as_seen_by(mine, is_job=waiter.is_job)
        return admit(waiter.request, pool, waiter.defaults or timeline.defaults)
    return None


# What the reclaimer asks of a pass


def wanted_devices(found: Schedule, but_for: str | None = None) -> set[str]:
    """Returns the devices whose release could bring someone's turn nearer. Only their leases and idleness end.

    `but_for` is a user whose own tickets are left out.
    """
    timeline, wanted = found.left, set[str]()
    for ticket, turn in (each for each in found.turns if each[0].waiter.user != but_for):
        if turn.obstacle and _lacks_room(turn) and not isinstance(turn.obstacle, LacksRam):
            devices = {
                uuid for way in ways_for(timeline, ticket.waiter) for group in way.groups for uuid in group
            }
            if turn.obstacle.why.code == "no_ram":  # The end of anyone's lease would do.
                devices = set(timeline.inventory.by_uuid)
            if not devices <= wanted and (
                turn.kept or waits_only_for_grants(timeline.emptied, ticket.waiter)
            ):
                wanted |= devices
    return wanted
