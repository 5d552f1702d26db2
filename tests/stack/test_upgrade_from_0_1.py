"""A share that release 0.1 started, whose guard has files of format 1 and whose server lacks our extension."""

import signal
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.cli.selftest.loads import Load
from labpod_spawner.cli.selftest.rig import run_together
from labpod_spawner.scheduling.server import JupyterServer

from .. import checkout
from .harness import PATIENCE_S, QUICK_PATH, Demo, wait_for
from .test_cap import hold
from .test_share import ProbeInside

RELEASE = "712f74e"
SHARE = {"gpu_mode": "shared", "gpu_memory_mb": 1536, "compute_percent": 25}
ALLOCATES_1_GB = "print(gpu.outcome(gpu.driver.cuMemAlloc, 2**30))"
# That release's guard does not see the threads' stacks, and its simulated driver gives a module no memory.
TAKES_2_GB_UNSEEN = "gpu.driver.cuCtxSetLimit(gpu.driver.CUlimit.CU_LIMIT_STACK_SIZE, 2**31 // (108 * 2048))"


@pytest.mark.slow
def test_it_runs_on_under_its_cap_and_is_told_to_restart_for_the_rest(tmp_path, log_in):
    installed = checkout.last_release(tmp_path, RELEASE)
    environment = {"PYTHONPATH": f"{installed}:{QUICK_PATH}"}
    with Demo(tmp_path / "demo", flags=["--image", built_image()], environment=environment) as hub:
        hub.start(user := hub.add_user(), SHARE)
        kernel = hub.kernel(user)
        kernel.run_on_gpu("gpu.allocate(500)")
        before = wait_for(lambda: (found := hub.workspace(user))["vram_used_mb"] == 700 and found)

        installed.rename(tmp_path / "replaced")
        log_length = len(hub.log)
        hub.restart("hub", signal.SIGTERM)
        wait_for(lambda: before.items() <= hub.workspace(user).items())
        assert kernel.run(ALLOCATES_1_GB) == "OUT_OF_MEMORY"

        # The pacer keeps it to about its part beside a share of today's.
        newcomer = hub.add_tiny_user()
        assert hub.start(newcomer, {**SHARE, "compute_percent": 75})["devices"] == before["devices"]
        loads = [Load(25), Load(75)]
        probes = [
            [ProbeInside(hub, *each, guarded=True)] for each in zip((user, newcomer), loads, strict=True)
        ]
        old, new = (done.part for done in run_together(loads, probes, 6))
        assert 0.1 < old / (old + new) < 0.4

        assert hold(hub, user, TAKES_2_GB_UNSEEN).wait(PATIENCE_S) == 137
        assert "its largest GPU process was ended" in wait_for(lambda: hub.workspace(user)["message"])
        assert hub.python(user, f"import gpu; gpu.use(); {ALLOCATES_1_GB}").endswith("OUT_OF_MEMORY")

        assert hub.resize(user, gpu_memory_mb=2048).ok
        assert [kernel.run(ALLOCATES_1_GB) for _ in range(2)] == ["SUCCESS", "OUT_OF_MEMORY"]
        page = log_in(hub, user)
        page.goto(f"services/labpod/workspaces/{user}")
        expect(page.locator("#labpod-ssh")).to_contain_text("stop it and start it again")
        assert kernel.run(ALLOCATES_1_GB) == "OUT_OF_MEMORY"

        # Its busy kernel counts as use.
        kernel.start("import time; time.sleep(600)")
        server = JupyterServer(urlsplit(hub.url).port, f"/user/{user}/", hub.token)
        wait_for(lambda: server.last_used(later := time.time() + 3600) == later)
        assert "Traceback" not in hub.log[log_length:]

        hub.stop(user)
        hub.start(user)
        assert hub.resize(user, gpu_memory_mb=4096).ok
        hub.stop_everything()
        wait_for(hub.holds_nothing)
