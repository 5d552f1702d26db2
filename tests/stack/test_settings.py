"""A hub whose admin has set limits."""

import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from .cases import assert_refused
from .harness import BIN, Demo, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples/jupyterhub_config.py"
CPU_QUOTA = """
import os
v1 = "/sys/fs/cgroup/cpu/cpu.cfs_"
if os.path.exists(v1 + "quota_us"):
    quota, period = (open(v1 + name).read() for name in ("quota_us", "period_us"))
else:
    quota, period = open("/sys/fs/cgroup/cpu.max").read().split()
print(int(quota) / int(period))
"""


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    config = f"""
c.JupyterHub.base_url = "/lab/"
c.LabPod.gpu_modes = ["none", "whole"]
c.LabPod.max_gpu_count = 2
c.LabPodSpawner.mem_limit = "3G"
c.LabPodSpawner.cpu_limit = 2
c.LabPodSpawner.home_root = "{folder}/not/made/yet"
"""
    with Demo(folder, "eight-h100", config) as demo:
        yield demo


def test_rest_cannot_choose_a_mode_that_is_off(strict):
    told = "gpu_mode shared is not enabled here. It must be one of none, whole."
    assert_refused(strict, {"gpu_mode": "shared"}, told)


def test_limits_apply_and_a_missing_home_folder_is_made_writable(strict):
    user = strict.add_user()
    assert strict.start(user, {"gpu_mode": "whole", "gpu_count": 2})["shm_mb"] == 1536
    assert strict.python(user, CPU_QUOTA) == "2.0"
    file = {"type": "file", "format": "text", "content": "saved"}
    assert strict.request("PUT", f"/user/{user}/api/contents/note.txt", json=file).status_code == 201
    assert (strict.folder / "not/made/yet" / user / "note.txt").read_text() == "saved"

    told = strict.start_fails(user, {"gpu_mode": "whole"}, "another")
    assert "you already hold 2 of your limit of 2" in told
    strict.stop_everything()


def test_pages_show_only_enabled_modes_under_a_base_url(strict, log_in):
    user = strict.add_tiny_user()
    page = log_in(strict, user)
    page.click("#start")
    page.click("summary")
    modes = [radio.get_attribute("value") for radio in page.locator("[name=gpu_mode]").all()]
    assert modes == ["", "none", "whole"]
    expect(page.locator("#labpod-gpu_count-help")).to_contain_text("Your limit is 2")
    expect(page.locator("#labpod-size-light-now")).to_contain_text("nearest thing to Light")

    strict.start(user, {"size": "heavy"})
    page.goto("hub/home")
    page.click("#labpod-workspaces a")
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuemax", "81559")
    strict.stop_everything()


def test_a_wrong_setting_stops_the_hub_and_writes_nothing(tmp_path):
    (tmp_path / "jupyterhub_config.py").write_text(EXAMPLE.read_text() + "c.LabPod.max_gpu_cuont = 2\n")
    done = subprocess.run([BIN / "jupyterhub"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "c.LabPod has no setting max_gpu_cuont. Did you mean max_gpu_count?" in done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["jupyterhub_config.py"]


def test_the_demo_resumes_and_ctrl_c_leaves_nothing_running(tmp_path):
    demo = Demo(tmp_path, "no-gpu", 'c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}')
    user = demo.add_tiny_user()
    assert "This machine offers no GPU" in demo.start_fails(user, {"size": "light"})
    # The request ends at once here, which rolls back what the Hub has not committed.
    demo.start(user, {"gpu_mode": " None "})
    demo.run(user, "touch", "mine")
    demo.restart("podman")
    pids = [*map(demo.pid, ("hub", "podman", "service")), demo.inspect(user)["State"]["Pid"]]
    pids.append(int((tmp_path / "jupyterhub-proxy.pid").read_text()))
    assert demo.details["password"] in (tmp_path / "output.txt").read_text()
    demo.close()
    wait_for(lambda: not any(Path(f"/proc/{pid}/cwd").exists() for pid in pids))
    assert not (tmp_path / "demo.json").exists()

    demo.launch()
    with demo:
        wait_for(lambda: demo.is_stopped(user))
        assert demo.server(user)["user_options"] == {"gpu_mode": "none"}
        demo.start(user)
        assert "mine" in demo.run(user, "ls")
