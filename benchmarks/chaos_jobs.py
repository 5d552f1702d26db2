"""The chaos run's users who send jobs, and its resizes of whichever share is running."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import requests

from tests.stack.home_folders import home_folder

CONFIG = """
c.LabPod.group_policies["borrowers"] = {"max_gpu_hours": 0}
c.JupyterHub.load_groups["borrowers"] = {"users": []}
"""
AT_ONCE = 2
REQUESTS = [{"gpu_mode": "whole"}, {"size": "medium"}, {"size": "light"}]
NOTE = "echo $LABPOD_JOB_ID${LABPOD_TASK_ID:+_$LABPOD_TASK_ID} $LABPOD_ATTEMPT >>runs; "
# The first attempt of a job that may be tried again lasts until its time limit.
SCRIPT = NOTE + '[ "$0$LABPOD_ATTEMPT" != long1 ] || sleep 99; sleep 0.5'
LOAN = "trap 'sleep 1; exit' TERM; " + NOTE + "[ $LABPOD_ATTEMPT != 1 ] || { sleep 20 & wait; }"
KINDS = [
    {},
    {"array": "0-3%2"},
    {"requeue": 20, "time_limit": 3},
    {"array": "1,2", "requeue": 20, "time_limit": 3},
]


class Sweeper(threading.Thread):
    """Judges each job by what its owner sees, and by the line that it adds to a file in the home."""

    user = "sweeper"

    def __init__(self, hub, seed, calm):
        super().__init__(daemon=True)
        self.hub, self.calm, self.chance = hub, calm, random.Random(f"{seed}{self.user}")
        self.sent, self.resizes, self.finished = [], Counter(), False
        hub.add_user(self.user)

    def run(self):
        while not self.finished:
            time.sleep(0.3)
            with suppress(requests.RequestException, AssertionError):
                if not self.calm.is_set():
                    self.resize()
                    self.submit()

    def submit(self):
        if sum(not job["ended_at"] for job in self.hub.service(f"jobs/{self.user}")["jobs"]) < AT_ONCE:
            body = {"options": self.chance.choice(REQUESTS), **KINDS[len(self.sent) % len(KINDS)]}
            body[self.chance.choice(["after", "after_any", "name"])] = self.sent[-1] if self.sent else None
            self.sent.append(
                self.hub.submit(self.user, "sh", "-c", SCRIPT, "long" * ("requeue" in body), **body)
            )

    def resize(self):
        for each in self.hub.service("workspaces")["workspaces"]:
            if (each["state"], each["gpu_mode"]) == ("running", "shared"):
                answer = self.hub.resize(each["user"], gpu_memory_mb=self.chance.randrange(1000, 80000))
                self.resizes[answer.status_code] += 1

    def outcome(self):
        """Waits for every job, and returns the counts and the failures."""
        # A submission may have been taken though its answer was lost.
        sent = map(self.hub.table.jobs.get, map(str, itertools.count(1)))
        numbers = [
            job.id for job in itertools.takewhile(bool, sent) if job.workload.account.name == self.user
        ]
        whole = {job["id"]: job for job in (self.hub.ended_job(self.user, each) for each in numbers)}
        jobs = [job for job in whole.values() if not job["tasks"]]
        for sweep in (job for job in whole.values() if job["tasks"] and job["end_reason"] != "needed_job"):
            jobs += self.hub.service(f"jobs/{self.user}/{sweep['id']}/tasks")["tasks"]
        lines = (home_folder(self.hub, self.user) / "runs").read_text().splitlines()
        failed = [job for job in jobs if job["state"] != "succeeded"]
        lost = [
            job
            for job in jobs
            if job["state"] == "succeeded" and f"{job['id']} {job['attempt']}" not in lines
        ]
        # The chaos run kills containers.
        lost += [job for job in failed if job["end_reason"] not in ("killed", "needed_job")]
        early = [
            job
            for job in jobs
            for other in map(whole.get, job["after"] + job["after_any"])
            if job["attempts"]
            and (
                job["attempts"][0]["started_at"] < other["ended_at"]
                or (job["after"] and other["state"] != "succeeded")
            )
        ]
        counts = {
            "jobs": len(whole),
            "tasks": sum(job["task"] is not None for job in jobs),
            "further attempts": sum(job["attempt"] - 1 for job in jobs),
            "jobs that waited for another": sum(
                bool(job["after"] + job["after_any"]) for job in whole.values()
            ),
            "why jobs failed": dict(Counter(job["end_reason"] for job in failed)),
            "resizes by status": dict(self.resizes),
            "times that a job gave way": sum(
                it["end_reason"] == "gave_way" for job in jobs for it in job["attempts"]
            ),
        }
        failures = {"lost jobs": len(lost), "attempts run twice": len(lines) - len(set(lines))}
        return counts, {**failures, "jobs run too early": len(early)}


class Borrower(Sweeper):
    """Has no budget, so each task runs on a loan. Its first attempt is long, and takes a second to give way."""

    user = "borrower"

    def __init__(self, hub, seed, calm):
        super().__init__(hub, seed, calm)
        hub.api("POST", "groups/borrowers/users", json={"users": [self.user]})

    def resize(self):
        pass

    def submit(self):
        if all(job["ended_at"] for job in self.hub.service(f"jobs/{self.user}")["jobs"]):
            body = {"options": self.chance.choice(REQUESTS), "array": "0-1", "preemptible": True}
            self.sent.append(self.hub.submit(self.user, "sh", "-c", LOAN, **body))

    def outcome(self):
        counts, failures = super().outcome()
        kept = ("tasks", "times that a job gave way", "why jobs failed")
        return {"borrowers": {name: counts[name] for name in kept}}, failures
