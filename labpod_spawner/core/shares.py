"""Divides one card's time among its shared workspaces.

The card itself gives each busy process an equal slice. So we only keep a balance for each workspace, the time it
was due less the time it got, and hold back whoever is too far ahead of someone who is waiting. The one who is
owed most is never held, so the card never idles while there is work.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

# A workspace with unfinished work for this much of the time would use more of the card if it could.
BACKLOGGED = 0.75
# How far ahead one may get. It is then held until level: each change of turn costs some accuracy.
LEAD_ALLOWED_S = 0.025
# Debts fade while nobody competes, so that an overrun is not held against someone for ever.
FORGIVE_OVER_S = 10


@dataclass(frozen=True)
class Demand:
    """How much of the card one workspace wanted in one step.

    `busy` has, for each process, the part of the step with unfinished work.
    """

    percent: int
    busy: Sequence[float] = ()
    held_back: bool = False

    @cached_property
    def wants_more(self) -> bool:
        """Whether it would use more of the card if it could."""
        return self.held_back or any(part >= BACKLOGGED for part in self.busy)


class Shares:
    """Keeps the balance of time of each share on one card."""

    def __init__(self) -> None:
        self._balance_s: dict[str, float] = {}
        self._held: set[str] = set()

    def step(self, demands: Mapping[str, Demand], length_s: float) -> set[str]:
        """Updates the balances for one step, and returns the workspaces to hold back until the next."""
        wanting = {name for name, demand in demands.items() if demand.wants_more}
        kept = 1.0 if len(wanting) > 1 else math.exp(-length_s / FORGIVE_OVER_S)
        balance = self._balance_s = {name: self._balance_s.get(name, 0.0) * kept for name in demands}
        if not wanting:
            return set()
        used = _parts_used(demands)
        # A debtor that rests is repaying, so it is due its share although it asks for nothing.
        wanted = {name: math.inf if name in wanting or balance[name] < 0 else used[name] for name in demands}
        for name, due in _parts_due(demands, wanted, sum(used.values())).items():
            balance[name] += (due - used[name]) * length_s
        level = min(0, max(balance[name] for name in wanting))
        self._held = {
            name for name in demands if balance[name] < level - (0 if name in self._held else LEAD_ALLOWED_S)
        }
        return self._held


def _parts_used(demands: Mapping[str, Demand]) -> dict[str, float]:
    """Estimates the part of the step for which each workspace had the card.

    It takes a less busy process's work to overlap that of every busier one.
    """
    processes = sorted((part, name) for name, demand in demands.items() for part in demand.busy if part)
    used, each, reached = dict.fromkeys(demands, 0.0), 0.0, 0.0
    for index, (part, name) in enumerate(processes):
        each += (part - reached) / (len(processes) - index)
        reached = part
        used[name] += each
    return used


def _parts_due(demands: Mapping[str, Demand], wanted: Mapping[str, float], total: float) -> dict[str, float]:
    """Divides `total` by percentage. What one does not want goes to the rest."""
    percents = sum(demand.percent for demand in demands.values())
    due = {}
    for name in sorted(demands, key=lambda name: wanted[name] / demands[name].percent):
        due[name] = min(wanted[name], total * demands[name].percent / percents)
        total -= due[name]
        percents -= demands[name].percent
    return due
