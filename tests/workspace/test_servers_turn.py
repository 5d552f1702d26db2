"""A workspace's stop comes to an end while its server starts a child again and again."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from labpod_spawner import workspace

from ..stack.harness import PATIENCE_S, PROGRAMS, wait_for

# Its new child is there before the old one has ended, so no look at the processes finds none.
# It passes on its pid, since a child that it starts just before it ends has another parent.
SERVER = f"""
import os, signal, socket, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0 if os.path.exists("model.saved") else 1))
listener = socket.create_server(("127.0.0.1", 0))
open("port", "w").write(str(listener.getsockname()[1]))
subprocess.Popen([sys.executable, "-S", "{PROGRAMS}/keeps_a_worker.py"], stdout=subprocess.DEVNULL)
app = "trap 'touch told; while [ -e told ] && kill -0 $0; do sleep 0.05; done; exit' TERM; sleep 999 & wait"
while True:
    subprocess.Popen(["sh", "-c", app, str(os.getpid())])
    if os.path.exists("told"):
        os.remove("told")
    while not os.path.exists("told"):
        time.sleep(0.02)
"""
# Outside a container, they must keep to the test's own processes.
CONFINED = f"""
import os, subprocess, sys, time
from unittest.mock import patch
sys.path.append({str(Path(workspace.__file__).parents[1])!r})
from workspace import pod, processes, supervisor
patch.object(processes, "ancestors", lambda pid: set()).start()
patch.object(supervisor.Supervisor, "_rank_for_oom_killer").start()
server = [sys.executable, "-S", "-c", {SERVER!r}]
"""
ENGINES = {
    "podman": "sys.exit(supervisor.Supervisor(server[0], server).run(lambda: None, 999))",
    "kubernetes": """
import signal
processes.adopt_orphans()
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
process = subprocess.Popen(server)
while not told:
    time.sleep(0.05)
pod.main([open("port").read()])
process.terminate()
code = process.wait()
pod.Stop({os.getpid()}).finish(float("inf"))
sys.exit(code)
""",
}


@pytest.mark.parametrize("engine", ENGINES)
def test_the_server_gets_its_signal_once_the_programs_have_saved(tmp_path, engine):
    process = subprocess.Popen([sys.executable, "-S", "-c", CONFINED + ENGINES[engine]], cwd=tmp_path)
    try:
        wait_for((tmp_path / "model.running").exists)
        process.terminate()
        assert (process.wait(PATIENCE_S), (tmp_path / "model.saved").read_text()) == (0, "1")
    finally:
        if process.poll() is None:
            for each in (*psutil.Process(process.pid).children(recursive=True), process):
                with suppress(psutil.Error):
                    each.kill()
