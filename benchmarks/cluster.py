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


def reads(hub):
    """Of nodes and pods, as the apiserver itself counts them."""
    counted = re.findall(
        r'^apiserver_request_total{.*resource="(?:nodes|pods)".*verb="LIST".*} (\d+)', hub.metrics(), re.M
    )
    return sum(map(int, counted))


def compare(small, large):
    sessions = {hub: logged_in(hub, "viewer") for hub in (small, large)}

    def view(hub):
        return timed_ms(sessions[hub], f"{hub.url}/hub/spawn")

    view(small), view(large)
    before = reads(large)
    yield report_growth("The form", [[view(small), view(large)] for _ in range(ROUNDS)])
    yield report(
        f"Lists asked of the apiserver in {ROUNDS} views",
        calls := reads(large) - before,
        met=calls == 0 < before,
    )

    def view_after_a_change(hub, number):
        hub.patch_node({"spec": {"unschedulable": number % 2 == 0}}, "node-0")
        time.sleep(1.5)
        return view(hub)

    rounds = [[view_after_a_change(hub, number) for hub in sessions] for number in range(21)]
    yield report_growth("The first view after a change", rounds)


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
