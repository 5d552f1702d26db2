"""Seeded weeks through the real scheduling pass, on 4 and 8 cards: scripts/bench fairness [WEEKS] [SEEDS]"""

import random
import statistics
import sys
from collections import Counter
from dataclasses import replace
from multiprocessing import Pool
from unittest.mock import patch

from labpod_spawner.core.planning import scheduler
from labpod_spawner.core.planning.fairness import Use
from tests.core.weeks import CARD, DAY, HOUR, POLICY, SHARE, WEEK, Habit, Weeks, whole

from .figures import report

MINUTE = 60
FIVE = [
    Habit("minutes", [CARD], MINUTE, 15 * MINUTE),
    Habit("days", [CARD], 12 * HOUR, DAY),
    Habit("pairs", [whole(2)], HOUR, DAY),
    Habit("shares", [SHARE], 10 * MINUTE, 8 * HOUR),
    Habit("weighty", [SHARE, CARD, whole(2)], MINUTE, DAY, groups=("double",)),
]
WEIGHTS = replace(POLICY, group_policies={"double": {"weight": 2}})
MOST_OFF, LEAST_BUSY = 0.1, 0.97


def by_turns(tickets, to_borrow=False):
    """The order of release 9f5405d: people take turns, whatever a turn costs."""
    rounds = Counter()

    def rank(ticket):
        rounds[ticket.waiter.user] += 1
        return (
            (2, ticket.protected_at)
            if ticket.protected_at
            else (3, rounds[ticket.waiter.user], ticket.served_at)
        )

    return sorted(tickets, key=rank)


def among_five(cards, weeks, seed, is_fair, visitor=None, every_s=2 * DAY):
    """Returns the five's hours over their parts, and the waits of a visitor who comes this often."""
    lab, chance = Weeks(cards, WEIGHTS, FIVE, seed), random.Random(seed)
    if not is_fair:
        lab.use = lambda user: Use()
    with patch.object(scheduler, "in_order", scheduler.in_order if is_fair else by_turns):
        for number in range(round(weeks * WEEK / every_s) if visitor else 0):
            lab.run_until((number + chance.random()) * every_s)
            lab.send(visitor)
        lab.run_until(weeks * WEEK)
        hours = {it.user: lab.had_s(it.user) for it in FIVE}
        while visitor and lab.has_work(visitor.user):
            lab.run_until(lab.now + HOUR)
    weights = {it.user: WEIGHTS.for_groups(it.groups).weight for it in FIVE}
    part = sum(hours.values()) / sum(weights.values())
    return [hours[user] / (part * weight) for user, weight in weights.items()], visitor and lab.waits[
        visitor.user
    ]


def with_borrowers(cards, weeks, seed):
    """Two sweeps borrow beyond a cap of one card, among three who come and go. Returns the figures of the loans."""
    sweeps = [
        Habit("long sweep", [CARD], 2 * HOUR, 12 * HOUR, preemptible=True),
        Habit("short sweep", [CARD, SHARE], 10 * MINUTE, 2 * HOUR, preemptible=True),
    ]
    others = [
        Habit(f"other {it}", [SHARE, CARD, whole(2)], 10 * MINUTE, 8 * HOUR, ("staff",)) for it in range(3)
    ]
    policy = replace(
        POLICY, max_gpu_count=1, max_compute_percent=100, group_policies={"staff": {"max_gpu_count": 2}}
    )
    lab, chance = Weeks(cards, policy, sweeps, seed), random.Random(seed)
    while lab.now < weeks * WEEK:
        lab.run_until(lab.now + chance.expovariate(1 / (3 * HOUR)))
        lab.send(chance.choice(others))
    lent = [lab.had_s(it.user, borrowed=True) for it in sweeps]
    return lab.in_use_s / (cards * lab.now), lab.granted_s / (cards * lab.now), lent[0] / sum(lent)


def in_hours(waits):
    return f"mean {statistics.fmean(waits) / HOUR:.2f} h, longest {max(waits) / HOUR:.1f} h"


def measure(pool, cards, weeks, seeds):
    def runs(is_fair, *visits):
        return pool.starmap(among_five, [(cards, weeks, seed, is_fair, *visits) for seed in seeds])

    rare = Habit("rare", [CARD], 30 * MINUTE, 2 * HOUR)
    ours, before = runs(True, rare), runs(False, rare)
    parts, parts_before = ([it for each, _ in found for it in each] for found in (ours, before))
    yield report(
        f"{cards} cards: each one's hours over their weight's part",
        *(f"{min(it):.2f} to {max(it):.2f}" for it in (parts, parts_before)),
        met=max(abs(it - 1) for it in parts) <= MOST_OFF,
    )
    waits, waits_before = ([it for _, each in found for it in each] for found in (ours, before))
    yield report(
        f"{cards} cards: the wait of someone who comes rarely",
        *map(in_hours, (waits, waits_before)),
        met=statistics.fmean(waits) <= statistics.fmean(waits_before),
    )
    large = Habit("large", [whole(cards)], HOUR, 4 * HOUR)
    waits, waits_before = (
        [it for _, each in runs(is_fair, large, WEEK) for it in each] for is_fair in (True, False)
    )
    yield report(
        f"{cards} cards: the wait for all cards",
        *map(in_hours, (waits, waits_before)),
        met=len(waits) == weeks * len(seeds),
    )
    in_use, granted, long_part = zip(
        *pool.starmap(with_borrowers, [(cards, weeks, it) for it in seeds]), strict=True
    )
    for name, found, met in (
        ("the time that cards are busy while preemptible work waits", in_use, min(in_use) >= LEAST_BUSY),
        ("the same, with a share as its part of a card", granted, None),
        ("the long sweep's part of what two sweeps borrow", long_part, None),
    ):
        yield report(f"{cards} cards: {name}", f"{min(found):.1%} to {max(found):.1%}", "", met=met)


def main(weeks=4, seeds=3):
    print("| Measure | By hours | By turns | |")
    with Pool() as pool:
        met = [it for cards in (4, 8) for it in measure(pool, cards, int(weeks), range(int(seeds)))]
    sys.exit(not all(met))


if __name__ == "__main__":
    main(*sys.argv[1:])
