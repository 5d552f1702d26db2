"""On a hub with no shares there is no guard to have monitors let go of a card, or to say who gave up on CUDA."""

import pytest

from .harness import BORROWED, Demo

# As jupyterlab-nvdashboard does, the server starts NVML and never shuts it down.
DASHBOARD = """
import ctypes
nvml = ctypes.CDLL("libnvidia-ml.so.1")
nvml.nvmlInit_v2(), nvml.nvmlInit_v2()
"""
START_NVML = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()"
SERVERS_NODES = """
import glob, os
print(*sorted({it for fd in glob.glob(f"/proc/{os.getppid()}/fd/*") if "/dev/nvidia" in (it := os.path.realpath(fd))}))
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("whole"), config='c.LabPod.gpu_modes = ["none", "whole"]') as demo:
        yield demo


def test_the_server_lets_go_a_monitor_is_ended_and_a_kernel_is_named_first(hub):
    user = hub.add_user()
    hub.start(user, {"gpu_mode": "none"}, "tiny")
    write = 'mkdir -p .jupyter && echo "$0" >.jupyter/jupyter_server_config.py'
    hub.run(user, "sh", "-c", write, DASHBOARD, server="tiny")
    hub.start(user, {"gpu_mode": "none"})
    assert "labpod-guard" not in hub.run(user, "cat", "/proc/self/mountinfo")

    def ask(method, **body):
        return hub.request(method, f"/services/labpod/api/gpu/{user}", json=body or None)

    kernel, watcher = hub.kernel(user), hub.kernel(user)
    kernel.run(f"data = 42; import sys; sys.path += {BORROWED.split(':')}; import gpu; gpu.uuids()")
    assert ask("PUT", size="heavy").status_code == 200
    assert "kernel" in hub.notice(user, "gpu_missed").lower()
    assert kernel.run(SERVERS_NODES) == "/dev/nvidia0 /dev/nvidiactl"

    monitor = hub.popen(user, "python3", "-u", "-c", f"{START_NVML}; print(); input()")
    monitor.stdout.readline()
    watchers_pid = int(watcher.run(f"{START_NVML}; import os; print(os.getpid())"))
    refused = ask("DELETE")
    assert (refused.status_code, [it["pid"] for it in refused.json()["holders"]]) == (409, [watchers_pid])
    assert monitor.poll() is None

    watcher.run("ctypes.CDLL('libnvidia-ml.so.1').nvmlShutdown()")
    assert ask("DELETE").json()["devices"] == []
    assert monitor.wait() == 143
    assert (kernel.run("print(data)"), kernel.run(SERVERS_NODES)) == ("42", "/dev/nvidiactl")
