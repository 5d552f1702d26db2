"""Starts and stops workspaces on the real stack while things are killed. As root: python -m benchmarks.chaos

An observer reads Podman itself and counts cards booked twice. At the end nothing may be left, and every file that a
workspace wrote must still be in its home. Four users go through the queue, and may lose no ticket. Another
sends jobs, one only borrows, shares are resized, and three take and give back GPUs.
The workspaces run a tiny server in place of JupyterLab.
"""

import argparse
import json
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import requests
from podman import PodmanClient
from podman.errors import APIError

from labpod_spawner.cli.errors import CommandError
from labpod_spawner.engines.podman.cgroups import Cgroup
from labpod_spawner.simulator.hostfile import read_host
from tests.stack.harness import TINY_SERVER, Demo, Hub, wait_for
from tests.stack.home_folders import home_folder

from . import chaos_jobs, chaos_takers, chaos_waiters

USERS = 6
REQUESTS = [
    {"gpu_mode": "whole"},
    {"gpu_mode": "whole", "gpu_count": 2},
    {"size": "light"},
    {"size": "medium"},
    {"gpu_mode": "mig", "mig_profile": "3g.40gb"},
]
FAULTS = ["hub", "service", "podman", "podman", "container", "cancel", "table", "driver"]
# Places a request on what it read before the transaction, as code without BEGIN IMMEDIATE would.
WEAKENED = """
import time
from labpod_spawner.store.rows import IS_LIVE, read_runs
from labpod_spawner.store.runs import Runs
from labpod_spawner.store.tickets import read_tickets
create = Runs.create
def create_on_a_stale_read(runs, workload, choose, *more, **named):
    with runs._database.reading() as connection:
        chosen = choose(read_runs(connection, IS_LIVE), read_tickets(connection))
    time.sleep(1)
    return create(runs, workload, lambda *now: chosen, *more, **named)
Runs.create = create_on_a_stale_read
"""


class Observer(threading.Thread):
    """It believes the nodes that each running container has or keeps open, and the caps that their guards read."""

    def __init__(self, hub):
        super().__init__(daemon=True)
        self.hub, self.done, self.looks, self.double_bookings = hub, threading.Event(), 0, set()
        self.usable_mb = {
            each.nodes[-1]: each.memory_mb - each.reserved_mb for each in read_host(Path("lab"))
        }
        self.known = {}
        self.found_one = threading.Event()

    def run(self):
        with PodmanClient(base_url=self.hub.podman.url, timeout=10) as podman:
            while not self.done.wait(0.1):
                with suppress(APIError, OSError):
                    self.look(podman)

    def look(self, podman):
        # A list is not one instant, so only those that are in two lists in a row surely ran together.
        first, second = ({each.id for each in podman.containers.list()} for _ in range(2))
        for container in first & second - self.known.keys():
            self.known[container] = podman.containers.get(container).attrs
        # Nodes and caps change too, so only what two readings in a row both have counts.
        before, after = ({each: self.use_of(self.known[each]) for each in first & second} for _ in range(2))
        tenants = defaultdict(dict)
        for container in first & second:
            for node in before[container].keys() & after[container].keys():
                tenants[node][container] = min(before[container][node], after[container][node])
        self.looks += 1
        for node, caps in tenants.items():
            if sum(caps.values()) > self.usable_mb[node]:
                self.double_bookings.add((node, *sorted(caps)))
                self.found_one.set()

    def use_of(self, inspected):
        """Returns the MB that a container may have of each device."""
        pid, mounts = (
            inspected["State"]["Pid"],
            {it["Destination"]: it["Source"] for it in inspected["Mounts"]},
        )
        nodes = {node for node in self.usable_mb if os.path.exists(f"/proc/{pid}/root{node}")}
        with suppress(OSError, AttributeError):  # It, or a process, has just ended.
            for each in Cgroup.of(pid).file("memory.max").with_name("cgroup.procs").read_text().split():
                for link in Path(f"/proc/{each}/fd").iterdir():
                    nodes.add(os.readlink(link).removesuffix(" (deleted)"))
        nodes &= self.usable_mb.keys()
        cap_mb = cap_of(mounts.get("/run/labpod-guard"))
        return {
            node: cap_mb or self.usable_mb[node] for node in [it for it in nodes if "caps" in it] or nodes
        }


def cap_of(guard):
    return int.from_bytes(Path(guard, "turn").read_bytes()[8:16], sys.byteorder) // 2**20 if guard else 0


class Chaos:
    def __init__(self, hub, seed, cycles, waiters):
        self.hub, self.seed, self.cycles = hub, seed, cycles
        self.users = [hub.add_user(f"user-{number}") for number in range(USERS)]
        self.files, self.faults, self.recoveries_s = defaultdict(list), Counter(), []
        self.calm, self.resting = threading.Event(), threading.Barrier(USERS + 1)
        self.started, self.finished = [], False
        self.waiters = {name: chaos_waiters.Waiter(hub, name, seed, self.calm) for name in waiters}
        self.waiting_at_faults = []
        self.stay = lambda: None

    @property
    def completed(self):
        """Starts that gave a working server. Each is stopped again, by its user or by a fault."""
        return len(self.started) + sum(each.counts["served"] for each in self.waiters.values())

    def work(self, user):
        chance = random.Random(f"{self.seed}{user}")
        while not self.finished:
            with suppress(requests.RequestException, AssertionError):
                self.cycle(user, chance)
            time.sleep(chance.uniform(0, 0.3))
            if self.calm.is_set():
                self.resting.wait()
                self.resting.wait()

    def cycle(self, user, chance):
        hub, name = self.hub, f"file-{chance.getrandbits(48):x}"
        starting = hub.is_stopped(user)
        if starting and not hub.ask_to_start(user, chance.choice(REQUESTS)).ok:
            return
        wrote = name in hub.request("GET", f"/user/{user}/write={name}", allow_redirects=False).text.split()
        if wrote:
            self.files[user].append(name)
        if wrote and starting:
            self.started.append(user)
        time.sleep(chance.uniform(0, 0.5))
        self.stay()
        if not self.calm.is_set():
            hub.ask_to_stop(user)

    def inject(self, fault, chance):
        hub = self.hub
        self.waiting_at_faults.append(sum(each.is_waiting for each in self.waiters.values()))
        if fault in ("hub", "service", "podman"):
            hub.restart(fault)
        elif fault == "container":
            wait_for(lambda: self.kill_a_container(chance))
        elif fault == "cancel":
            wait_for(self.cancel_a_start, every_s=0.05)
        elif fault == "table":
            hub.table.database.path.unlink()
        else:
            hub.simulator.set_fault("fails")
            time.sleep(1)
            hub.simulator.set_fault("none")
        self.faults[fault] += 1

    def kill_a_container(self, chance):
        with suppress(ProcessLookupError, IndexError, CommandError):
            os.kill(
                chance.choice([each["Pid"] for each in self.hub.containers() if each["Pid"]]), signal.SIGKILL
            )
            return True

    def cancel_a_start(self):
        for user in self.hub.api("GET", "users", params={"state": "active"}):
            if user["pending"] == "spawn":
                if waiter := self.waiters.get(user["name"]):
                    waiter.was_cancelled = True
                return self.hub.ask_to_stop(user["name"]).ok

    def run(self, faults):
        chance = random.Random(self.seed)
        plan = [fault for _ in range(faults) for fault in chance.sample(FAULTS, len(FAULTS))][:faults]
        for waiter in self.waiters.values():
            waiter.start()
        with ThreadPoolExecutor(USERS) as threads:
            workers = [threads.submit(self.work, user) for user in self.users]
            try:
                for number, fault in enumerate(plan, 1):
                    wait_for(lambda: self.completed >= self.cycles * number / faults, 300)  # noqa: B023
                    time.sleep(chance.uniform(0, 0.5))
                    self.inject(fault, chance)
                    self.time_the_recovery()
                    if number % 25 == 0:
                        print(f"{number} faults. Lost tickets: {self.lost_tickets()}", file=sys.stderr)
            finally:
                self.finished = True
                self.resting.abort()
        for worker in workers:
            with suppress(threading.BrokenBarrierError):
                worker.result()
        for user in self.users:  # They rested with their workspaces running, and nothing takes those back.
            wait_for(lambda: self.hub.ask_to_stop(user).ok)  # noqa: B023
        # A ticket that never has its turn is as good as lost.
        finish(self.hub, self.waiters.values())

    def lost_tickets(self):
        return [each for waiter in self.waiters.values() for each in waiter.lost]

    def time_the_recovery(self):
        """From when the parts are back. Users finish what they were doing and then rest, so that a look is exact."""
        began = time.monotonic()
        self.calm.set()
        self.resting.wait(120)
        self.hub.wait_to_agree(180)  # Jobs go on meanwhile, which takes long on a busy machine.
        self.recoveries_s.append(time.monotonic() - began)
        self.calm.clear()
        self.resting.wait()

    def lost_files(self):
        return sum(
            not (home_folder(self.hub, user) / name).exists()
            for user, names in self.files.items()
            for name in names
        )


def finish(hub, people):
    """Lets each end what they are doing. If one cannot, says who has the cards and who waits."""
    for each in people:
        each.finished = True
    with suppress(AssertionError):
        wait_for(lambda: not any(each.is_alive() for each in people), 180)
    stuck = [each.user for each in people if each.is_alive()]
    runs = [(it.workload.account.name, it.state, it.grant_state, it.grant.cards) for it in hub.table.live()]
    assert not stuck, f"{stuck} did not finish. Runs: {runs}. Tickets: {hub.table.tickets.all()}"


def run_chaos(folder, seed, cycles, faults, weakened=False):
    with Demo(
        folder,
        config=TINY_SERVER
        + (WEAKENED if weakened else chaos_waiters.CONFIG + chaos_takers.CONFIG + chaos_jobs.CONFIG),
    ) as hub:
        observer, chaos = Observer(hub), Chaos(hub, seed, cycles, () if weakened else chaos_waiters.GROUPS)
        kinds = [chaos_jobs.Sweeper] + [chaos_jobs.Borrower] * (not weakened)
        senders = [kind(hub, seed, chaos.calm) for kind in kinds]
        if weakened:  # Containers boot in turn, so the first must still run when its rival has come up.
            chaos.stay = lambda: observer.found_one.wait(30)
        takers = [
            chaos_takers.Taker(hub, it, seed, chaos.calm) for it in (() if weakened else chaos_takers.USERS)
        ]
        for each in (observer, *senders, *takers):
            each.start()
        chaos.run(faults)
        finish(hub, (*senders, *takers))  # A program that never gets its GPU fails here.
        Hub.stop_everything(hub)  # But not the jobs.
        job_counts, job_failures = {}, Counter()
        for counts, failures in (each.outcome() for each in senders if not weakened):
            job_counts |= counts
            job_failures.update(failures)
        hub.stop_everything()
        hub.wait_to_agree()
        assert observer.is_alive()
        observer.done.set()
        for each in (*observer.double_bookings, *chaos.lost_tickets()):
            print("Failed:", each, file=sys.stderr)
        return {
            "cycles": chaos.completed,
            "faults": dict(chaos.faults),
            "queue": dict(sum((each.counts for each in chaos.waiters.values()), Counter())),
            "mean tickets at a fault": round(statistics.mean(chaos.waiting_at_faults), 1),
            **job_counts,
            "live workspaces": dict(sum((each.counts for each in takers), Counter())),
            "looks": observer.looks,
            "median recovery s": round(statistics.median(chaos.recoveries_s), 1),
            "slowest recovery s": round(max(chaos.recoveries_s), 1),
            "failures": {
                "double bookings": len(observer.double_bookings),
                "leaked grants": len(hub.table.live()),
                "leaked containers": len(hub.containers()),
                "leaked networks": len(hub.networks()),
                "lost files": chaos.lost_files(),
                "lost tickets": len(chaos.lost_tickets()),
                **job_failures,
                **{name: sum(each.failures[name] for each in takers) for name in chaos_takers.FAILURES},
            },
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 1, "cycles": 1000, "faults": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dir", help="keep the hub's folder here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = run_chaos(Path(options.dir or folder), options.seed, options.cycles, options.faults)
    print(json.dumps(result, indent=2))
    sys.exit(any(result["failures"].values()) or result["slowest recovery s"] > 10)


if __name__ == "__main__":
    main()
