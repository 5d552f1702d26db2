"""An upgrade from the last release, with workspaces and jobs running and people waiting."""

import re
import signal
from datetime import datetime, timedelta, timezone

from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.cli.selftest.loads import Load
from labpod_spawner.cli.selftest.rig import run_together

from .. import checkout
from ..store.conftest import new_key
from .harness import QUICK_PATH, Demo, wait_for
from .test_access import key_works
from .test_share import ProbeInside

API = "/services/labpod/api"


def test_what_the_last_release_runs_and_stored_carries_on(tmp_path):
    installed = checkout.last_release(tmp_path)
    environment = {"PYTHONPATH": f"{installed}:{QUICK_PATH}"}
    config = f"c.LabPodSpawner.home_root = '{tmp_path}/{{username}}'"
    with Demo(
        tmp_path / "demo", config=config, flags=["--image", built_image()], environment=environment
    ) as hub:
        sharer, holder, waiter = hub.add_user(), hub.add_tiny_user(), hub.add_tiny_user()
        hub.start(sharer, {"gpu_mode": "shared", "gpu_memory_mb": 1024})
        assert hub.resize(sharer, gpu_memory_mb=1536).ok
        own = hub.token_of(sharer)
        assert hub.request("POST", f"{API}/keep/{sharer}", own, json={"for": "1h"}).ok
        block = hub.request(
            "POST", f"/services/labpod/ssh/{sharer}", own, data={"public_key": new_key()}
        ).text
        (ssh_token,) = set(re.findall(r"\b[0-9a-f]{48}\b", block))
        start, end = ((datetime.now(timezone.utc) + timedelta(days)).isoformat() for days in (30, 31))
        assert hub.request(
            "POST", f"{API}/reservations", json={"name": "Fans", "start": start, "end": end}
        ).ok
        kernel = hub.kernel(sharer)
        kernel.run_on_gpu("gpu.allocate(500)")
        hub.start(holder, {"gpu_mode": "whole", "gpu_count": 2})
        hub.request("GET", f"/user/{holder}/write=thesis")
        hub.join_queue(waiter, {"gpu_mode": "whole"})
        sender, until_told = hub.add_tiny_user(), "echo begun; until [ -e go ]; do sleep 0.2; done; echo done"
        running = hub.submit(sender, "sh", "-c", until_told)
        wait_for(lambda: hub.job_log(sender, running))
        prints = "env", "HF_TOKEN=hf_abcdefgh12345678", "sh", "-c", "echo $HF_TOKEN $CUDA_HOME"
        waiting = hub.submit(
            sender, *prints, options={"gpu_mode": "whole"}, environment={"CUDA_HOME": "/cuda"}
        )
        assert "hf_abcdefgh" in str(hub.job(sender, waiting))
        before = wait_for(lambda: (found := hub.workspace(sharer))["vram_used_mb"] == 700 and found)
        assert before["kept_until"]

        # Now the checkout's own package is the one that is found.
        installed.rename(tmp_path / "replaced")
        hub.restart("hub", signal.SIGTERM)
        assert before.items() <= hub.workspace(sharer).items()
        assert [each["name"] for each in hub.service("reservations")["reservations"]] == ["Fans"]
        assert key_works(hub, sharer, ssh_token)
        assert kernel.run("print(gpu.outcome(gpu.driver.cuMemAlloc, 2**30))") == "OUT_OF_MEMORY"
        wait_for(lambda: hub.figures(sharer)["memory_used_mb"] and hub.figures(sharer)["home_used_mb"])
        assert hub.request("GET", f"/services/labpod/workspaces/{sharer}").ok
        assert "hf_abcdefgh" not in str(hub.service("jobs"))
        for method, body in (("PUT", {"size": "light"}), ("DELETE", None)):
            refusal = hub.request(method, f"{API}/gpu/{sharer}", own, json=body)
            assert (refusal.status_code, "cannot take or give back a GPU" in refusal.text) == (400, True)
        assert [hub.job(sender, each)["state"] for each in (running, waiting)] == ["running", "queued"]
        (tmp_path / sender / "go").touch()
        assert hub.ended_job(sender, running)["state"] == "succeeded"
        assert hub.job_log(sender, running) == "begun\ndone\n"
        hub.stop(holder)
        wait_for(lambda: hub.workspace(waiter)["state"] == "running")
        hub.stop(waiter)
        assert hub.ended_job(sender, waiting)["state"] == "succeeded"
        assert (tmp_path / sender / f"labpod-jobs/{waiting}.log").read_text() == "hf_abcdefgh12345678 /cuda\n"
        wait_for(lambda: len(hub.table.live()) == 1)
        assert hub.resize(sharer, gpu_memory_mb=4096).ok
        assert kernel.run("print(gpu.outcome(gpu.driver.cuMemAlloc, 2**30))") == "SUCCESS"
        assert len(hub.start(holder)["devices"]) == 2
        assert "thesis" in hub.request("GET", f"/user/{holder}/list").text

        newcomer = hub.add_tiny_user()
        beside = hub.start(newcomer, {"gpu_mode": "shared", "gpu_memory_mb": 1024, "compute_percent": 75})
        assert beside["devices"] == before["devices"]
        loads = [Load(25), Load(75)]
        probes = [
            [ProbeInside(hub, *each, guarded=True)] for each in zip((sharer, newcomer), loads, strict=True)
        ]
        old, new = (done.part for done in run_together(loads, probes, 3))
        assert old / (old + new) < 0.4
        hub.stop_everything()
        wait_for(hub.holds_nothing)
