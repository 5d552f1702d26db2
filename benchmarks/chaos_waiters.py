"""The chaos run's users who get every GPU through the queue, and keep it until it is taken back.

Each then waits for the next in the same workspace, or stops that first.
"""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import requests

# Each group's name is its one member's too.
GROUPS = ("idler-0", "idler-1", "leaser-0", "leaser-1")
LIMITS = {"idler": {"idle_gpu_timeout": 3}, "leaser": {"max_lease": 3}}
CONFIG = f"""
c.LabPod.group_policies = { {name: LIMITS[name.partition("-")[0]] for name in GROUPS} }
c.JupyterHub.load_groups = { {name: {"users": [name]} for name in GROUPS} }
"""
REQUESTS = [{"gpu_mode": "whole", "gpu_count": count} for count in (1, 2, 2)] + [{"size": "medium"}]
# What only a workspace that was running is told.
ENDINGS = {
    "idle for": "reclaimed idle",
    "its time of": "leases ended",
    "It was killed": "killed while running",
}


class Waiter(threading.Thread):
    """Judges each ticket by what its owner sees: it must run, unless its start was cancelled on purpose."""

    def __init__(self, hub, user, seed, calm):
        super().__init__(daemon=True)
        self.hub, self.user, self.calm = hub, user, calm
        self.chance = random.Random(f"{seed}{user}")
        self.counts, self.lost = Counter(), []
        self.is_waiting = self.was_cancelled = self.finished = False

    def run(self):
        while not self.finished:
            time.sleep(0.2)
            self.was_cancelled = False
            if self.calm.is_set() or (seen := self.look())["devices"]:
                continue
            if seen["state"] == "running" and not seen["queue_position"] and self.chance.random() < 0.5:
                with suppress(requests.RequestException):
                    self.hub.ask_to_stop(self.user)
            elif seen["state"] in ("stopped", "running") and self.join_queue():
                self.follow(taken_notices(seen))

    def join_queue(self):
        with suppress(requests.RequestException):
            path = f"/services/labpod/api/queue/{self.user}"
            return self.hub.request("POST", path, json=self.chance.choice(REQUESTS)).ok

    def look(self):
        while True:
            with suppress(requests.RequestException, AssertionError):
                return self.hub.workspace(self.user)
            time.sleep(0.3)

    def follow(self, earlier):
        self.is_waiting, has_run = True, False
        while not is_over(seen := self.look()):
            has_run |= seen["state"] == "running" and bool(seen["devices"])
            self.is_waiting = not has_run
            time.sleep(0.3)
        self.is_waiting = False
        said = str([seen["message"], *(it for it in taken_notices(seen) if it not in earlier)])
        ending = next((name for sign, name in ENDINGS.items() if sign in said), None)
        self.counts["tickets"] += 1
        if has_run or ending:
            self.counts.update(["served", ending or "ended otherwise"])
        elif self.was_cancelled:
            self.counts["cancelled on purpose"] += 1
        else:
            self.lost.append((time.strftime("%X"), self.user, seen["state"], seen["message"]))


def is_over(seen):
    """Whether a workspace neither has a GPU nor waits for one."""
    has_or_waits = seen["devices"] or seen["queue_position"] or seen["gpu"]["is_arriving"]
    return seen["state"] == "stopped" or (seen["state"] == "running" and not has_or_waits)


def taken_notices(seen):
    return [(each["id"], each["text"]) for each in seen["notices"] if each["kind"] == "gpu_taken"]
