"""A share grows and shrinks under a live kernel."""

import signal

import pytest
from playwright.sync_api import expect

from labpod_spawner.engines.podman.cgroups import Cgroup

from .harness import Demo, wait_for
from .test_browser import wait_for_lab
from .test_queue import whole

# RAM then goes by the share's size, on any machine.
CONFIG = """
import labpod_spawner.engines.podman.spawner
labpod_spawner.engines.podman.spawner.host_memory_mb = lambda: 1024 * 1024
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("resize"), config=CONFIG) as demo:
        yield demo


def share(memory_mb):
    return {"gpu_mode": "shared", "gpu_memory_mb": memory_mb}


def test_one_click_on_the_notice_and_the_same_kernel_goes_on(hub, log_in):
    user = hub.add_user()
    hub.start(user, share(4096))
    kernel, page = hub.kernel(user), log_in(hub, user)
    page.goto(f"user/{user}/lab")
    wait_for_lab(page)
    too_much = "print(gpu.outcome(gpu.driver.cuMemAlloc, 3 * 2**30), kept)"
    assert kernel.run_on_gpu(f"kept = 42; gpu.allocate(2000); {too_much}") == "OUT_OF_MEMORY 42"
    page.get_by_role("button", name="Grow to 7 GB").click()
    expect(page.locator(".Toastify")).to_contain_text("Your share now has 7 GB")
    assert kernel.run(f"{too_much}; print(gpu.free_and_total_mb()[1])") == "SUCCESS 42\n7168"
    expect(page.locator("#labpod-vram")).to_contain_text("/ 7,168 MB")
    wait_for(lambda: hub.workspace(user)["last_refusal"] is None)

    page.goto(f"services/labpod/workspaces/{user}")
    assert kernel.run(too_much) == "OUT_OF_MEMORY 42"
    page.get_by_role("button", name="Grow to 11 GB").click()
    expect(page.locator("#labpod-facts")).to_contain_text("11,264 MB")
    for typed, told in (
        ("lots", "VRAM cap in MB: It must be a size"),
        ("4 GB", "5,272 MB is in use"),
        ("", "Give a new VRAM cap"),
    ):
        page.fill("#labpod-new-memory", typed)
        page.keyboard.press("Enter")
        expect(page.locator("#labpod-said")).to_contain_text(told)
    page.fill("#labpod-new-memory", " 6gb")
    page.fill("#labpod-new-compute", "40%")
    page.keyboard.press("Enter")
    for text in ("6,144 MB", "40%", "It could not follow the RAM"):
        expect(page.locator("#labpod-facts")).to_contain_text(text)
    assert kernel.run(too_much) == "OUT_OF_MEMORY 42"


def test_the_size_moves_ram_frees_room_for_the_queue_and_outlives_the_table(hub):
    user, hog, waiter = (hub.add_tiny_user() for _ in range(3))
    before = hub.start(user, share(10000))
    hub.start(hog, whole(2))
    assert hub.resize(hog, gpu_memory_mb=9000).status_code == 400
    assert hub.resize(user, hub.own_token(hog), gpu_memory_mb=9000).status_code == 404
    assert "of 61,440 MB" in hub.run(user, "labpod", "resize", "--memory", "60GB", "--compute", "60")
    grown = hub.figures(user)
    folders = Cgroup.of(hub.inspect(user)["State"]["Pid"]).folders
    limit = folders["memory"] / "memory.limit_in_bytes" if "memory" in folders else folders[""] / "memory.max"
    assert int(limit.read_text()) == grown["memory_limit_mb"] * 2**20 > 6 * before["memory_limit_mb"] * 2**20
    assert grown["shm_mb"] == before["shm_mb"]

    hub.join_queue(waiter, share(40000))
    refused = hub.resize(user, gpu_memory_mb=70000)
    assert (refused.status_code, refused.json()["max_gpu_memory_mb"]) == (409, 61440)
    hub.table.database.path.unlink()
    hub.restart("hub", signal.SIGTERM)
    kept = ("vram_limit_mb", "compute_percent", "memory_limit_mb", "shm_mb")
    assert [hub.figures(user)[key] for key in kept] == [grown[key] for key in kept]
    assert hub.workspace(waiter)["state"] == "queued"
    assert hub.resize(user, gpu_memory_mb="20 GB").json()["vram_limit_mb"] == 20480
    wait_for(lambda: hub.workspace(waiter)["devices"] == before["devices"])
    # The container's labels still have the size that it started with.
    hub.lose_table_and_journal()
    assert hub.figures(user)["vram_limit_mb"] == 20480
