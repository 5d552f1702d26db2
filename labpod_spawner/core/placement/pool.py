"""Works out what room is left on the cards, given the grants on them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from ..derived import derived
from ..errors import WrongValue
from ..limits.policy import Policy
from ..requests.request import MIN_SHARE_MB
from ..wording.figures import listed, quoted
from .grant import Grant
from .inventory import Card, Inventory, Slice
from .load import NOTHING, TAKEN, Load, device_loads

if TYPE_CHECKING:
    from ..reservations.reservation import Reservation

CardState = Literal["free", "whole", "shared", "mig", "excluded", "unavailable"]


class Pool:
    """One user's view of the machine. It never changes, and a cluster's has thousands of cards, so it keeps answers.

    `held` is every live grant. Room goes by the `loads` on the devices, which are those of `held` unless more is kept.
    `kept_for` has the cards on which it is, each with its reservation, or None for a ticket.
    """

    # What counts against the user's own limits, and against the machine's RAM.
    mine = everyones = NOTHING
    is_for_job = False

    def __init__(
        self,
        inventory: Inventory,
        policy: Policy,
        held: Sequence[Grant] = (),
        *,
        loads: dict[str, Load] | None = None,
        kept_for: Mapping[str, "Reservation | None"] | None = None,
    ) -> None:
        self.inventory = inventory
        self.policy = policy
        self.kept_for = kept_for or {}
        self.answers: dict[object, Any] = {}
        self.cards = [card for card in inventory.cards if not (policy.exclude_gpus and policy.excludes(card))]
        self._held = held
        self._loads = device_loads(held) if loads is None else loads

    def as_seen_by(self, mine: Load, everyones: Load = NOTHING, *, is_job: bool = False) -> "Pool":
        """Returns the same room for a user who has this much. Both share their answers, which are about the cards."""
        seen = object.__new__(Pool)
        vars(seen).update(vars(self), mine=mine, everyones=everyones, is_for_job=is_job)
        return seen

    def with_more(self, grants: Iterable[Grant]) -> "Pool":
        """Returns the pool with further grants on its cards, which are nobody's own."""
        return Pool(self.inventory, self.policy, loads=device_loads(grants, self._loads))

    def without(self, devices: Iterable[str]) -> "Pool":
        """Returns the pool with these devices taken."""
        return Pool(self.inventory, self.policy, loads=self._loads | dict.fromkeys(devices, TAKEN))

    @derived
    def idle(self) -> "Pool":
        """Returns the same machine with nothing running on it, and every card healthy."""
        return Pool(self.inventory.unused(healthy=True), self.policy)

    def load(self, device: Card | Slice) -> Load:
        """Returns what is granted and kept on a device."""
        return self._loads.get(device.uuid, NOTHING)

    def held_on(self, device: Card | Slice) -> list[Grant]:
        """Returns the live grants on a device. What is only kept is left out."""
        return self._held_by_device().get(device.uuid, [])

    @derived
    def _held_by_device(self) -> dict[str, list[Grant]]:
        found = defaultdict(list)
        for grant in self._held:
            for uuid in {*grant.cards, *grant.devices}:
                found[uuid].append(grant)
        return found

    # What could ever be granted

    @derived
    def models(self) -> list[str]:
        """Returns the model names of the cards that are not excluded, each once."""
        return list(dict.fromkeys(card.name for card in self.cards))

    @derived
    def find_model(self, typed: str | None) -> str | None:
        """Returns the full name of the model that someone means by "a100" or "RTX 4090".

        Raises Refused unless exactly one matches.
        """
        if typed is None:
            return None
        models, words = self.models(), _words(typed)
        found = [name for name in models if _words(name) == words] or [
            name for name in models if words and set(words) <= set(_words(name))
        ]
        if len(found) != 1:
            problem = "is ambiguous" if found else "is not on this machine"
            problem = f"{quoted(typed)} {problem}. Choose from: {listed(found or models)}."
            raise WrongValue(f"gpu_model {problem}", "gpu_model", problem)
        return found[0]

    def _of_model(self, model: str | None) -> list[Card]:
        if model is not None:
            return [card for card in self.cards if card.name == model]
        return self._for_work()

    @derived
    def _for_work(self) -> list[Card]:
        """Returns the cards that are granted when no model is named.

        On one machine, a card far smaller than the rest is there to drive a display.
        """
        largest_mb = max((card.memory_mb or 0 for card in self.cards if not card.node), default=0)
        return [card for card in self.cards if card.memory_mb is None or card.memory_mb * 4 >= largest_mb]

    @derived
    def whole_cards(self, model: str | None = None) -> list[Card]:
        """Returns the cards that could be granted whole, free or not."""
        return [card for card in self._of_model(model) if not card.mig and card.compute_mode != "prohibited"]

    @derived
    def whole_groups(self, model: str | None = None) -> list[list[Card]]:
        """Returns `whole_cards` in groups that one workspace could have together."""
        return self._groups_of(model, self.whole_groups) or by_model(self.whole_cards(model))

    @derived
    def shareable_cards(self, model: str | None = None) -> list[Card]:
        """Returns the cards that could be shared, whether or not they have room now."""
        return [
            card
            for card in self.whole_cards(model)
            if card.max_shares != 0
            and card.compute_mode == "default"
            and card.usable_mb >= least_share_mb(card)
        ]

    @derived
    def slices(self, model: str | None = None) -> list[tuple[Card, Slice]]:
        """Returns the slices that the policy allows, free or not, each after its card. The smallest comes first."""
        found = [
            (card, piece)
            for card in self._of_model(model)
            for piece in card.slices
            if not self.policy.excludes(piece)
            and (self.policy.mig_profiles is None or piece.profile in self.policy.mig_profiles)
        ]
        return sorted(found, key=lambda pair: (pair[1].memory_mb, pair[1].profile))

    def _groups_of(self, model: str | None, every: Callable[[None], list[list[Card]]]) -> list[list[Card]]:
        """Returns one model's groups from among those of all, which costs less. No group mixes models."""
        return [group for group in every(None) if group[0].name == model] if model else []

    # What can be granted now

    def is_free(self, card: Card) -> bool:
        """Returns whether the card is healthy, has no grant, and no outside process computes on it."""
        return card.healthy and not card.computes_outside and not any(self.load(card))

    @derived
    def free_groups(self, model: str | None = None) -> list[list[Card]]:
        """Returns the free cards, in groups that one workspace could have together."""
        return self._groups_of(model, self.free_groups) or by_model(
            filter(self.is_free, self.whole_cards(model))
        )

    @derived
    def alike_for_shares(self, model: str | None = None) -> list[list[Card]]:
        """Returns the shareable cards in groups of the same kind and the same room.

        So only the first card of each group needs to be tried.
        """
        if known := self._groups_of(model, self.alike_for_shares):
            return known
        groups: dict[object, list[Card]] = {}
        for card in self.shareable_cards(model):
            kind: object = card.name, card.usable_mb, card.max_shares, card.healthy, card.taken_outside
            groups.setdefault((kind, card.overrun_mb, self.load(card)), []).append(card)
        return list(groups.values())

    def packing_order(self, card: Card) -> tuple[bool, int]:
        """Returns what sorts first the card that a new share should go to: one that is shared, and then the fullest."""
        return not self.load(card).shares, self.share_room(card)[0]

    def slice_is_free(self, card: Card, piece: Slice) -> bool:
        """Returns whether the slice can be granted now."""
        # A grant from before the card entered MIG mode holds all of it.
        taken = self.load(card).whole or self.load(card).shares or self.load(piece).whole
        barred = self.policy.excludes(card) or self.policy.excludes(piece)
        return card.healthy and not taken and not barred and not piece.computes_outside

    def share_room(self, card: Card) -> tuple[int, int]:
        """Returns the VRAM in MB and the compute percent that new shares may still take."""
        load, (outside_mb, outside_percent, _) = self.load(card), card.taken_outside
        if load.whole or load.slices or not card.healthy or self.places_left(card) <= 0:
            return 0, 0
        return (
            max(0, card.usable_mb - load.vram_mb - card.overrun_mb - outside_mb),
            max(0, self.policy.card_percent - load.percent - outside_percent),
        )

    def part_of_card(self, card: Card, vram_mb: int, percent: int) -> float:
        """Returns how much of a card a share keeps from others: of its memory or its compute, whichever is more."""
        return max(vram_mb / card.usable_mb, percent / self.policy.card_percent)

    def places_left(self, card: Card) -> int:
        """Returns a limit on the number of new shares on the card, whatever their size."""
        if card.max_shares is None:
            return self.policy.card_percent
        return card.max_shares - self.load(card).shares - len(card.outside)

    def granted_mb(self, card: Card) -> int:
        """Returns how much of the card's VRAM is granted."""
        return sum((grant.vram_limit_mb or 0) // len(grant.cards) for grant in self.held_on(card))

    def state(self, card: Card) -> CardState:
        """Returns the one word that says how the card is used now."""
        grants = self.held_on(card)
        if not card.healthy:
            return "unavailable"
        if grants and grants[0].mode != "none":
            return grants[0].mode
        if self.policy.excludes(card) or card.compute_mode == "prohibited":
            return "excluded"
        if card.mig:
            return "mig"
        return "free" if self.is_free(card) else "unavailable"


def least_share_mb(card: Card) -> int:
    """Returns the smallest share of the card in which a program can start."""
    return max(MIN_SHARE_MB, card.context_mb or 0)


def by_model(cards: Iterable[Card]) -> list[list[Card]]:
    """Groups the cards by model and node. One workspace can have only cards of one group."""
    groups: dict[tuple[str, str], list[Card]] = defaultdict(list)
    for card in cards:
        groups[card.name, card.node].append(card)
    return list(groups.values())


@lru_cache(maxsize=256)
def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())
