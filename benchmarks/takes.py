"""How soon a GPU comes to a running workspace, and what that saves over a day: scripts/bench takes"""

import argparse
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from tests.stack.harness import Demo, wait_for

from .figures import ratio, report, spread
from .starts import docker_hub, timed_start
from .takes_day import day
from .waiters import WANTED

# Nobody in the queue can use the small card, so a take of it fits however long the queue is.
HOST = [
    {"name": "NVIDIA H100 80GB HBM3", "memory_mb": 81559, "count": 8, "reserved_mb": 480},
    {"name": "Tesla T4", "memory_mb": 15360, "reserved_mb": 444},
]
H100, T4 = {"gpu_model": "H100"}, {"gpu_model": "T4"}
CONFIG = """
c.LabPod.max_queued = None
c.LabPod.max_gpu_count = 8
c.Spawner.environment = {}
c.Spawner.mem_limit = "1G"  # So that the cards decide, and not the RAM of the machine that runs this.
"""
SIZES = {
    "a whole card": {"gpu_mode": "whole", **T4},
    "a share": {"gpu_mode": "shared", "gpu_memory_mb": 8192, **T4},
}
WORKSPACES = 30
TAKE_S, HANDOVER_S, TIMES_FASTER = 0.3, 1, 10
# For each line, a new process runs the line's command, if it has one, and then starts CUDA and allocates. It prints
# when it began and when it had the memory, and ends.
PROGRAM = """
import ctypes, os, subprocess, sys, time
print(flush=True)
for line in sys.stdin:
    if os.fork() == 0:
        began = time.time()
        if line.split():
            subprocess.run(line.split(), check=True, capture_output=True)
        cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(2**30)) == 0
        print("times", began, time.time(), flush=True)
        os._exit(0)
    print("ended", os.wait()[1], flush=True)
"""


class Workspace:
    """A running JupyterLab with no GPU, and a program in it that allocates when it is told to."""

    def __init__(self, hub, options):
        self.hub, self.user = hub, hub.add_user()
        hub.start(self.user, options)
        self._token = hub.token_of(self.user)
        self._program = hub.popen(self.user, "python3", "-S", "-c", PROGRAM)
        assert self._program.stdout.readline() == "\n"

    def begin(self, command=""):
        print(command, file=self._program.stdin, flush=True)

    def times(self):
        """When the program began, and when it had its memory."""
        said = []
        while not (line := self._program.stdout.readline()).startswith("ended"):
            assert line, said
            said.append(line)
        assert line == "ended 0\n", said
        return [float(each) for line in said if line.startswith("times") for each in line.split()[1:]]

    def ask(self, method, **body):
        answer = self.hub.request(method, f"/services/labpod/api/gpu/{self.user}", self._token, **body)
        assert answer.status_code == 200, answer.text

    def close(self):
        self._program.communicate()
        self.hub.stop(self.user)


def by_rest(workspace, options):
    began = time.time()
    workspace.ask("PUT", json=options)
    workspace.begin()
    return workspace.times()[1] - began


def from_inside(workspace, command=""):
    workspace.begin(command)
    began, allocated = workspace.times()
    return allocated - began


def then_release(workspace, take):
    took_s = take(workspace)
    workspace.ask("DELETE")
    return took_s


def restart(hub, user):
    began = time.monotonic()
    hub.stop(user)
    timed_start(hub, user)
    return time.monotonic() - began


def interleaved(ways, rounds):
    """The first round fills caches, and is left out. The pauses let the service come to rest, as between two people."""
    times = [{name: time.sleep(0.7) or way() for name, way in ways.items()} for _ in range(rounds + 1)]
    return {name: [each[name] for each in times[1:]] for name in ways}


def taking(where, hub, theirs, rounds):
    user = theirs.add_user()
    for size, options in SIZES.items():
        plain, on_demand = (
            Workspace(hub, {"gpu_mode": "none"}),
            Workspace(hub, {**options, "on_demand": True}),
        )
        timed_start(theirs, user)
        ways = {
            "REST": partial(then_release, plain, partial(by_rest, options=options)),
            # With no flags, it takes what the workspace had last.
            "labpod gpu take": partial(then_release, plain, partial(from_inside, command="labpod gpu take")),
            "cuInit": partial(then_release, on_demand, from_inside),
            "DockerSpawner": partial(restart, theirs, user),
        }
        times = interleaved(ways, rounds)
        control = times.pop("DockerSpawner")
        for name, each in times.items():
            faster = ratio(control, each)
            met = ratio(each, [TAKE_S]) <= 1 and faster >= TIMES_FASTER
            figures = spread(each, " s", 3), spread(control, " s"), f"{faster:.1f}"
            yield report(f"{name}, {size}, {where}", *figures, met=met)
        plain.close(), on_demand.close(), theirs.stop(user)


def handover(where, hub, rounds):
    """Two workspaces on demand pass the small card back and forth. The next one's program waits in cuInit."""
    pair = [Workspace(hub, {**SIZES["a whole card"], "on_demand": True}) for _ in range(2)]
    from_inside(pair[0])
    took_s = []
    for number in range(rounds):
        holder, waiter = pair[:: -1 if number % 2 else 1]
        # A GPU that was taken by hand does not go back by itself.
        holder.ask("DELETE"), holder.ask("PUT", json={})
        waiter.begin()
        wait_for(lambda: any(it.workload.account.name == waiter.user for it in hub.table.tickets.all()))  # noqa: B023
        time.sleep(1)
        began = time.time()
        holder.ask("DELETE")
        took_s.append(waiter.times()[1] - began)
    for each in pair:
        each.close()
    met = min(took_s) > 0 and ratio(took_s, [HANDOVER_S]) <= 1
    yield report(f"From a release to the next waiter's allocation, {where}", spread(took_s, " s", 3), met=met)


def add_workspaces(hub, count):
    """Their servers are tiny, since the service's work does not depend on that."""
    for _ in range(count):
        hub.start(hub.add_tiny_user(), {"size": "heavy", "on_demand": True, **H100})


def add_queue(hub, waiters):
    hub.start(hub.add_tiny_user(), {"gpu_mode": "whole", "gpu_count": 8, **H100})
    names = [f"waiter-{number}" for number in range(waiters)]
    hub.api("POST", "users", json={"usernames": names})
    for number, name in enumerate(names):
        hub.join_queue(name, WANTED[number % len(WANTED)] | H100)


def resting(hub, count, window_s):
    time.sleep(10)
    percents = [psutil.Process(hub.pid("service")).cpu_percent(window_s) for _ in range(3)]
    return report(f"The service's CPU at rest, with {count} on demand", spread(percents, "%"))


def on_the_stack(folder, options):
    host = folder / "host.json"
    host.write_text(json.dumps({"gpus": HOST}))

    def timed(where):
        if "take" in options.parts:
            yield from taking(where, hub, theirs, options.rounds)
        if "handover" in options.parts:
            yield from handover(where, hub, options.rounds)

    with (
        Demo(folder / "ours", host, CONFIG) as hub,
        docker_hub(folder / "theirs", hub, hub.details["podman_url"]) as theirs,
    ):
        if "empty" in options.hubs:
            yield from timed("on an empty hub")
        if "full" not in options.hubs:
            return
        for count, more in ((1, 1), (WORKSPACES, WORKSPACES - 1)):
            add_workspaces(hub, more)
            if "rest" in options.parts:
                yield resting(hub, count, options.seconds)
        if {"take", "handover"} & {*options.parts}:
            add_queue(hub, options.waiters)
            yield from timed(f"beside {WORKSPACES} workspaces and {options.waiters:,} waiters")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rest", "take", "handover", "day"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--hubs", nargs="+", default=["empty", "full"], help="`rest` needs the full one")
    parser.add_argument("--waiters", type=int, default=1000, help="on the full hub")
    parser.add_argument("--seconds", type=int, default=20, help="of each of three windows at rest")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="one for each day")
    options, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        if {*options.parts} - {"day"}:
            met += on_the_stack(Path(scratch), options)
        if "day" in options.parts:
            met += day(Path(scratch), options.seeds)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
