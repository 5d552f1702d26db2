"""Idle cards and leases, with real JupyterLab and the real jupyterhub-idle-culler."""

import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from labpod_spawner.store.schema import grants

from .harness import Demo, wait_for
from .test_browser import wait_for_lab
from .test_queue import Webhook, wait_until_running, whole

IDLE_S = 20
CONFIG = f"""
c.LabPod.notice_webhook = "http://127.0.0.1:PORT/"
c.LabPod.unopened_timeout = 6
c.LabPod.group_policies = dict(idlers=dict(idle_gpu_timeout={IDLE_S}), lessees=dict(max_lease="4 s"))
c.LabPod.group_policies["renewers"] = dict(max_lease="2h")
c.JupyterHub.load_groups = dict(idlers=dict(users=[]), lessees=dict(users=[]), renewers=dict(users=[]))
"""
# It waits for each long kernel, so it takes next to no CPU, and it is in no notebook kernel.
TRAINING = "import gpu; gpu.use(); gpu.keep_busy()"
# A quarter of a core. It rests, since it is run ahead of everything else.
PREPROCESSING = """
import time
print("working", flush=True)
while True:
    until = time.process_time() + 0.02
    while time.process_time() < until: pass
    time.sleep(0.06)
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    webhook = Webhook()
    with Demo(
        tmp_path_factory.mktemp("reclaim"), config=CONFIG.replace("PORT", str(webhook.server_port))
    ) as demo:
        demo.webhook = webhook
        yield demo


def open_lab(hub, log_in, user):
    page = log_in(hub, user)
    page.goto(f"user/{user}/lab")
    wait_for_lab(page)
    return page


def toast(page, text):
    return page.locator(".Toastify__toast", has_text=text)


def test_jupyterlab_shows_vram_and_the_warning_and_an_idle_card_is_kept_once_then_reclaimed(hub, log_in):
    user = hub.add_user()
    hub.start(user, {"gpu_mode": "shared", "gpu_memory_mb": 4096})
    page = open_lab(hub, log_in, user)
    hub.kernel(user).run_on_gpu("gpu.allocate(3000); gpu.driver.cuMemAlloc(2**31)")
    expect(page.locator("#labpod-vram")).to_have_text("VRAM 3,200 / 4,096 MB")
    expect(toast(page, "asked for 2,048 MB")).to_be_visible()

    # Only now, since a busy machine can take longer than the idle timeout to get this far.
    hub.api("POST", "groups/idlers/users", json={"users": [user]})
    expect(toast(page, "Your GPU is idle")).to_be_visible()
    clicked_at = time.time()
    toast(page, "Your GPU is idle").get_by_text("I still need it").click()
    wait_for(lambda: hub.workspace(user)["notices"] == [])
    assert hub.figures(user)["idle_s"] <= time.time() - clicked_at + 1
    expect(toast(page, "Your GPU is idle")).to_be_visible()

    # The tab stays open, and the kernel still holds its memory.
    wait_for(lambda: not hub.workspace(user)["devices"])
    # JupyterLab's own late requests can lift one more warning, before these two.
    wait_for(lambda: hub.webhook.kinds_for(user)[-3:] == ["idle", "idle", "gpu_taken"])
    page.goto("hub/home")
    expect(page.locator("#labpod")).to_contain_text(
        "The GPU was taken back, because it was idle for 20 seconds"
    )


def test_overnight_work_is_spared_by_us_and_by_the_idle_culler(hub):
    workers = [hub.add_user() for _ in range(4)]
    for user, options in zip(
        workers, ({"gpu_mode": "shared"}, {"size": "light"}, whole(), whole()), strict=True
    ):
        hub.start(user, options)
    for user in workers[:2]:
        hub.popen(user, "python3", "-c", TRAINING)
    hub.kernel(workers[2]).start("import time; time.sleep(1000)")
    assert hub.popen(workers[3], "python3", "-c", PREPROCESSING).stdout.readline() == "working\n"
    hub.hurry(workers[3], PREPROCESSING)
    wait_for(lambda: all(hub.workspace(user)["vram_used_mb"] for user in workers[:2]))
    hub.api("POST", "groups/idlers/users", json={"users": workers})
    idler = hub.add_user()
    hub.start(idler, {"gpu_mode": "none"})

    culler = [
        sys.executable,
        "-m",
        "jupyterhub_idle_culler",
        f"--url={hub.url}/hub/api",
        "--timeout=25",
        "--cull-every=2",
    ]
    with subprocess.Popen(culler, env={"JUPYTERHUB_API_TOKEN": hub.token}) as process:
        try:
            # It began last, so by the time it is culled the others have outlived both timeouts.
            wait_for(lambda: hub.is_stopped(idler))
        finally:
            process.kill()
    assert [hub.server(user)["ready"] for user in workers] == [True] * 4
    assert [hub.webhook.kinds_for(user) for user in workers] == [[]] * 4


def test_a_refused_renewal_shows_its_reason_in_jupyterlab_and_the_warning_stays(hub, log_in):
    hub.start(user := hub.add_user(), whole(3))
    hub.api("POST", "groups/renewers/users", json={"users": [user]})
    hub.join_queue(waiter := hub.add_tiny_user(), whole())
    with hub.table.database.writing() as connection:
        connection.execute(update(grants).values(leased_at=time.time() - 110 * 60))
    page = open_lab(hub, log_in, user)
    warning = toast(page, "Your GPU lease is ending")
    warning.get_by_text("Renew").click()
    expect(toast(page, "Someone is waiting for a GPU")).to_be_visible()
    hub.request("DELETE", f"/services/labpod/api/queue/{waiter}")
    page.wait_for_timeout(1500)  # A notice that was closed takes a moment to go.
    warning.get_by_text("Renew").click()
    expect(warning).to_have_count(0)
    assert hub.workspace(user)["notices"] == []


def test_a_frozen_server_is_warned_and_reclaimed(hub):
    hub.start(user := hub.add_tiny_user(), whole())
    hub.run(user, "python3", "-S", "-c", "import os, signal; os.kill(-1, signal.SIGSTOP)")
    hub.api("POST", "groups/idlers/users", json={"users": [user]})
    hub.notice(user, "idle")
    assert "it was idle" in hub.notice(user, "gpu_taken")
    for container in hub.containers():  # It cannot take its SIGTERM, and would have a minute for that.
        hub.podman.run("kill", container["Id"])


def test_a_lease_can_be_renewed_only_while_nobody_waits(hub):
    user, waiter = hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(user, whole(3))
    hub.api("POST", "groups/renewers/users", json={"users": [user]})

    def renew():
        """With ten minutes of the lease left."""
        with hub.table.database.writing() as connection:
            connection.execute(update(grants).values(leased_at=time.time() - 110 * 60))
        wait_for(lambda: [notice["kind"] for notice in hub.workspace(user)["notices"]] == ["lease"])
        return hub.request("POST", f"/services/labpod/api/renew/{user}", hub.token_of(user))

    assert renew().ok
    wait_for(lambda: hub.workspace(user)["notices"] == [])
    hub.join_queue(waiter, whole())
    assert "Someone is waiting" in renew().json()["message"]
    hub.api("DELETE", "groups/renewers/users", json={"users": [user]})
    wait_for(lambda: hub.workspace(user)["notices"] == [])
    hub.api("POST", "groups/lessees/users", json={"users": [user]})
    wait_until_running(hub, waiter)
    assert "its time of 4 seconds ended" in hub.notice(user, "gpu_taken")


def test_an_unopened_automatic_start_yields_and_jupyterlab_says_the_gpu_is_here(hub, log_in):
    absent, present = hub.add_user(), hub.add_user()
    hub.join_queue(absent, whole(3))
    wait_until_running(hub, absent)
    hub.start(present, {"gpu_mode": "none"})
    hub.join_queue(present, whole())
    page = open_lab(hub, log_in, present)
    expect(toast(page, "Your GPU is here")).to_be_visible()
    assert "nobody opened it" in hub.workspace(absent)["message"]
