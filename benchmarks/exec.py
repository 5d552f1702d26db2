"""What `labpod exec` costs over Podman's own: scripts/bench exec"""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.stack.harness import TINY_SERVER, Demo, wait_for

from .figures import report, spread, timed_ms

ROUNDS = 21
# It times the command inside the workspace, where a user types it, once for each line that it reads.
TIMES = """
import subprocess, sys, time
for line in sys.stdin:
    began = time.perf_counter()
    subprocess.run(["labpod", "exec", line.strip(), "--", "true"], stdin=subprocess.DEVNULL, check=True)
    print(time.perf_counter() - began, flush=True)
"""


def main():
    with tempfile.TemporaryDirectory() as scratch, Demo(Path(scratch, "lab"), config=TINY_SERVER) as hub:
        user = hub.add_user()
        hub.start(user)
        job_id = hub.submit(user, "sleep", "9999", options={"size": "light"})
        wait_for(lambda: hub.job(user, job_id)["state"] == "running")
        container, timer = hub.container(user, f"job/{job_id}"), hub.popen(user, "python3", "-c", TIMES)
        ours_s, bare_s = [], []
        for _ in range(ROUNDS):
            print(job_id, file=timer.stdin, flush=True)
            ours_s.append(float(timer.stdout.readline()))
            bare_s.append(timed_ms(hub.podman.run, "exec", container, "true") / 1000)
        timer.communicate()
    more_s = statistics.median(ours_s) - statistics.median(bare_s)
    figures = (spread(ours_s, " s"), spread(bare_s, " s"), f"{more_s:+.2f} s")
    sys.exit(not report("labpod exec ID -- true, and podman exec", *figures, met=more_s <= 0.5))


if __name__ == "__main__":
    main()
