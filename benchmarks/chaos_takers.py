"""The chaos run's users whose workspaces stay while GPUs come and go: by their own wish, or on demand."""

import random
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import requests

from labpod_spawner.cli.errors import CommandError
from tests.stack.harness import wait_for

USERS = ("taker", "demander-0", "demander-1")
CONFIG = "c.LabPod.gpu_linger = 1\n"
REQUESTS = [
    {"gpu_mode": "whole"},
    {"gpu_mode": "whole", "gpu_count": 2},
    {"size": "medium"},
    {"size": "light"},
]
NO_DEVICE = "100"
FAILURES = ("programs with no GPU", "programs ended wrongly")
# Its forked child has the card open too.
PROGRAM = """
import ctypes, os, sys, time
result = ctypes.CDLL("libcuda.so.1").cuInit(0)
print(result, flush=True)
child = os.fork()
time.sleep(float(sys.argv[1]))
if child:
    os.wait()
    print("done")
"""


class Taker(threading.Thread):
    """Runs one program after another. Each must get its GPU, and be ended only by a forced release or a fault."""

    def __init__(self, hub, user, seed, calm):
        super().__init__(daemon=True)
        self.hub, self.user, self.calm = hub, hub.add_user(user), calm
        self.chance, self.on_demand = random.Random(f"{seed}{user}"), user.startswith("demander")
        self.counts, self.failures, self.finished = Counter(), Counter(), False

    def run(self):
        while not self.finished:
            time.sleep(self.chance.uniform(0.2, 2))
            with suppress(requests.RequestException, AssertionError, CommandError, ValueError):
                if self.calm.is_set():
                    continue
                if self.hub.is_stopped(self.user):
                    options = self.chance.choice(REQUESTS) | {"on_demand": True} if self.on_demand else {}
                    self.hub.ask_to_start(self.user, options or {"gpu_mode": "none"})
                elif self.look()["state"] == "running":
                    self.run_a_program() if self.on_demand else self.take_and_release()

    def look(self):
        return self.hub.workspace(self.user)

    def gpu(self, method, **more):
        return self.hub.request(method, f"/services/labpod/api/gpu/{self.user}", **more)

    def begin(self, seconds):
        return self.hub.popen(self.user, "python3", "-S", "-c", PROGRAM, str(seconds))

    def run_a_program(self):
        container = self.hub.container(self.user)
        words = self.begin(self.chance.uniform(0, 1)).communicate()[0].split()
        self.counts["programs on demand"] += 1
        self.counts["of which waited"] += "Waiting" in words
        if "done" not in words:
            time.sleep(3)  # A container that was killed is still listed for a moment.
        if self.hub.container(self.user) == container:
            self.failures["programs with no GPU"] += NO_DEVICE in words
            self.failures["programs ended wrongly"] += "done" not in words
            if NO_DEVICE in words or "done" not in words:
                print("Failed:", time.strftime("%X"), self.user, *words, file=sys.stderr)

    def take_and_release(self):
        if self.gpu("PUT", json=self.chance.choice(REQUESTS)).ok:
            self.counts["takes"] += 1
            seen = wait_for(lambda: (it := self.look())["queue_position"] is None and it, 300, 0.3)
            if seen["devices"]:
                self.begin(60).stdout.readline()
                answer = self.gpu("DELETE")
                self.counts["releases refused"] += answer.status_code == 409
        self.counts["releases"] += self.gpu("DELETE", params={"force": "true"}).ok
