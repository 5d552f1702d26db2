"""What jobs and resizes cost, and what jobs save over a day: scripts/bench jobs"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.stack.harness import TINY_SERVER, Demo, wait_for

from .figures import report, report_growth, spread, timed_ms
from .waiters import FEW, MANY, WANTED

CONFIG = f"{TINY_SERVER}c.LabPod.max_queued = None"
ALL_CARDS = {"gpu_mode": "whole", "gpu_count": 3}
HEAVY = {"size": "heavy"}
ROUNDS = 21
# It allocates as soon as it can, and prints when that was.
RETRIES = """
import gpu, sys, time
gpu.use()
print(flush=True)
for line in sys.stdin:
    while (found := gpu.driver.cuMemAlloc(2**32))[0]:
        time.sleep(0.002)
    at = time.time()
    gpu.driver.cuMemFree(found[1])
    print(at, flush=True)
"""
# Three people's day, in hours from nine o'clock: when they leave, and each training run's start and length.
DAYS = {"ann": (8, [(2, 0.5), (5, 1)]), "bob": (9, [(1, 0.25), (3, 0.25), (7, 2)]), "cy": (7, [(4, 1)])}
SECONDS_PER_HOUR = 20


def handover(hub):
    """Each task needs every card, so each waits for the one before. It prints the time, and ends."""
    user = hub.add_user()
    sweep = hub.submit(user, "date", "+%s.%N", options=ALL_CARDS, array=f"0-{ROUNDS}")
    wait_for(lambda: hub.job(user, sweep)["ended_at"], 300, every_s=2)
    began = [float(hub.job_log(user, f"{sweep}_{index}")) for index in range(ROUNDS + 1)]
    gaps_s = [after - before for before, after in itertools.pairwise(began)]

    def bare_s():
        began = time.time()
        return float(hub.podman.run("run", "--rm", hub.details["image"], "date", "+%s.%N")) - began

    bare = [bare_s() for _ in range(ROUNDS)]
    more_s = statistics.median(gaps_s) - statistics.median(bare)
    what = "From one task's exit to the next one's first instruction, and a bare podman run"
    return report(what, spread(gaps_s, " s"), spread(bare, " s"), f"{more_s:+.2f} s", met=more_s <= 0.3)


def resizing(hub):
    user, took_s = hub.add_user(), []
    hub.start(user, {"gpu_mode": "shared", "gpu_memory_mb": 2048})
    program = hub.popen(user, "python3", "-c", RETRIES)
    assert program.stdout.readline() == "\n"
    for _ in range(ROUNDS):
        print(file=program.stdin, flush=True)
        time.sleep(0.5)
        began = time.time()
        assert hub.resize(user, gpu_memory_mb=8192).ok
        took_s.append(float(program.stdout.readline()) - began)
        wait_for(lambda: hub.resize(user, gpu_memory_mb=2048).ok)
    program.communicate()
    hub.stop(user)
    return report(
        "From a resize's request to an allocation",
        spread(took_s, " s", 3),
        met=0 < min(took_s) <= max(took_s) <= 1,
    )


def day(hub):
    """The same runs twice: in Heavy workspaces that last the day, and as jobs from CPU workspaces."""

    def live(way, name):
        user, began = f"{name}-{way}", time.monotonic()
        leaves_h, runs = DAYS[name]
        hub.start(hub.add_user(user), HEAVY if way == "heavy" else {})
        for start_h, length_h in [*runs, (leaves_h, 0)]:
            time.sleep(max(0, began + start_h * SECONDS_PER_HOUR - time.monotonic()))
            if length_h and way == "jobs":
                hub.submit(user, "sleep", str(length_h * SECONDS_PER_HOUR), options=HEAVY)
        hub.stop(user)

    hours = {}
    for way in ("jobs", "heavy"):
        with ThreadPoolExecutor(len(DAYS)) as threads:
            list(threads.map(live, [way] * len(DAYS), DAYS))
        wait_for(hub.holds_nothing)
        time.sleep(3)
        used = [each for each in hub.table.usage.since("", daily=False) if each.user.endswith(f"-{way}")]
        hours[way] = sum(each.seconds.granted_s for each in used) / SECONDS_PER_HOUR
    figures = (f"{each:.1f} h" for each in hours.values())
    return report(
        "GPU-hours granted in a day, with jobs and with Heavy",
        *figures,
        f"{hours['jobs'] / hours['heavy']:.2f}",
    )


def long_queue(folder):
    """Five users' sweeps wait, while one job has every card. So each of them is given a start time."""
    with (
        Demo(folder / "few", "eight-h100", CONFIG) as few,
        Demo(folder / "many", "eight-h100", CONFIG) as many,
    ):
        for hub, count in ((few, FEW), (many, MANY)):
            users = [hub.add_user(f"user-{number}") for number in range(5)]
            holder = hub.add_user()
            holding = hub.submit(holder, "sleep", "9999", options={"gpu_mode": "whole", "gpu_count": 8})
            wait_for(lambda: hub.job(holder, holding)["state"] == "running")  # noqa: B023
            for number in range(count):
                hub.submit(users[number % 5], "true", options=WANTED[number % len(WANTED)])
            hub.add_user("newcomer")

        def submit(hub):
            ids = []
            took_ms = timed_ms(lambda: ids.append(hub.submit("user-0", "true", options=HEAVY)))
            assert hub.request("DELETE", f"/services/labpod/api/jobs/user-0/{ids[0]}").ok
            return took_ms

        def form(hub):
            """Just after a change, so that the queue is gone through afresh."""
            submit(hub)
            time.sleep(0.05)
            return timed_ms(
                lambda: hub.request("GET", "/hub/api/users/newcomer/labpod/form/").raise_for_status()
            )

        def rounds(measure):
            return [[time.sleep(0.5) or measure(hub) for hub in (few, many)] for _ in range(2 * ROUNDS)]

        return all([report_growth("A submission", rounds(submit)), report_growth("The form", rounds(form))])


def large_sweep(folder):
    """Two hubs whose cards one job has. On one, a sweep of 10,000 waits."""
    with Demo(folder / "none", config=CONFIG) as none, Demo(folder / "sweep", config=CONFIG) as sweep:
        hubs, tokens = (none, sweep), {}
        for hub in hubs:
            holding = hub.submit(hub.add_user("ann"), "sleep", "9999", options=ALL_CARDS)
            wait_for(lambda: hub.job("ann", holding)["state"] == "running")  # noqa: B023
            tokens[hub] = hub.token_of(hub.add_user("newcomer")), hub.token_of("ann")

        def submit(**body):
            ids = []
            took_ms = timed_ms(lambda: ids.append(none.submit("ann", "true", options=HEAVY, **body)))
            assert none.request("DELETE", f"/services/labpod/api/jobs/ann/{ids[0]}").ok
            return took_ms

        def page(path):
            """Just after a change, so that nothing is remembered."""

            def measure(hub):
                hub.table.save_request(hub.table.owner_named("ann").account, "other", HEAVY, str(time.time()))
                return timed_ms(
                    lambda: hub.request("GET", path, tokens[hub]["jobs" in path]).raise_for_status()
                )

            return [[time.sleep(0.3) or measure(hub) for hub in hubs] for _ in range(2 * ROUNDS)]

        sweep.submit("ann", "true", options=HEAVY, array="0-9999")
        met = [
            report_growth("The form, beside a sweep", page("/hub/api/users/newcomer/labpod/form/"), 1.5),
            report_growth("The Jobs page, with a sweep", page("/services/labpod/jobs"), 1.5),
        ]
        rounds = [
            [time.sleep(0.3) or submit(array=it) for it in (None, f"{n}-{n + 9999}")]
            for n in range(2 * ROUNDS)
        ]
        return all([*met, report_growth("Submitting one job, and 10,000 tasks", rounds)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["handover", "resizing", "day", "queue", "sweep"])
    parts = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as scratch:
        with Demo(Path(scratch, "lab"), config=CONFIG) as hub:
            met = [part(hub) for part in (handover, resizing, day) if part.__name__ in parts]
        met += [
            it(Path(scratch))
            for name, it in {"queue": long_queue, "sweep": large_sweep}.items()
            if name in parts
        ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
