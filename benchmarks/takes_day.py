"""A day of six people on two cards, through the real scheduling code on the in-memory engine and its clock."""

import math
import random
import statistics
from dataclasses import dataclass, field

import pytest

from labpod_spawner.simulator.hostfile import devices_of
from tests.hosts import inventory_of
from tests.scheduling.lab import Clock, Lab

from .figures import report, spread

PEOPLE, DAY_S, STEP_S = 6, 8 * 3600, 5
CARDS = {"gpus": [{"name": "NVIDIA A100-SXM4-80GB", "memory_mb": 81920, "count": 2}]}
HEAVY = {"size": "heavy"}
MEDIAN_S, NINTH_DECILE_S, MEAN_PAUSE_S = 5 * 60, 32 * 60, 45 * 60
SIGMA = math.log(NINTH_DECILE_S / MEDIAN_S) / statistics.NormalDist().inv_cdf(0.9)
WAYS = {"scripts": "Scripts, on demand", "kernels": "Kernels, on demand", "heavy": "Heavy workspaces"}
MOST_GRANTED = 1.15
# The service's loops run at every step for this long after a run begins or ends, and otherwise once a minute.
CLOSE_LOOK_S = 90


@dataclass
class Tally:
    granted_s: float = 0
    computed_s: float = 0
    length_s: float = 0
    changed_s: float = 0
    kernels_ended: int = 0
    waits_s: list = field(default_factory=list)


def work_of(pick):
    """One person's pauses and runs: all that would begin within the day if they never had to wait."""
    work = []
    while sum(map(sum, work)) + (pause_s := pick.expovariate(1 / MEAN_PAUSE_S)) < DAY_S:
        work.append((pause_s, pick.lognormvariate(math.log(MEDIAN_S), SIGMA)))
    return work


def live(lab, user, way, work, tally):
    """One person's day. Each yield lets one step of time pass."""
    arrived = lab.clock.now
    if way == "heavy":
        lab.join_queue(user, HEAVY)
        while user not in lab.servers:
            yield
    else:
        lab.start(user, {**HEAVY, "on_demand": True})
    run, program, waited_s = lab.run_of(user), None, lab.clock.now - arrived
    lab.machine.servers[run.id].used_at = math.inf  # They type all day, so the workspace is never idle.
    for pause_s, length_s in work:
        yield from range(round(pause_s / STEP_S))
        asked, tally.changed_s = lab.clock.now, tally.length_s
        if program is None or program.state == "ended":
            tally.kernels_ended += way != "scripts" and program is not None
            program = lab.call_cuda(user, None if way == "scripts" else "work.ipynb")
        while program.state == "waits":
            yield
        tally.waits_s.append(waited_s + lab.clock.now - asked)
        waited_s = 0
        lab.machine.computing.add(run.id)
        for _ in range(math.ceil(length_s / STEP_S)):
            assert program.state == "computes", (user, program)
            tally.computed_s += STEP_S
            yield
        lab.machine.computing.discard(run.id)
        tally.changed_s = tally.length_s
        if way == "scripts":
            program.end()
    lab.stop(user)


def one_day(folder, way, seed):
    folder.mkdir()
    pick, tally, clock, over = random.Random(seed), Tally(), Clock(), object()
    with pytest.MonkeyPatch.context() as patch:
        clock.install(patch)
        lab = Lab(folder, clock, gpus_move=True)
        lab.machine.inventory = inventory_of(devices_of(CARDS))
        people = [live(lab, f"user-{number}", way, work_of(pick), tally) for number in range(PEOPLE)]
        while people := [each for each in people if next(each, over) is not over]:
            assert tally.length_s < 2 * PEOPLE * DAY_S, f"{lab.waiting()} never got a turn."
            if tally.length_s - tally.changed_s <= CLOSE_LOOK_S or tally.length_s % 60 == 0:
                lab.tick(0)
                cards = sum(len(run.grant.devices) for run in lab.table.live())
            clock.now += STEP_S
            tally.length_s += STEP_S
            tally.granted_s += STEP_S * cards
        lab.close()
    return tally


def day(folder, seeds):
    """Everyone does the same work in each way, and stays until it is done."""
    for way, name in WAYS.items():
        days = [one_day(folder / f"{way}-{seed}", way, seed) for seed in seeds]
        granted = [each.granted_s / each.computed_s for each in days]
        waits = [wait_s / 60 for each in days for wait_s in each.waits_s]
        yield report(
            name,
            f"granted over computing {spread(granted)}",
            f"{len(waits)} runs, of which {sum(each > 0.5 for each in waits) / len(waits):.0%} wait over 30 s",
            f"waits: mean {statistics.mean(waits):.1f}, median {statistics.median(waits):.1f}, "
            f"90th percentile {statistics.quantiles(waits, n=10)[-1]:.0f}, longest {max(waits):.0f} min",
            f"{sum(waits) / 60 / PEOPLE / len(days):.1f} h of waiting for each person",
            f"the last is done after {spread([each.length_s / 3600 for each in days], ' h', 1)}",
            f"{sum(each.kernels_ended for each in days)} idle kernels ended",
            met=max(granted) <= MOST_GRANTED if way == "scripts" else None,
        )
