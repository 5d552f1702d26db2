"""Replays a trace of GPU requests through our placement and queue: python -m benchmarks.trace TRACE.csv [CARDS...]

The file has the columns creation_time, deletion_time, num_gpu and gpu_milli, as Alibaba's openb traces do.
"""

import csv
import heapq
import statistics
import sys
from dataclasses import replace

from labpod_spawner.core.grant import Defaults
from labpod_spawner.core.inventory import Card, Inventory
from labpod_spawner.core.policy import Policy
from labpod_spawner.core.pool import Pool
from labpod_spawner.core.queue import Waiter, plan
from labpod_spawner.core.request import Request

CARD_MB = 80_000
# The trace has one figure for a share, which here is its memory. So compute must not bind first.
POLICY = Policy(gpu_modes=("whole", "shared"), compute_overcommit=100)
DEFAULTS = Defaults("image", host_memory_mb=2**20)
TARGETS = {32: 78, 48: 97}


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["creation_time"]))
    for number, row in enumerate(rows):
        milli, began = int(row["gpu_milli"]), int(row["creation_time"])
        request = Request(gpu_mode="whole", gpu_count=int(row["num_gpu"]))
        if milli < 1000:
            request = Request(gpu_mode="shared", gpu_memory_mb=CARD_MB * milli // 1000, compute_percent=1)
        yield began, int(row["deletion_time"]) - began, Waiter(str(number), request, POLICY)


def starting(line, inventory, held):
    """Those that can start now. The plan is followed only while there is room for anyone who is left in it."""
    pool = Pool.of(inventory, POLICY, held, None)
    room_mb = {card.uuid: pool.share_room(card)[0] for card in inventory.cards}
    needs_mb = [job[2].request.gpu_memory_mb or CARD_MB for job in line]
    going, turns = [], plan((job[2] for job in line), inventory, held, DEFAULTS)
    for place, job in enumerate(line):
        if max(room_mb.values()) < min(needs_mb[place:]):
            break
        if kept := (turn := next(turns)).kept:
            for uuid in kept.grant.cards:
                room_mb[uuid] -= CARD_MB if turn.obstacle else needs_mb[place]
        if not turn.obstacle:
            going.append((job, kept))
    return going


def replay(jobs, cards, queue):
    """The wait of each job that ran. `queue` is None, which drops what does not fit, "strict" or "ours"."""
    inventory = Inventory(tuple(Card(f"GPU-{index}", index, "Card", CARD_MB) for index in range(cards)))
    arrivals, running, line, waits = list(reversed(jobs)), [], [], []
    while arrivals or line:
        if running and (not arrivals or running[0][0] <= arrivals[-1][0]):
            now = heapq.heappop(running)[0]
        else:
            line.append(arrivals.pop())
            now = line[-1][0]
        while line:
            going = starting(
                line[:1] if queue == "strict" else line, inventory, [each[2] for each in running]
            )
            for job, held in going:
                line.remove(job)
                waits.append(now - job[0])
                heapq.heappush(running, (now + job[1], held.user, replace(held, for_ticket=False)))
            if not going or queue != "strict":
                break
        if queue is None:
            line.clear()
    return waits


def main(path):
    jobs, met = list(read(path)), True
    for cards, target in TARGETS.items():
        at_once = 100 * len(replay(jobs, cards, None)) / len(jobs)
        print(f"{cards} cards, no queue: {at_once:.1f}% start at once (target {target}%)", flush=True)
        met &= at_once >= target
    for cards in map(int, sys.argv[2:] or [48]):
        means = []
        for queue in ("ours", "strict"):
            hours = sorted(wait / 3600 for wait in replay(jobs, cards, queue))
            means.append(statistics.fmean(hours))
            figures = f"mean {means[-1]:.3f} h, p95 {hours[len(hours) * 95 // 100]:.2f} h, longest {hours[-1]:.1f} h"
            print(f"{cards} cards, {queue} queue: {figures}", flush=True)
        met &= means[0] < means[1]
    sys.exit(not met)


if __name__ == "__main__":
    main(sys.argv[1])
