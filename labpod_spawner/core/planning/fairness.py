"""Works out where one person stands: what they have had lately, for their weight, and what is left of their budget."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..limits.gpu_time import BUDGET_S, HOUR_S, GpuTime, PastUse, faded_s
from ..limits.policy import Policy
from ..placement.grant import Grant

# A turn is taken to last for its time limit, and for this long at most.
LONGEST_TURN_S = 24 * HOUR_S
CLEARLY_MORE_S = HOUR_S


class Holding(NamedTuple):
    """A live grant. A job's has `left_s` of its time limit, and `is_new` while it is just being handed out."""

    grant: Grant
    since: float
    left_s: float = 0
    is_new: bool = False

    def counts_for_s(self, now: float, half_life_s: float) -> float:
        """Returns what it counts for in the order. A new one counts as its ticket did.

        A job is taken to run for as long again. Otherwise whoever sends long ones would always stay a job ahead.
        """
        so_far_s = faded_s(self.since, now, now, half_life_s)
        ahead_s = turn_s(1, self.left_s) if self.is_new else min(so_far_s, self.left_s)
        return self.grant.counts_as_cards * (so_far_s + ahead_s)


class Use(NamedTuple):
    """One person's GPU time. `recent_s` and `borrowed_s` are faded. They and `held_cards` are divided by `weight`.

    `week_s` is what counts against their budget. While that is used up, `budget_back_at` is when it will not be.
    """

    recent_s: float = 0
    borrowed_s: float = 0
    weight: float = 1
    week_s: float = 0
    budget_s: float | None = None
    budget_back_at: float = 0
    held_cards: float = 0

    @property
    def budget_left_s(self) -> float | None:
        """What is left of their budget, if they have one."""
        return None if self.budget_s is None else max(0, self.budget_s - self.week_s)

    def is_far_beyond(self, other: "Use") -> bool:
        """Tells whether this person holds more than another, and has had clearly more."""
        return self.held_cards > other.held_cards and self.recent_s > other.recent_s + CLEARLY_MORE_S


def turn_s(cards: float, runs_for_s: float) -> float:
    """Returns the GPU time that a turn counts for before it has run."""
    return cards * min(runs_for_s, LONGEST_TURN_S)


def use_of(past: PastUse, holdings: Sequence[Holding], policy: Policy, now: float) -> Use:
    """Returns someone's use at this time. `policy` is their own."""
    half_life_s, weight = policy.fair_share_half_life, policy.weight
    own, loans = ([it for it in holdings if it.grant.borrowed == kind] for kind in (False, True))
    recent_s, borrowed_s = (
        (ended.faded_s(now, half_life_s) + sum(it.counts_for_s(now, half_life_s) for it in live)) / weight
        for ended, live in ((past.own, own), (past.borrowed, loans))
    )
    held_s = sum(it.grant.counts_as_cards * min(max(0, now - it.since), BUDGET_S) for it in own)
    week_s, held_cards = (
        past.own.this_week_s(now) + held_s,
        sum(it.grant.counts_as_cards for it in own) / weight,
    )
    budget_s = None if policy.max_gpu_hours is None else policy.max_gpu_hours * HOUR_S
    back_at = (
        _budget_back_at(past.own, own, budget_s, now) if budget_s is not None and week_s >= budget_s else 0
    )
    return Use(recent_s, borrowed_s, weight, week_s, budget_s, back_at, held_cards)


def _budget_back_at(had: GpuTime, holdings: Sequence[Holding], budget_s: float, now: float) -> float:
    """Returns the first whole minute at which there is budget again, if all that is held were given back now."""
    for each in holdings:
        had = had.plus(each.since, now, each.grant.counts_as_cards)
    back_at = had.within_again_at(budget_s, now)
    return back_at if back_at == math.inf else (max(back_at, now) // 60 + 1) * 60
