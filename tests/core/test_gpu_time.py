"""The count of GPU time, against plain arithmetic on the grants, and what follows from it over weeks."""

import math
import random

import pytest

from labpod_spawner.core.limits.gpu_time import PastUse
from labpod_spawner.core.planning.fairness import Use
from labpod_spawner.core.status.standing import Rivals

from .weeks import CARD, DAY, HOUR, POLICY, SHARE, WEEK, Habit, Weeks


def history(seed, count, length_s):
    """Returns grants from a second to a day, in the order of their ends, and what is stored of them."""
    chance, stored = random.Random(seed), PastUse()
    ends = sorted(1.8e9 + chance.uniform(0, length_s) for _ in range(count))
    grants = [(end - DAY ** chance.random(), end, chance.choice([0.25, 1, 2])) for end in ends]
    for grant in grants:
        stored = stored.plus(*grant, borrowed=False)
    return grants, stored.own


def in_the_week(grants, now):
    return sum(cards * max(0, end - max(start, now - WEEK)) for start, end, cards in grants)


@pytest.mark.parametrize("seed", range(3))
def test_what_is_stored_gives_the_grants_own_figures_at_any_half_life(seed):
    grants, stored = history(seed, 600, 5 * WEEK)
    now = grants[-1][1] + 10
    assert stored.this_week_s(now) == pytest.approx(in_the_week(grants, now), abs=HOUR)
    for half_life_s in (60, HOUR, WEEK, 10 * WEEK):
        left = [[0.5 ** ((now - at) / half_life_s) for at in grant[:2]] for grant in grants]
        exact = (
            sum(it[2] * (b - a) for it, (a, b) in zip(grants, left, strict=True)) * half_life_s / math.log(2)
        )
        assert stored.faded_s(now, half_life_s) == pytest.approx(exact, rel=0.02)


def test_a_budget_has_room_again_when_enough_old_hours_have_left_it():
    grants, stored = history(0, 200, 2 * WEEK)
    now = grants[-1][1]
    budget_s = in_the_week(grants, now) / 2
    assert in_the_week(grants, stored.within_again_at(budget_s, now)) == pytest.approx(budget_s, abs=HOUR)
    assert stored.within_again_at(0, now) == math.inf


def test_it_does_not_grow_with_the_number_of_grants():
    assert len(history(0, 3000, 2 * WEEK)[1].times) < 500


@pytest.mark.parametrize(
    "other", [Habit("days", [CARD], 12 * HOUR, DAY), Habit("shares", [SHARE], 2 * HOUR, 8 * HOUR)]
)
def test_short_jobs_get_as_many_hours_as_long_ones_or_as_shares_that_never_all_end_at_once(other):
    lab = Weeks(4, POLICY, [Habit("short", [CARD], HOUR, 2 * HOUR), other], seed=0)
    lab.run_until(2 * WEEK)
    assert lab.had_s("short") == pytest.approx(lab.had_s(other.user), rel=0.1)


def had(hours, lately=None, weight=1):
    return Use((hours if lately is None else lately) * HOUR / weight, weight=weight, week_s=hours * HOUR)


@pytest.mark.parametrize(
    ("others", "show_names", "rest"),
    [
        ({}, False, "."),
        ({"bo": had(4), "cy": had(7), "di": had(12)}, False, ", and the others who wait have had 4 to 12."),
        ({"bo": had(4), "di": had(12)}, True, ", and the others who wait have had 4 (bo) to 12 (di)."),
        ({"bo": had(0), "di": had(0)}, False, ", and the others who wait have had 0."),
        ({"bo": had(0.0123)}, False, ", and the other who waits has had 0.012."),
        (
            {"bo": had(4, lately=90)},
            False,
            ", and the other who waits has had 4. The order also goes by weights, and by how long ago each hour was.",
        ),
    ],
)
def test_a_standing_is_one_line(others, show_names, rest):
    line = Rivals({"ann": had(61.2), **others}, show_names=show_names).compared("ann", had(61.2))
    assert str(line) == f"You have had 61 GPU-hours this week{rest}"
