"""What the pass promises about loans, under seeded random loads."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from labpod_spawner.core.planning.borrowing import Borrowed

from .test_scheduler import has_room, is_overbooked
from .weeks import CARD, DAY, HOUR, POLICY, Habit, Weeks
from .world import share, whole

REQUESTS = [CARD, whole(2), share(20000), share(30000), share(50000)]


class Watched(Weeks):
    """Checks each pass by plain arithmetic."""

    seen = None

    def _pass(self):
        found = super()._pass()
        held = [job.held for job in self.jobs if job.held]
        starting = [turn.kept.grant for _, turn in found.turns if not turn.obstacle]
        assert not is_overbooked(self, [*(it.grant for it in held), *starting])
        waits = [(it.waiter.request, turn) for it, turn in found.turns if isinstance(turn.obstacle, Borrowed)]
        gone = {it.id for _, turn in waits for it in turn.obstacle.leaving}
        assert all(it.grant.borrowed and it.id not in found.owned for it in held if it.id in gone)
        later = [*(it.grant for it in held if it.id not in gone), *starting]
        assert not is_overbooked(self, [*later, *(turn.kept.grant for _, turn in waits)]), "Each then fits."
        for request, turn in waits[: len(waits) == 1]:
            for spared in turn.obstacle.leaving:
                cards = (self.inventory.by_uuid[it][0] for it in turn.kept.grant.cards)
                self.seen["could have stayed"] += all(
                    has_room(it, request, [*later, spared.grant]) for it in cards
                )
        self.seen.update(waits=len(waits), loans=sum(it.borrowed for it in starting), owned=len(found.owned))
        return found


@pytest.mark.parametrize("seed", range(3))
def test_no_card_is_overbooked_whoever_gives_way_makes_room_and_nobody_gives_way_in_vain(seed):
    sweeps = [Habit(name, REQUESTS, HOUR, 6 * HOUR, preemptible=True) for name in ("ann", "bob")]
    policy = replace(
        POLICY, max_gpu_count=1, max_gpu_memory_mb=50000, group_policies={"staff": {"max_gpu_count": 2}}
    )
    lab, chance = Watched(6, policy, sweeps, seed), random.Random(seed)
    lab.seen = Counter()
    while lab.now < 3 * DAY:
        lab.run_until(lab.now + chance.uniform(0, 3 * HOUR))
        lab.send(Habit(chance.choice(["cy", "di"]), REQUESTS, HOUR, 4 * HOUR, ("staff",)))
    assert (+lab.seen).keys() == {"waits", "loans", "owned"}, lab.seen
