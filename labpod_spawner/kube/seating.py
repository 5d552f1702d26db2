"""Puts every pod on a card, so that the rules in `core/` can see a cluster as they see a machine. No I/O.

A grant's devices are only where we expected it to go. The scheduler decides, so each grant is seated again on
its pod's node. Which card of that node is a guess unless HAMi has said, but how many are left is exact.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..core.grant import Grant
from ..core.inventory import Card, Inventory, Process
from ..host import labels
from ..store.records import Holding
from .metrics import Usage
from .objects import Ask, Node, Pod, Seat


class _Seating:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self.taken: dict[str, list[Seat]] = defaultdict(list)

    def take(self, seats: Sequence[Seat]) -> Sequence[Seat]:
        for seat in seats:
            self.taken[seat.uuid].append(seat)
        return seats

    def find(self, ask: Ask, node: str | None, preferred: Sequence[str] = ()) -> list[Seat]:
        """As many as there is room for, the fullest cards first."""
        cards = self._nodes[node].cards if node and node in self._nodes else ()
        if ask.profile:
            slices = (piece for card in cards for piece in card.slices if piece.profile == ask.profile)
            seats = [Seat(piece.uuid, piece.memory_mb, 100) for piece in slices if not self.taken[piece.uuid]]
        else:
            seats = [seat for card in cards if not card.mig and (seat := self._seat_on(card, ask))]
        seats.sort(key=lambda seat: (seat.uuid not in preferred, -len(self.taken[seat.uuid])))
        return seats[: ask.devices]

    def _seat_on(self, card: Card, ask: Ask) -> Seat | None:
        there, total_mb = self.taken[card.uuid], card.memory_mb or 0
        if not card.most_tenants:
            return None if there else Seat(card.uuid, total_mb, 100)
        seat = Seat(card.uuid, ask.memory_mb or total_mb * ask.memory_percent // 100, ask.cores)
        return seat if sum(each.memory_mb for each in there) + seat.memory_mb <= total_mb else None


def ask_of(grant: Grant) -> Ask:
    if grant.mode == "shared":
        return Ask(1, grant.vram_limit_mb, cores=grant.compute_percent or 0)
    return Ask(len(grant.devices), cores=100, profile=grant.mig_profile)


def seat_all(
    nodes: Mapping[str, Node], pods: Iterable[Pod], live: Sequence[Holding], usage: Usage
) -> tuple[Inventory, list[Holding]]:
    """The cards, with other people's pods as outside processes, and the grants as they are really placed."""
    seating, grants = (
        _Seating(nodes),
        {holding.id: holding.grant for holding in live if holding.grant.devices},
    )
    cards = {device: card for node in nodes.values() for card in node.cards for device in _uuids(card)}
    seated: dict[str, Sequence[Seat]] = {}
    processes: dict[str, list[Process]] = defaultdict(list)
    pod_of = {}

    # What is known goes before what is guessed.
    bound = [pod for pod in pods if pod.node or pod.seats]
    for pod in sorted(
        bound, key=lambda pod: (not pod.seats, pod.labels.get(labels.GRANT) not in grants, pod.name)
    ):
        grant_id = pod.labels.get(labels.GRANT, "")
        preferred = grants[grant_id].devices if grant_id in grants else ()
        seats = seating.take(pod.seats) or [
            seat for ask in pod.asks for seat in seating.take(seating.find(ask, pod.node, preferred))
        ]
        if grant_id in grants:
            seated[grant_id], pod_of[grant_id] = seats, pod
            continue
        for uuid, memory_mb, cores in seats:
            name = f"Pod {pod.namespace}/{pod.name}"
            processes[uuid].append(Process(0, memory_mb or None, name=name, reserved_percent=cores))

    for grant_id, grant in grants.items():
        if grant_id not in seated:
            seated[grant_id] = seating.take(_expected(seating, grant, cards, nodes))
        uuids = tuple(seat.uuid for seat in seated[grant_id] if seat.uuid in cards)
        if len(uuids) == len(grant.devices):
            grant = grants[grant_id] = replace(
                grant, devices=uuids, cards=tuple(cards[each].uuid for each in uuids)
            )
        uses = usage.of(pod_of[grant_id].name if grant_id in pod_of else "", grant)
        for uuid, (used_mb, busy) in zip(grant.devices, uses, strict=True):
            processes[uuid].append(
                Process(0, used_mb, name="All of its processes", grant_id=grant_id, busy_percent=busy)
            )

    inventory = Inventory(
        tuple(_occupied(card, processes) for name in sorted(nodes) for card in nodes[name].cards),
        host_memory_mb=sum(node.memory_mb for node in nodes.values()) or None,
    )
    return inventory, [replace(each, grant=grants[each.id]) if each.id in grants else each for each in live]


def _uuids(card: Card) -> list[str]:
    return [card.uuid, *(piece.uuid for piece in card.slices)]


def _expected(
    seating: _Seating, grant: Grant, cards: Mapping[str, Card], nodes: Mapping[str, Node]
) -> list[Seat]:
    """For a grant whose pod has no node yet. Another's pod may have been put where it was meant to go."""
    ask, meant = ask_of(grant), cards.get(grant.devices[0])
    alike = (
        name for name, node in nodes.items() if meant and any(is_like(meant, card) for card in node.cards)
    )
    tries = (seating.find(ask, node, grant.devices) for node in (meant.node if meant else None, *alike))
    return next((seats for seats in tries if len(seats) == ask.devices), [])


def is_like(card: Card, other: Card) -> bool:
    """Whether the same request gives the same grant on both."""

    def kind(it: Card) -> object:
        return it.name, it.memory_mb, it.mig, bool(it.most_tenants)

    return kind(card) == kind(other)


def _occupied(card: Card, processes: Mapping[str, list[Process]]) -> Card:
    if card.slices:
        slices = tuple(
            replace(piece, processes=tuple(processes.get(piece.uuid, ()))) for piece in card.slices
        )
        return replace(card, slices=slices)
    if not (there := processes.get(card.uuid)):
        return card
    # Of other people's pods we know only what they reserved.
    known = all(each.grant_id and each.used_mb is not None for each in there)
    return replace(
        card, processes=tuple(there), used_mb=sum(each.used_mb or 0 for each in there) if known else None
    )
