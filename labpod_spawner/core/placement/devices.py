"""Which devices a request gets. No function here overbooks, or refuses what fits.

Each raises Refused if the request could not fit on an idle machine, and Busy if it does not fit now.
"""

from collections.abc import Sequence

from ..derived import derived
from ..errors import Busy, WrongValue
from ..limits.caps import check_cards, check_share, check_slices, share_allowance
from ..limits.policy import part_of
from ..wording.figures import counted, listed, mb, quoted
from ..wording.reasons import because
from .grant import Grant
from .inventory import Card, Slice
from .obstacles import held_back, held_back_among
from .pool import Pool, least_share_mb


def take_whole(pool: Pool, count: int, model: str | None = None, *, largest: bool = True) -> Grant:
    """Returns a grant of `count` free cards of one model, on one node.

    It prefers the model with the most VRAM, or without `largest` the least.
    """
    asked = f"You asked for {counted(count, 'whole GPU')}"
    cards, cap = pool.whole_cards(model), pool.policy.max_gpu_count
    most, clustered = most_together(pool.whole_groups(model)), bool(cards and cards[0].node)
    if cap is not None and count > cap and cap <= most:
        raise _too_much("gpu_count", f"{asked}, and your limit is {cap}.")
    if count > most:
        where = "one node" if clustered else "this machine"
        of_kind = " of one model" if most < len(cards) or model else ""
        raise _too_much("gpu_count", f"{asked}, and {where} offers {most}{of_kind}.", "that")
    check_cards(pool, count)

    free = pool.free_groups(model)
    groups = [group for group in free if len(group) >= count]
    if not groups:
        now, apart = most_together(free), len(free) > 1
        raise Busy(
            because(
                "no_cards",
                count=count,
                free=now,
                on_one_node=apart and clustered,
                of_one_model=apart and not clustered,
            ),
            held_back=held_back_among(pool, model, "whole"),
            instead=because("take_cards", count=now) if now else None,
        )
    sign = -1 if largest else 1
    # Among nodes, the one with the least to spare.
    group = min(
        groups, key=lambda it: (it[0].memory_mb is None, sign * (it[0].memory_mb or 0), clustered and len(it))
    )
    chosen = _best_linked(group, count)
    uuids = tuple(card.uuid for card in chosen)
    return Grant(
        "whole",
        devices=uuids,
        cards=uuids,
        model=chosen[0].name,
        vram_limit_mb=sum(card.memory_mb or 0 for card in chosen) or None,
        machine_part=count / pool.inventory.card_count,
    )


def _no_such_mode(problem: str, model: str | None = None) -> WrongValue:
    if model:
        problem = f"{model} is not offered in this mode."
        return WrongValue(f"{problem} Choose another gpu_model or gpu_mode.", "gpu_model", problem)
    return WrongValue(f"{problem} Choose another gpu_mode.", "gpu_mode", problem)


def _too_much(key: str, problem: str, limit: str = "it") -> WrongValue:
    return WrongValue(f"{problem} Choose a {key} within {limit}.", key, problem)


def most_together(groups: Sequence[Sequence[Card]]) -> int:
    """Returns the number of cards in the largest group."""
    return max(map(len, groups), default=0)


def _best_linked(free: list[Card], count: int) -> list[Card]:
    """Chooses `count` cards with the most NVLinks among them, and then the fewest to the cards left free."""

    def links(card: Card, others: Sequence[Card]) -> int:
        return sum(other.uuid in card.nvlink_peers for other in others)

    def grow(first: Card) -> list[Card]:
        chosen, rest = [first], [card for card in free if card is not first]
        while len(chosen) < count:
            chosen.append(max(rest, key=lambda card: links(card, chosen)))
            rest.remove(chosen[-1])
        return chosen

    def cost(chosen: list[Card]) -> tuple[int, int]:
        return -sum(links(card, chosen) for card in chosen), sum(links(card, free) for card in chosen)

    best = min(map(grow, free), key=cost)
    return sorted(best, key=lambda card: card.index)


def take_share(
    pool: Pool,
    fraction: float,
    memory_mb: int | None = None,
    percent: int | None = None,
    model: str | None = None,
) -> Grant:
    """Returns a grant of a share with `memory_mb` and `percent`.

    `fraction` of the card stands in for either if it is None. It prefers the fullest card that is already shared.
    """
    cards = _each_kind(pool, model)
    if not cards:
        raise _no_such_mode("No card on this machine can be shared.", model)
    most_mb, most_percent = largest_share(pool, model)
    smallest_mb = smallest_share_mb(pool, model)
    if most_mb < smallest_mb or most_percent < 1:
        raise _no_such_mode("Your limits allow no shared GPU.")
    if memory_mb and memory_mb < smallest_mb:
        problem = (
            f"You asked for a {mb(memory_mb)} share, and CUDA itself takes {mb(smallest_mb)} in each program on "
            f"this GPU. The least that can work is {mb(smallest_mb)}, and your data comes on top."
        )
        raise WrongValue(f"{problem} Choose a larger gpu_memory_mb.", "gpu_memory_mb", problem)
    if memory_mb and memory_mb > most_mb:
        raise _too_much(
            "gpu_memory_mb",
            f"You asked for a {mb(memory_mb)} share, and the largest allowed is {mb(most_mb)}.",
        )
    if percent and percent > most_percent:
        raise _too_much(
            "compute_percent",
            f"You asked for {percent}% of a card's compute, and the most allowed is {most_percent}%.",
        )
    percent = percent or min(part_of(100, fraction), most_percent)
    sized = [(card, memory_mb or _fraction_mb(card, fraction, most_mb)) for card in cards]
    sized = [(card, need_mb) for card, need_mb in sized if least_share_mb(card) <= min(need_mb, most_mb)]
    least_mb = min(need_mb for _, need_mb in sized)
    check_share(pool, least_mb, percent)
    left_mb, _ = share_allowance(pool)
    fitting = [
        (card, need_mb)
        for card, need_mb in sized
        if shares_that_fit(pool, card, need_mb, percent) and (left_mb is None or need_mb <= left_mb)
    ]
    if not fitting:
        room_mb, room_percent = roomiest(pool, model)
        raise Busy(
            because("no_share", vram_mb=least_mb, percent=percent, has_less=bool(room_mb)),
            held_back=held_back_among(pool, model, "shared"),
            instead=because("take_share", vram_mb=room_mb, percent=room_percent) if room_mb else None,
        )
    card, need_mb = min(fitting, key=lambda fit: pool.packing_order(fit[0]))
    return Grant(
        "shared",
        devices=(card.uuid,),
        cards=(card.uuid,),
        model=card.name,
        vram_limit_mb=need_mb,
        compute_percent=percent,
        machine_part=need_mb / card.usable_mb / pool.inventory.card_count,
        card_part=pool.part_of_card(card, need_mb, percent),
    )


@derived
def _each_kind(pool: Pool, model: str | None) -> list[Card]:
    return [alike[0] for alike in pool.alike_for_shares(model)]


def _fraction_mb(card: Card, fraction: float, most_mb: int) -> int:
    return max(least_share_mb(card), min(part_of(card.usable_mb, fraction), most_mb))


def shares_that_fit(pool: Pool, card: Card, memory_mb: int, percent: int) -> int:
    """Returns how many more shares of this size the card has room for."""
    room_mb, room_percent = pool.share_room(card)
    return room_mb and min(room_mb // memory_mb, room_percent // percent, pool.places_left(card))


def fits(pool: Pool, grant: Grant) -> bool:
    """Tells whether a grant's own devices have room for it."""
    for uuid in grant.devices:
        card, device = pool.inventory.by_uuid.get(uuid, (None, None))
        if card is None or card.mig != isinstance(device, Slice):
            return False
        if isinstance(device, Slice):
            has_room = pool.slice_is_free(card, device)
        elif grant.mode == "shared":
            has_room = shares_that_fit(pool, card, grant.vram_limit_mb or 1, grant.compute_percent or 1) > 0
        else:
            has_room = pool.is_free(card)
        if not has_room:
            return False
    return True


def smallest_share_mb(pool: Pool, model: str | None = None) -> int:
    """Returns the least VRAM that a share of some card may have."""
    return min(map(least_share_mb, _each_kind(pool, model)), default=0)


def largest_share(pool: Pool, model: str | None = None) -> tuple[int, int]:
    """Returns the most VRAM in MB and compute percent that this user could ever get in one share."""
    card_mb = max((card.usable_mb for card in _each_kind(pool, model)), default=0)
    return (
        capped(card_mb, pool.policy.max_gpu_memory_mb),
        capped(min(100, pool.policy.card_percent), pool.policy.max_compute_percent),
    )


def roomiest(pool: Pool, model: str | None = None) -> tuple[int, int]:
    """Returns the MB and percent of the share with the most VRAM that this user could start now, or zeros."""
    left_mb, left_percent = share_allowance(pool)
    rooms = [(0, 0)]
    for card in _each_kind(pool, model):
        room_mb, room_percent = pool.share_room(card)
        room = capped(room_mb, left_mb), capped(min(100, room_percent), left_percent)
        if room[0] >= least_share_mb(card) and room[1]:
            rooms.append(room)
    return max(rooms)


def capped(amount: int, cap: int | None) -> int:
    """Returns the amount, or the cap if there is one and it is lower."""
    return amount if cap is None else min(amount, cap)


def take_slice(pool: Pool, profile: str | None, model: str | None = None) -> Grant:
    """Returns a grant of a free slice of `profile`, or with None of the smallest free slice."""
    slices, cap = pool.slices(model), pool.policy.max_mig_slices
    if not slices:
        raise _no_such_mode("This machine has no MIG slices.", model)
    if cap == 0:
        raise _no_such_mode("Your limit is 0 MIG slices.")
    matching = [(card, piece) for card, piece in slices if profile in (None, piece.profile)]
    if not matching:
        problem = f"It must be one of {listed(profiles(pool, model))}."
        raise WrongValue(f"mig_profile cannot be {quoted(profile)}. {problem}", "mig_profile", problem)
    check_slices(pool, profile)
    for card, piece in matching:
        if pool.slice_is_free(card, piece):
            card_mb = card.memory_mb or sum(each.memory_mb for each in card.slices)
            return Grant(
                "mig",
                devices=(piece.uuid,),
                cards=(card.uuid,),
                model=card.name,
                mig_profile=piece.profile,
                vram_limit_mb=piece.memory_mb,
                machine_part=card.stands_for * piece.memory_mb / card_mb / pool.inventory.card_count,
                card_part=card.stands_for * piece.memory_mb / card_mb,
            )
    other = next((piece for card, piece in slices if pool.slice_is_free(card, piece)), None)
    unused = {card.uuid: card for card, piece in matching if not pool.held_on(piece)}
    raise Busy(
        because("no_slice", profile=profile),
        held_back=held_back(pool, unused.values(), "mig"),
        instead=because("take_slice", profile=other.profile) if other else None,
    )


def profiles(pool: Pool, model: str | None = None) -> list[str]:
    """Returns the MIG profiles that this user may have, smallest first."""
    return list(dict.fromkeys(piece.profile for _, piece in pool.slices(model)))
