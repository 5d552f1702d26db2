"""First come, first served. Nothing is stored about whose turn it is: the line is worked out from the start each time.

A ticket that fits holds its grant as if it had started. One that is blocked earmarks the cards nearest to being free.
Those can only empty, so nobody starves, and whoever fits elsewhere goes at once.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from .admission import admit
from .errors import Busy, Refused
from .grant import Defaults, Grant, Limits
from .inventory import Inventory
from .picker import pick
from .policy import Policy
from .pool import Held, Pool
from .request import Request


@dataclass(frozen=True)
class Waiter:
    """`instead_of` is what its workspace holds meanwhile, and would give up."""

    user: str
    request: Request
    policy: Policy
    instead_of: Held | None = None


@dataclass(frozen=True)
class Turn:
    """With no `obstacle` it can start now. `kept` is what nobody behind it may take."""

    obstacle: Busy | Refused | None
    kept: Held | None = None
    wants_slice: bool = False

    @property
    def waits_for_others(self) -> bool:
        return isinstance(self.obstacle, Busy) and not self.obstacle.own_limit


def plan(
    waiters: Sequence[Waiter], inventory: Inventory, held: Sequence[Held], defaults: Defaults
) -> list[Turn]:
    turns, taken = [], list(held)
    for waiter in waiters:
        others = [each for each in taken if each is not waiter.instead_of]
        turns.append(_turn(waiter, Pool.of(inventory, waiter.policy, others, waiter.user), defaults))
        taken += filter(None, [turns[-1].kept])
    return turns


def _turn(waiter: Waiter, pool: Pool, defaults: Defaults) -> Turn:
    try:
        picked, limits = admit(waiter.request, pool, defaults)
    except Refused as refusal:
        return Turn(refusal)
    except Busy as busy:
        # Someone who is held up only by their own limit keeps nothing from the others.
        if not (busy.own_limit or pool.inventory.fault):
            try:
                return _earmark(waiter, pool, defaults, busy)
            except Refused as refusal:
                return Turn(refusal)
        return Turn(busy)
    return Turn(None, Held(waiter.user, picked.grant, limits, in_line=True))


def _earmark(waiter: Waiter, pool: Pool, defaults: Defaults, busy: Busy) -> Turn:
    needed, limits = admit(waiter.request, pool.idle(), defaults)
    grant = needed.grant
    with suppress(Busy):  # If the devices are there, it is RAM that it waits for.
        return Turn(busy, Held(waiter.user, pick(waiter.request, pool).grant, limits, in_line=True))
    if grant.mode == "mig":  # A slice goes to one workspace, so the first in line gets the next that is free.
        return Turn(busy, wants_slice=True)
    cards = [card for card in pool.whole_cards(grant.model) if card.healthy and not pool.is_earmarked(card)]
    cards.sort(key=lambda card: (not pool.is_free(card), pool.tenant_count(card), card.index))
    uuids = tuple(card.uuid for card in cards[: len(grant.cards)])
    # These count towards their cap, so that nobody keeps more cards from the others than they may hold.
    owner = waiter.user if grant.mode == "whole" else ""
    return Turn(busy, Held(owner, Grant("whole", cards=uuids), Limits(0, None, ""), in_line=True))
