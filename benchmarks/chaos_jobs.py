"""The chaos run's user who sends jobs, and its resizes of whichever share is running."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import requests

from tests.stack.home_folders import home_folder

USER = "sweeper"
AT_ONCE = 2
REQUESTS = [{"gpu_mode": "whole"}, {"size": "medium"}, {"size": "light"}]
SCRIPT = "echo $LABPOD_JOB_ID >>runs; sleep 0.5"
# The chaos run kills containers, so a job may fail with this.
KILLED = "It was killed"


class Sweeper(threading.Thread):
    """Judges each job by what its owner sees, and by the line that it adds to a file in the home."""

    def __init__(self, hub, seed, calm):
        super().__init__(daemon=True)
        self.hub, self.calm, self.chance = hub, calm, random.Random(f"{seed}{USER}")
        self.sent, self.resizes, self.finished = set(), Counter(), False
        hub.add_user(USER)

    def run(self):
        while not self.finished:
            time.sleep(0.3)
            with suppress(requests.RequestException, AssertionError):
                if not self.calm.is_set():
                    self.resize()
                    self.submit()

    def submit(self):
        if sum(not job["ended_at"] for job in self.hub.service(f"jobs/{USER}")["jobs"]) < AT_ONCE:
            self.sent.add(self.hub.submit(USER, "sh", "-c", SCRIPT, options=self.chance.choice(REQUESTS)))

    def resize(self):
        for each in self.hub.service("workspaces")["workspaces"]:
            if (each["state"], each["gpu_mode"]) == ("running", "shared"):
                answer = self.hub.resize(each["user"], gpu_memory_mb=self.chance.randrange(1000, 80000))
                self.resizes[answer.status_code] += 1

    def outcome(self):
        """Waits for every job, and returns the counts and the failures."""
        jobs = [self.hub.ended_job(USER, each) for each in sorted(self.sent)]
        file = home_folder(self.hub, USER) / "runs"
        runs = Counter(file.read_text().split())
        failed = [job for job in jobs if job["state"] != "succeeded"]
        lost = [job for job in jobs if job["state"] == "succeeded" and not runs[job["id"]]]
        lost += [job for job in failed if KILLED not in job["message"]]
        counts = {"jobs": len(jobs), "why jobs failed": dict(Counter(job["message"] for job in failed))}
        failures = {"lost jobs": len(lost), "jobs run twice": sum(count > 1 for count in runs.values())}
        return {**counts, "resizes by status": dict(self.resizes)}, failures
