"""Works out whose turn it is in the queue, given the order of the tickets.

Nothing is stored about turns: they are worked out from the start of the queue each time. A ticket that fits holds its
grant as if it had started. One that is blocked earmarks the cards nearest to being free. Those can only empty, so
nobody starves, and whoever fits elsewhere goes at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .admission import admit
from .errors import Busy, Refused
from .grant import Defaults, Grant, Limits
from .inventory import Card, Inventory
from .job import MOST_CPU_JOBS
from .picker import pick
from .policy import Policy
from .pool import Pool, UserGrant, by_model, computes_outside
from .request import Request


@dataclass(frozen=True)
class Waiter:
    """One ticket's request, with its owner's policy.

    `instead_of` is what its workspace holds meanwhile, and would give up. `defaults` are its own, if it has any.
    """

    user: str
    request: Request
    policy: Policy
    instead_of: UserGrant | None = None
    defaults: Defaults | None = None
    is_job: bool = False


@dataclass(frozen=True)
class Turn:
    """The queue's answer for one ticket.

    With no `obstacle` it can start now. `kept` is what nobody behind it may take. `could_use` has the devices whose
    release might help it.
    """

    obstacle: Busy | Refused | None
    kept: UserGrant | None = None
    could_use: frozenset[str] = frozenset()


def plan(
    waiters: Iterable[Waiter], inventory: Inventory, held: Sequence[UserGrant], defaults: Defaults
) -> Iterator[Turn]:
    """Yields the turn of each waiter, in order. What is kept for one is not offered to those behind it."""
    taken = list(held)
    holders = {each.user for each in taken}
    # All who hold nothing and ask for the same get the same answer, until something more is kept.
    known: dict[object, Turn] = {}
    for waiter in list(waiters):  # The list keeps alive all that a key names by its id.
        who = waiter.user if waiter.user in holders else None
        key = who, waiter.request, id(waiter.policy), waiter.defaults, id(waiter.instead_of), waiter.is_job
        if (turn := known.get(key)) is None:
            others = [each for each in taken if each is not waiter.instead_of]
            pool = Pool.of(inventory, waiter.policy, others, waiter.user)
            try:
                turn = _too_many_cpu_jobs(waiter, taken) or _turn(waiter, pool, waiter.defaults or defaults)
            except Refused as refusal:
                turn = Turn(refusal)
            known[key] = turn
        if turn.kept:
            taken.append(turn.kept)
            holders.add(turn.kept.user)
            known.clear()
        yield turn


def is_no_larger(request: Request, than: Request, pool: Pool, defaults: Defaults) -> bool:
    """Tells whether a request would get no more of anything than another, so that it may take that one's place."""

    def amounts(each: Request) -> tuple[float, ...]:
        picked, limits = admit(each, pool.idle(), defaults)
        grant = picked.grant
        # A slice has as much of its card's compute as of its memory.
        compute = grant.compute_percent or 100 * grant.machine_part * pool.inventory.card_count
        return (
            grant.machine_part,
            grant.vram_limit_mb or 0,
            compute,
            limits.memory_mb,
            limits.cpus or math.inf,
        )

    try:
        mine, theirs = amounts(request), amounts(than)
    except (Busy, Refused):
        return False
    return all(first <= second for first, second in zip(mine, theirs, strict=True))


def _too_many_cpu_jobs(waiter: Waiter, taken: Sequence[UserGrant]) -> Turn | None:
    if not waiter.is_job or waiter.request.wants_gpu:
        return None
    if sum(it.is_job and it.user == waiter.user and not it.grant.cards for it in taken) < MOST_CPU_JOBS:
        return None
    return Turn(Busy(f"Your jobs with no GPU run {MOST_CPU_JOBS} at a time.", own_limit=True))


def _turn(waiter: Waiter, pool: Pool, defaults: Defaults) -> Turn:
    """Returns one ticket's turn, or raises Refused if it can never start."""
    try:
        picked, limits = admit(waiter.request, pool, defaults)
    except Busy as busy:
        # Someone who is held up only by their own limit keeps nothing from the others.
        if busy.own_limit or pool.inventory.fault:
            return Turn(busy)
        return _earmark(waiter, pool, defaults, busy)
    return Turn(None, UserGrant(waiter.user, picked.grant, limits, for_ticket=True, is_job=waiter.is_job))


def _earmark(waiter: Waiter, pool: Pool, defaults: Defaults, busy: Busy) -> Turn:
    """Returns the turn of a ticket that cannot start yet, with what is set aside for it."""
    request = waiter.request
    needed, limits = admit(request, pool.idle(), defaults)
    grant, model = needed.grant, pool.find_model(request.gpu_model)
    with suppress(Busy):  # If the devices are there, it is RAM that it waits for, and anyone's would do.
        everything = frozenset(device.uuid for _, device in pool.inventory.devices())
        return Turn(
            busy, UserGrant(waiter.user, pick(request, pool).grant, limits, for_ticket=True), everything
        )
    any_card = frozenset(card.uuid for card in pool.whole_cards(model) if card.healthy)
    if grant.mode == "mig":  # A slice goes to one workspace, so the first ticket gets the next free one.
        light = request.size == "light"
        slices = {
            piece.uuid for _, piece in pool.slices(model) if light or piece.profile == grant.mig_profile
        }
        cards = any_card if light and "shared" in pool.policy.gpu_modes else frozenset()
        return Turn(busy, could_use=cards | slices)
    suitable = pool.shareable_cards(grant.model) if grant.mode == "shared" else pool.whole_cards(grant.model)
    count = len(grant.cards)
    groups = [group for group in by_model([card for card in suitable if card.healthy]) if len(group) >= count]
    if not groups:  # It waits for a card to be put back, and the others should not idle meanwhile.
        return Turn(busy)

    def distance(card: Card) -> tuple[bool, int, int]:
        return computes_outside(card), pool.grant_count(card), card.index

    def cost(cards: list[Card]) -> tuple[int, int, int]:
        return -len(cards), sum(map(computes_outside, cards)), sum(map(pool.grant_count, cards))

    unmarked = ([card for card in group if not pool.is_earmarked(card)] for group in groups)
    nearest = min((sorted(cards, key=distance)[:count] for cards in unmarked), key=cost)
    if not (uuids := tuple(card.uuid for card in nearest)):
        return Turn(busy, could_use=any_card)
    # These count towards their cap, so that nobody keeps more cards from the others than they may hold.
    owner = waiter.user if grant.mode == "whole" else ""
    kept = UserGrant(owner, Grant("whole", cards=uuids), Limits(0, None, ""), for_ticket=True)
    return Turn(busy, kept, any_card)
