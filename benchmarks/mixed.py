"""What a long, mixed queue and a full calendar cost everyone, beside an empty queue: scripts/bench mixed"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.stack.harness import TINY_SERVER, Demo, wait_for

from .figures import ratio, report, spread, timed_ms


class Load(NamedTuple):
    tickets: int
    reservations: int
    users: int


LOADS = {"lab": Load(1000, 200, users=100), "sweep": Load(193, 100, users=1)}
H100 = {"gpu_model": "H100"}
# Nobody in the queue can use the small card, so a start on it fits however long the queue is.
HOST = [
    {"name": "NVIDIA H100 80GB HBM3", "memory_mb": 81559, "count": 8, "reserved_mb": 480},
    {"name": "Tesla T4", "memory_mb": 15360, "reserved_mb": 444},
]
GROUPS = {
    "students": {"max_gpu_count": 1, "max_lease": "4 hours", "max_job_time": "8 hours"},
    "staff": {"max_gpu_count": 4, "max_lease": "3 days", "max_job_time": "2 days"},
    "guests": {"gpu_modes": ["none", "shared"], "max_gpu_memory_mb": 45000},
    "vision": {"max_gpu_count": 2, "max_job_time": "3 days"},
    "language": {"max_lease": "1 day"},
}
CONFIG = f"""{TINY_SERVER}
c.LabPod.max_lease = "12 hours"
c.Spawner.mem_limit = "512M"  # So that the cards decide, and not the RAM of the machine that runs this.
c.LabPod.group_policies = {GROUPS}
"""
# They fill the 8 large cards exactly.
HELD = [{"gpu_mode": "whole", "gpu_count": 2}, *[{"size": "heavy"}] * 4, *[{"size": "medium"}] * 2]
HELD += [{"size": "light"}] * 4
# The first has the most tickets, and the second has none.
ASKERS = {"user-0": "with tickets", "newcomer": "with none"}
TARGETS = {"The form": 2, "The form again": 2, "A submission": 2, "A start that fits": 2, "A CPU start": 1.2}
# The worst moment, at which the request itself must go through the queue afresh.
AFTER_A_STOP = "The form as their own GPU is freed", "A submission as a GPU is freed"


class Lab:
    """A hub whose large cards are all held, and the random load on it."""

    def __init__(self, hub, load, seed):
        self.hub, self.load, self.random = hub, load, random.Random(seed)
        self.users = [f"user-{number}" for number in range(load.users)]
        holders = [f"holder-{number}" for number in range(len(HELD))]
        hub.api("POST", "users", json={"usernames": [*self.users, *holders, "newcomer"]})
        for group in GROUPS:
            members = [user for user in self.users[1:] if self.random.random() < 0.25]
            hub.api("POST", f"groups/{group}", json={"users": members})
        for number, (user, options) in enumerate(zip(holders, HELD, strict=True)):
            if number % 2:
                hub.start(user, options | H100)
            else:
                hub.submit(user, "sleep", "9999", options=options | H100, time_limit=self._time_limit_s())
                self.settle(running=number + 1)

    def _options(self):
        pick = self.random
        share = {"gpu_memory_mb": pick.randrange(16, 72) * 1024, "compute_percent": pick.randrange(10, 90, 5)}
        return pick.choice(
            [
                {"size": pick.choice(["light", "medium", "heavy"]), **H100},
                {"gpu_mode": "whole", "gpu_count": pick.choice([1, 1, 2, 2, 3, 4, 8]), **H100},
                {"gpu_mode": "shared", **share},
            ]
        )

    def _time_limit_s(self):
        """From 10 minutes to a day, with as many short ones as long ones."""
        return 60 * round(10 * 144 ** self.random.random())

    def _post(self, path, body):
        """Returns None for what a limit or a clash refuses."""
        answer = self.hub.request("POST", f"/services/labpod/api/{path}", json=body)
        assert answer.status_code in (200, 400, 409), answer.text
        return answer.json() if answer.ok else None

    def submit(self, user=None):
        """By default for any user, of whom a few have most of the jobs. About one job in four is preemptible."""
        (user,) = (
            [user]
            if user
            else self.random.choices(self.users, [1 / n for n in range(2, 2 + self.load.users)])
        )
        body = {"command": ["sleep", "9999"], "options": self._options(), "time_limit": self._time_limit_s()}
        return self._post(f"jobs/{user}", body | {"preemptible": body["time_limit"] % 240 == 0})

    def cancel(self, user, job_id):
        self.hub.request("DELETE", f"/services/labpod/api/jobs/{user}/{job_id}").raise_for_status()

    def _book(self):
        pick = self.random
        start = datetime.now(timezone.utc) + timedelta(minutes=pick.randrange(120, 7 * 24 * 60))
        end, last = (
            start + timedelta(minutes=pick.randrange(30, 181, 15)),
            start + timedelta(weeks=pick.randint(8, 50)),
        )
        if pick.random() < 0.05:
            what = {"cards": [str(pick.randrange(8))]}
        else:
            what = {
                "group": pick.choice(list(GROUPS)),
                "count": pick.randint(1, 3),
                "options": self._options(),
            }
        times = {"start": start.isoformat(timespec="minutes"), "end": end.isoformat(timespec="minutes")}
        weeks = {"weekly_until": str(last.date()), "timezone": pick.choice(["UTC", "Europe/Berlin"])}
        return self._post("reservations", {"name": "A class", **what, **times, **weeks})

    def fill(self):
        """Books the reservations, and fills the queue. About half of the users wait with a workspace too."""
        booked = 0
        while booked < self.load.reservations:
            booked += bool(self._book())
        for user in self.users[1::2]:
            self._post(f"queue/{user}", self._options())
        self._top_up()

    def _top_up(self):
        while (missing := self.load.tickets - len(self.hub.table.tickets.all())) > 0:
            for _ in range(missing):
                self.submit()
            self.settle()

    def move(self):
        """Ends some work on the cards, so that the queue moves, and fills the queue again."""
        running = sorted(self.hub.table.live(), key=lambda run: run.created_at)
        workload = self.random.choice(running).workload
        if workload.is_job:
            self.cancel(workload.account.name, workload.job_id)
            self.hub.ended_job(workload.account.name, workload.job_id)
        else:
            self.hub.stop(workload.account.name)
        self.settle()
        self._top_up()

    def settle(self, running=0):
        """Waits until nothing has started or stopped for two of the dispatcher's looks."""

        def is_still():
            before = self.hub.table.live()
            time.sleep(0.9)
            return (
                len(before) >= running
                and self.hub.table.live() == before
                and all(run.state == "running" for run in before)
            )

        wait_for(is_still, 600)

    def change(self, user=None):
        """Returns the ms of a submission. Any one job is then cancelled, so only a long queue has changed."""
        job = None
        while not job:
            began = time.perf_counter()
            job = self.submit(user)
        took_ms = 1000 * (time.perf_counter() - began)
        if user not in (None, *self.users):
            self.cancel(user, job["id"])
            return took_ms
        waiting = [each.workload for each in self.hub.table.tickets.all() if each.workload.is_job]
        gone = self.random.choice([each for each in waiting if user in (None, each.account.name)])
        self.cancel(gone.account.name, gone.job_id)
        return took_ms

    def form_ms(self, user):
        path = f"/hub/api/users/{user}/labpod/form/"
        return timed_ms(lambda: self.hub.request("GET", path).raise_for_status())

    def start_ms(self, user, options):
        began = time.perf_counter()
        answer = self.hub.ask_to_start(user, options)
        assert answer.status_code == 201 or (answer.ok and self.hub.progress(user)[-1]["ready"]), answer.text
        took_ms = 1000 * (time.perf_counter() - began)
        self.hub.stop(user)
        return took_ms

    def one_round(self, user):
        """Each measure but "again" comes just after a change, so no earlier answer can be used for it."""
        for _ in range(2):
            self.change()
            yield "The form", self.form_ms(user)
            yield "The form again", self.form_ms(user)
            self.change()
            yield "A submission", self.change(user)
        self.change()
        yield "A start that fits", self.start_ms(user, {"gpu_mode": "whole", "gpu_model": "T4"})
        yield AFTER_A_STOP[0], self.form_ms(user)
        yield AFTER_A_STOP[1], self.change(user)
        self.settle()
        self.change()
        yield "A CPU start", self.start_ms(user, {"gpu_mode": "none"})

    def estimate_age_s(self):
        """How long a new job has no start time, when it comes while an earlier change is being worked out."""
        self.change()
        time.sleep(self.random.uniform(0, 2))
        began = time.monotonic()
        job = self.hub.submit(
            "newcomer", "true", options={"gpu_mode": "whole", "gpu_count": 8}, time_limit=600
        )
        wait_for(lambda: self.hub.job("newcomer", job)["starts_by"], 600, every_s=0.2)
        age_s = time.monotonic() - began
        self.cancel("newcomer", job)
        return age_s

    @contextmanager
    def paused(self):
        """What one hub works out in the background must not slow the other, which would flatter the ratio."""
        processes = [psutil.Process(self.hub.pid(name)) for name in ("hub", "service")]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()


def compare(empty, full, rounds):
    took_ms, began = defaultdict(list), time.time()
    for _ in range(rounds):
        full.move()
        for lab, other in ((full, empty), (empty, full)):
            with other.paused():
                time.sleep(0.5)
                for user in ASKERS:
                    for what, ms in lab.one_round(user):
                        took_ms[what, user, lab].append(ms)
    for what, target in (TARGETS | dict.fromkeys(AFTER_A_STOP)).items():
        for user, who in ASKERS.items():
            few, many = took_ms[what, user, empty], took_ms[what, user, full]
            over = ratio(many, few)
            cells = spread(few, " ms", 1), spread(many, " ms", 1), f"{over:.2f}"
            yield report(f"{what}, for a user {who}", *cells, met=target and over <= target)
    served = [run for run in full.hub.table.live_since(began) if run.created_at > began]
    report("Starts from the queue meanwhile", sum(run.from_queue or run.workload.is_job for run in served))


def under_load(full):
    ages_s = [full.estimate_age_s() for _ in range(5)]
    yield report("The age of an estimate", spread(ages_s, " s", 1), met=max(ages_s) <= 10)
    waiting = [job for job in full.hub.service("jobs")["jobs"] if job["state"] == "queued"]
    report(
        "Waiting jobs that have one", f"{sum(bool(job['starts_by']) for job in waiting)} of {len(waiting)}"
    )
    service = psutil.Process(full.hub.pid("service"))
    most_mb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.pid}/status").read_text())[1]) / 1024
    yield report("The service's memory, at its most", f"{most_mb:.0f} MB", met=most_mb <= 150)
    time.sleep(max(ages_s))
    report("The service's CPU, with nothing changing", f"{service.cpu_percent(60):.1f}%")


def run(folder, load, seed, rounds):
    (host := folder / "host.json").write_text(json.dumps({"gpus": HOST}))
    with Demo(folder / "empty", host, CONFIG) as one, Demo(folder / "full", host, CONFIG) as another:
        empty, full = Lab(one, load, seed), Lab(another, load, seed)
        full.fill()
        return [*compare(empty, full, rounds), *under_load(full)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", default=list(LOADS), help=" or ".join(LOADS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    options, met = parser.parse_args(), []
    for name in options.loads:
        print(f"{name}, seed {options.seed}: {LOADS[name]}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            met += run(Path(folder), LOADS[name], options.seed, options.rounds)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
