"""What a user is told of their GPU time: beside that of the others who wait, and against their budget."""

import math
from collections.abc import Mapping

from ..planning.fairness import Use
from ..wording.figures import as_hours
from ..wording.reasons import Reason, because

# They are warned once this part of their budget is left.
LOW_PART = 0.2


class Rivals:
    """The GPU time of those who wait, by name. With `show_names`, a comparison names whom it quotes."""

    def __init__(self, waiting: Mapping[str, Use], *, show_names: bool) -> None:
        self.waiting = waiting
        self._show_names = show_names
        self._by_week = sorted(waiting, key=lambda name: (waiting[name].week_s, waiting[name].recent_s))
        by_claim = sorted(self._by_week, key=lambda name: waiting[name].recent_s)
        self._misleads = {name for name, other in zip(self._by_week, by_claim, strict=True) if name != other}

    def compared(self, user: str, use: Use) -> Reason:
        """Returns a user's standing in one line."""
        ends = [name for name in (*self._by_week[:2], *self._by_week[-2:]) if name != user]
        if not ends:
            return because("standing", hours=as_hours(use.week_s))
        least, most = (as_hours(self.waiting[name].week_s) for name in (ends[0], ends[-1]))
        names = {"least_by": ends[0], "most_by": ends[-1]} if self._show_names else {}
        others = because(
            "others_had",
            is_one=ends[0] == ends[-1],
            least=least,
            most=most,
            differ=least != most or (self._show_names and ends[0] != ends[-1]),
            **names,
        )
        weight = use.weight if use.weight != 1 else None
        return because(
            "standing",
            hours=as_hours(use.week_s),
            others=others,
            weight=weight,
            misleads=user in self._misleads,
        )


def budget_line(use: Use) -> Reason | None:
    """Says what is left of a user's budget, if they have one."""
    if use.budget_s is None:
        return None
    budget = as_hours(use.budget_s)
    if use.budget_back_at:
        return because(
            "budget_used",
            budget=budget,
            back_at=use.budget_back_at if use.budget_back_at < math.inf else None,
        )
    left_s = use.budget_s - use.week_s
    return because(
        "budget_low" if left_s <= LOW_PART * use.budget_s else "budget_left",
        budget=budget,
        left=as_hours(left_s),
    )


def budget_warning(use: Use) -> Reason | None:
    """Returns the notice of a budget that is nearly or wholly used up. Nobody is warned of one of 0."""
    line = budget_line(use)
    return line if line and line.kind and use.budget_s else None
