"""How soon a Start or a take has a card that a job had borrowed, on the real Hub and Podman: scripts/bench loans"""

import re
import sys
import tempfile
import time

from tests.stack.harness import Demo, wait_for

from .figures import report, spread, timed_ms

CONFIG = """
c.LabPod.group_policies = {"borrowers": {"max_gpu_hours": 0}}
c.JupyterHub.load_groups = {"borrowers": {"users": ["borrower"]}}
c.Spawner.mem_limit = "1G"
"""
HEAVY, CARDS, ROUNDS, MOST_S = {"size": "heavy"}, 8, 9, 2


def lent(hub):
    """Waits until every card has a task that is ready for its SIGTERM, and returns their ids."""

    def ready():
        ids = [it.workload.job_id for it in hub.table.live() if it.grant.borrowed and it.state == "running"]
        logs = (hub.job_log("borrower", it).splitlines() for it in ids)
        return len(ids) == CARDS and all(lines and "begins" in lines[-1] for lines in logs) and ids

    return wait_for(ready)


def waited_s(hub, user, ask):
    """Returns the time from the request until its grant, less the time that the job took to save."""
    ids, began = lent(hub), time.time()
    ask()
    run = wait_for(
        lambda: next(
            (it for it in hub.table.live() if it.workload.account.name == user and it.grant.devices), None
        )
    )
    (gone,) = (it for it in ids if hub.job("borrower", it)["state"] == "queued")
    return run.granted_at - began - float(re.findall(r"in (\S+) s", hub.job_log("borrower", gone))[-1])


def main():
    with tempfile.TemporaryDirectory() as folder, Demo(folder, "eight-h100", CONFIG) as hub:
        user, starts, takes = hub.add_tiny_user(), [], []
        form = f"/hub/spawn/{user}/next"
        forms = [[timed_ms(hub.request, "GET", form) for _ in range(30)]]
        job = "python3", "/opt/programs/checkpointer.py"
        hub.submit(
            "borrower", *job, options=HEAVY, array="0-99", preemptible=True, environment={"SAVE_S": "1"}
        )
        lent(hub)
        forms.append([timed_ms(hub.request, "GET", form) for _ in range(30)])
        for _ in range(ROUNDS):
            starts.append(waited_s(hub, user, lambda: hub.start(user, HEAVY)))
            hub.stop(user)
        hub.start(user, {"gpu_mode": "none"})
        for _ in range(ROUNDS):
            takes.append(
                waited_s(
                    hub, user, lambda: hub.request("PUT", f"/services/labpod/api/gpu/{user}", json=HEAVY)
                )
            )
            wait_for(
                lambda: (
                    hub.workspace(user)["devices"]
                    and hub.request("DELETE", f"/services/labpod/api/gpu/{user}").ok
                )
            )
        hub.stop_everything()
    met = [
        report("A Start, beyond the job's time to save", spread(starts, " s"), met=max(starts) <= MOST_S),
        report("A take, the same", spread(takes, " s"), met=max(takes) <= MOST_S),
        report("The form on an empty hub, and with all cards lent", *(spread(it, " ms", 1) for it in forms)),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
