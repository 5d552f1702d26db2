"""How much GPU time someone has had, and when. Its size is bounded, however many grants it counts."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from ..derived import derived

HOUR_S = 3600
# A budget is for this long.
BUDGET_S = 7 * 24 * HOUR_S
KEPT_S = 400 * 24 * HOUR_S
# When some time was had is known to within this part of its age, and to an hour while it counts for a budget.
BLUR = 1 / 16


@dataclass(frozen=True)
class GpuTime:
    """A running total in seconds of one whole card. It rises evenly from one of its `times` to the next."""

    times: tuple[float, ...] = ()
    totals: tuple[float, ...] = ()

    @cached_property
    def answers(self) -> dict[object, Any]:
        """What has been derived from it."""
        return {}

    def total_at(self, at: float) -> float:
        """Returns the total at this time."""
        index = bisect_right(self.times, at)
        if not 0 < index < len(self.times):
            return self.totals[index and -1] if self.totals else 0
        (start, end), (before, after) = self.times[index - 1 : index + 1], self.totals[index - 1 : index + 1]
        return before + (after - before) * (at - start) / (end - start)

    def plus(self, start: float, end: float, cards: float) -> "GpuTime":
        """Returns it with so many cards from `start` until `end`."""
        if not (start < end and cards):
            return self
        points = {start: self.total_at(start), end: self.total_at(end)}
        points.update(zip(self.times, self.totals, strict=True))
        times = sorted(points)
        return GpuTime(tuple(times), tuple(points[at] + cards * max(0, min(at, end) - start) for at in times))

    def thinned(self, now: float) -> "GpuTime":
        """Returns it with only as many points as `BLUR` needs."""
        first = max(0, bisect_left(self.times, now - KEPT_S) - 1)
        kept: list[int] = []
        for index in range(first, len(self.times)):
            age_s = now - self.times[index]
            most_s = age_s * BLUR if age_s > BUDGET_S else min(HOUR_S, age_s * BLUR)
            if len(kept) > 1 and self.times[index] - self.times[kept[-2]] <= most_s:
                kept.pop()
            kept.append(index)
        return GpuTime(tuple(self.times[it] for it in kept), tuple(round(self.totals[it], 3) for it in kept))

    def this_week_s(self, now: float) -> float:
        """Returns how much counts against a budget."""
        return self.total_at(now) - self.total_at(now - BUDGET_S)

    def within_again_at(self, budget_s: float, now: float) -> float:
        """Returns when a budget that is used up has room again, if no more is used."""
        over = self.total_at(now) - budget_s
        if not budget_s or (index := bisect_right(self.totals, over)) == len(self.totals):
            return math.inf
        if index == 0:
            return now
        (start, end), (before, after) = self.times[index - 1 : index + 1], self.totals[index - 1 : index + 1]
        return BUDGET_S + start + (end - start) * (over - before) / (after - before)

    def faded_s(self, now: float, half_life_s: float) -> float:
        """Returns the total in which each second counts half as much for each half-life of its age."""
        return (
            self._faded_at_its_end(half_life_s) * _left(now - self.times[-1], half_life_s)
            if self.times
            else 0
        )

    @derived
    def _faded_at_its_end(self, half_life_s: float) -> float:
        return sum(
            (after - before) / (end - start) * faded_s(start, end, self.times[-1], half_life_s)
            for (start, end), (before, after) in zip(pairwise(self.times), pairwise(self.totals), strict=True)
        )


@dataclass(frozen=True)
class PastUse:
    """The GPU time of one person's grants that have ended. What was `borrowed` is not in their `own`."""

    own: GpuTime = GpuTime()
    borrowed: GpuTime = GpuTime()

    def plus(self, start: float, end: float, cards: float, *, borrowed: bool) -> "PastUse":
        """Returns it with a grant that has just ended."""
        added = (self.borrowed if borrowed else self.own).plus(start, end, cards).thinned(end)
        return PastUse(self.own, added) if borrowed else PastUse(added, self.borrowed)


def faded_s(start: float, end: float, now: float, half_life_s: float) -> float:
    """Returns what one card from `start` until `end` still counts for."""
    lost = -math.expm1(-max(0, end - start) / half_life_s * math.log(2))
    return half_life_s / math.log(2) * lost * _left(now - end, half_life_s)


def _left(age_s: float, half_life_s: float) -> float:
    return math.pow(0.5, max(0, age_s) / half_life_s)
