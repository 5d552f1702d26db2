"""The form on a cluster of 200 declared nodes and 2,000 pods, beside one of 2: scripts/bench cluster"""

import re
import sys
import tempfile
import time
from pathlib import Path

from tests.stack.cluster import ClusterDemo
from tests.stack.harness import wait_for

from .figures import report, report_growth
from .history import logged_in, timed_ms

ROUNDS = 200
CARDS = 8


def declare(hub, nodes):
    """Ten pods on each, of which up to seven hold a card. Every other node has HAMi."""
    for number in range(nodes):
        hub.declare_node(f"node-{number}", CARDS, with_hami=number % 2 == 1)
        for index in range(10):
            limits = {"nvidia.com/gpu": 1} if index < number % CARDS else {"cpu": "1"}
            hub.add_strangers_pod(f"pod-{number}-{index}", f"node-{number}", limits)
    free = sum(CARDS - number % CARDS for number in range(nodes))
    wait_for(lambda: sum(each["state"] == "free" for each in hub.gpus()) == free, every_s=1)


def count_calls(hub):
    """For all that the Hub's account may touch, as the apiserver counts them. Watches renew by the clock."""
    resource = 'resource="(?:nodes|pods|events|persistentvolumeclaims)"'
    counted = re.findall(
        rf'^apiserver_request_total{{.*{resource}.*verb="(?!WATCH).*}} (\d+)', hub.metrics(), re.M
    )
    return sum(map(int, counted))


def compare(small, large):
    sessions = {hub: logged_in(hub, "viewer") for hub in (small, large)}

    def view(hub):
        return timed_ms(sessions[hub], f"{hub.url}/hub/spawn")

    view(small), view(large)
    before = count_calls(large)
    yield report_growth("The form", [[view(small), view(large)] for _ in range(ROUNDS)])
    for _ in range(10):
        timed_ms(sessions[large], f"{large.url}/services/labpod/")
    yield report(
        f"Calls to the apiserver in {ROUNDS} views of the form and 10 of the overview",
        calls := count_calls(large) - before,
        met=calls == 0,
    )

    def view_after_a_change(hub, number):
        hub.patch_node({"spec": {"unschedulable": number % 2 == 0}}, "node-0")
        time.sleep(1.5)
        return view(hub)

    rounds = [[view_after_a_change(hub, number) for hub in sessions] for number in range(21)]
    yield report_growth("The first view after a change", rounds)
    calls = count_calls(large) - before
    yield report(f"Calls counted for our own {len(rounds)} changes", calls, met=calls == len(rounds))


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        ClusterDemo(Path(folder, "small"), "no-gpu") as small,
        ClusterDemo(Path(folder, "large"), "no-gpu") as large,
    ):
        declare(small, 2)
        declare(large, 200)
        met = list(compare(small, large))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
