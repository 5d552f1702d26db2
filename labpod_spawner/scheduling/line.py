"""The order in which tickets are served, and each one's turn."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..core.grant import Defaults
from ..core.inventory import Inventory, outside_processes
from ..core.policy import Policy
from ..core.pool import UserGrant
from ..core.queue import Turn, Waiter, plan
from ..store.records import GrantRecord, Ticket


def in_line(tickets: Sequence[Ticket], live: Sequence[GrantRecord]) -> list[Ticket]:
    """Returns the tickets that wait, in the order of their turns. Those that are paused or starting are left out.

    First come those for which a GPU is held, and then those that an admin moved to the front. After them people take
    turns, whoever was served longest ago first, and each one's tickets keep their order, workspaces before jobs.
    """
    granted = {record.workspace.id: record for record in live if record.state != "releasing"}
    starting = {
        ticket.id: ticket.workspace.home
        for ticket in tickets
        if (record := granted.get(ticket.workspace.id)) and ticket.is_served_by(record.grant)
    }
    being_served = set(starting.values())
    rounds: Counter[str] = Counter()

    def rank(ticket: Ticket) -> tuple[float, ...]:
        owner = ticket.workspace.home
        if ticket.ready_at:
            return 0, ticket.ready_at
        if ticket.first_at:
            return 1, -ticket.first_at
        rounds[owner] += 1
        return 2, rounds[owner], math.inf if owner in being_served else ticket.served_at or 0

    # A key is worked out once for each ticket, oldest first, and equal keys keep that order.
    waiting = (each for each in tickets if not each.paused and each.id not in starting)
    return sorted(sorted(waiting, key=lambda each: each.workspace.job_id is not None), key=rank)


@dataclass(frozen=True)
class Line:
    """Each waiting ticket in order, with whether it can start now and what it keeps from those behind."""

    turns: Sequence[tuple[Ticket, Turn]]

    @cached_property
    def places(self) -> dict[int, tuple[int, Turn]]:
        """The position and the turn of each waiting workspace, by its id. The first position is 1."""
        return {ticket.workspace.id: (number, turn) for number, (ticket, turn) in enumerate(self.turns, 1)}

    @cached_property
    def kept(self) -> list[tuple[int, UserGrant]]:
        """What is kept for tickets, each after its ticket's position."""
        return [(number, turn.kept) for number, (_, turn) in enumerate(self.turns, 1) if turn.kept]

    @cached_property
    def wanted(self) -> frozenset[str]:
        """The devices that someone in the queue could use."""
        return frozenset().union(*{turn.could_use for _, turn in self.turns})


class Planner:
    """Works out the line. It gives the same one again until something changes that a turn depends on."""

    def __init__(self, policy: Policy, defaults: Defaults) -> None:
        self.policy = policy
        self.defaults = defaults
        self._last: tuple[object, Line] = None, Line(())

    def line(self, waiting: Sequence[Ticket], inventory: Inventory, held: Mapping[int, UserGrant]) -> Line:
        """Returns the turns of these tickets. `held` is what each workspace holds, by its id."""
        if not waiting:
            return Line(())
        facts = waiting, _without_use(inventory), held
        last = self._last
        if last[0] != facts:
            waiters = [
                Waiter(
                    ticket.workspace.account.name,
                    ticket.request,
                    self.policy.for_groups(ticket.workspace.account.groups),
                    held.get(ticket.workspace.id),
                    ticket.defaults,
                    ticket.workspace.job_id is not None,
                )
                for ticket in waiting
            ]
            turns = plan(waiters, inventory, list(held.values()), self.defaults)
            last = self._last = facts, Line(list(zip(waiting, turns, strict=True)))
        return last[1]


def _without_use(inventory: Inventory) -> object:
    """Returns the inventory without what workspaces use, which changes all the time and decides nothing."""
    cards = [replace(card, used_mb=None, processes=(), slices=()) for card in inventory.cards]
    outside = [
        (device.uuid, [replace(process, busy_percent=None) for process in outside_processes(device)])
        for _, device in inventory.devices()
    ]
    return inventory.fault, inventory.host_memory_mb, cards, outside
