"""Looks ahead for a waiter who cannot start now: which devices could serve it, and when at the earliest."""

import math
from contextlib import suppress
from typing import NamedTuple

from ..derived import derived
from ..errors import Busy, Refused
from ..limits.memory import LacksRam
from ..limits.policy import Raised
from ..placement.grant import Grant
from ..placement.load import NO_BOUND, most_beside
from ..placement.pool import Pool
from ..requests.picker import pick
from ..requests.request import Request
from .timeline import EVERYONE, Timeline, user_key
from .waiter import Booking, Waiter

# By then all that has an end has ended.
AFTER_ALL_ENDS = 1e15


class Way(NamedTuple):
    """One way to serve a request: a grant `like` this one, on working devices from one of the `groups`."""

    like: Grant
    groups: list[list[str]]


def ways_for(timeline: Timeline, waiter: Waiter) -> list[Way]:
    """Returns a way for each kind of device that could serve a waiter, its first choice first."""
    return _ways(idle_pool(timeline, waiter), waiter.request)


def idle_pool(timeline: Timeline, waiter: Waiter) -> Pool:
    """Returns the working cards with nothing on them, not even seats, as a waiter's owner sees them."""
    return _idle_pool(timeline.emptied, waiter.groups, waiter.raised)


@derived
def _idle_pool(emptied: Timeline, groups: tuple[str, ...], raised: Raised) -> Pool:
    return Pool(emptied.inventory, emptied.calendar.policy.for_groups(groups, raised))


def kind_of(timeline: Timeline, waiter: Waiter) -> object:
    """Returns the kind of device that a waiter would take first: a model of card, or a profile of slice."""
    like = _first_choice(idle_pool(timeline, waiter), waiter.request)
    return like and (like.model, like.mig_profile)


@derived
def _first_choice(idle: Pool, request: Request) -> Grant | None:
    with suppress(Busy, Refused):
        return pick(request, idle).grant if request.wants_gpu else None
    return None


@derived
def _ways(idle: Pool, request: Request) -> list[Way]:
    """Asks the picker, takes away all devices of the kind that it chose, and asks again."""
    if not (like := _first_choice(idle, request)):
        return []
    groups, rest = _kind_and_rest(idle, like.mode, like.model, like.mig_profile)
    return [Way(like, groups), *_ways(rest, request)]


@derived
def _kind_and_rest(
    idle: Pool, mode: str, model: str | None, profile: str | None
) -> tuple[list[list[str]], Pool]:
    if mode == "mig":
        alike = [(card, piece) for card, piece in idle.slices(model) if piece.profile == profile]
        groups = [[piece.uuid for card, piece in alike if card.healthy]]
    else:
        cards = idle.whole_groups(model) if mode == "whole" else [idle.shareable_cards(model)]
        groups = [[card.uuid for card in group if card.healthy] for group in cards]
    return groups, idle.without([uuid for group in groups for uuid in group])


def earliest(timeline: Timeline, waiter: Waiter, start: float) -> Booking | None:
    """Returns the first stretch from `start` on in which a waiter fits, or None if the ends allow none."""
    ways, tries = ways_for(timeline, waiter), 0
    while True:
        if waiter.request.wants_gpu:
            start = min((_first_room(timeline, waiter, way, start) for way in ways), default=math.inf)
        if start == math.inf or (tries == 1 and not fits_at(timeline, waiter, AFTER_ALL_ENDS)):
            return None
        try:
            found = timeline.admit(waiter, start)
            return Booking(waiter, found.grant, found.limits, start, start + waiter.runs_for_s)
        except Busy as busy:
            start, tries = _next_try(timeline, waiter, busy, start), tries + 1
        except Refused:
            return None


def fits_at(timeline: Timeline, waiter: Waiter, start: float) -> bool:
    """Tells whether a waiter could start at this time."""
    with suppress(Busy, Refused):
        return bool(timeline.admit(waiter, start))
    return False


def _first_room(timeline: Timeline, waiter: Waiter, way: Way, start: float) -> float:
    """Returns the first time at which enough devices may have room. It costs far less than to try each end."""
    count, by_uuid, calendar = len(way.like.devices), timeline.inventory.by_uuid, timeline.calendar
    clear_for_s, card_percent = timeline.clear_for_s(waiter), calendar.policy.card_percent

    def first_on(uuid: str, start: float) -> float:
        card, device = by_uuid[uuid]
        if device.computes_outside and way.like.mode != "shared":
            return math.inf
        most = most_beside(way.like, card, card_percent)
        if not waiter.is_job:
            start = timeline.steps(uuid).first_gap(most, start, waiter.runs_for_s)
        return timeline.with_seats(uuid).first_gap(most, start, clear_for_s)

    def first_in(group: list[str]) -> float:
        at, times = start, [first_on(uuid, start) for uuid in group]
        while at < (at := sorted(times)[count - 1]) < math.inf:
            times = [
                first_on(uuid, at) if time <= at else time for uuid, time in zip(group, times, strict=True)
            ]
        return at

    return min((first_in(group) for group in way.groups if len(group) >= count), default=math.inf)


def _next_try(timeline: Timeline, waiter: Waiter, busy: Busy, start: float) -> float:
    """Returns the next time at which what the waiter lacked could be there."""
    if busy.why.code == "own_budget":
        return waiter.budget_back_at
    if busy.own_limit:
        return timeline.steps(user_key(waiter.user)).next_change(start)
    everyones = timeline.steps(EVERYONE)
    if isinstance(busy, LacksRam):
        most = NO_BOUND._replace(jobs_memory_mb=busy.most_for_others_mb)
        return everyones.first_gap(most, everyones.next_change(start), waiter.runs_for_s)
    return min(everyones.next_change(start), timeline.calendar.next_end(start))
