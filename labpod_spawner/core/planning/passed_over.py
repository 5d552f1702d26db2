"""Finds the tickets that the order alone would starve.

Each ticket counts against its owner's later ones. If those at the front are stuck, as at their owner's limit or for
another kind of device, the next would stay behind everyone who goes on asking.
"""

from collections import defaultdict

from ..errors import Busy
from .scheduler import Schedule, waits_only_for_grants
from .search import ways_for


def passed_over(found: Schedule) -> list[int]:
    """Returns the tickets to move to the front, in order. The dispatcher notes them as protected.

    One is passed over if it is its owner's first for its kinds of device, and someone with a weaker claim is
    about to start on one of those. It stays behind the protected tickets of those whose claim is as good.
    """
    if all(turn.obstacle or turn.borrows for _, turn in found.turns):
        return []
    timeline, protected, moved, seen = found.left, [], [], set()
    starters_claim: dict[object, tuple[float, float]] = defaultdict(lambda: (0, 0))
    for ticket, turn in (each for each in found.turns if not each[1].borrows):
        waiter, obstacle = ticket.waiter, turn.obstacle
        if turn.kept and obstacle:
            protected.append(ticket)
        elif turn.kept and not (ticket.ready_at or ticket.first_at or ticket.protected_at):
            kind = turn.kept.grant.model, turn.kept.grant.mig_profile
            starters_claim[kind] = max(starters_claim[kind], ticket.claim)
        if obstacle and (not isinstance(obstacle, Busy) or obstacle.own_limit):
            continue
        kinds = frozenset((way.like.model, way.like.mig_profile) for way in ways_for(timeline, waiter))
        if (waiter.user, kinds) not in seen and waits_only_for_grants(timeline.emptied, waiter):
            seen.add((waiter.user, kinds))
            if obstacle and any(starters_claim[each] > ticket.claim for each in kinds):
                moved += [*(it for it in protected if it.claim <= ticket.claim), ticket]
    return list(dict.fromkeys(ticket.id for ticket in moved if not ticket.protected_at))
