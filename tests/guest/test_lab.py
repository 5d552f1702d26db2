"""The install page and the operations page, as written, on Debian 12 with rootful Podman. The tests go in order."""

import csv
import io
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests
from playwright.sync_api import expect

from .. import pages
from ..stack.harness import PROGRAMS
from ..stack.test_browser import START, wait_for_lab
from . import cases
from .cases import inside
from .disks import ADMIN, LAB
from .machine import PATIENCE_S, Guest, eventually

FOLDER = "/srv/labpod"
DOCTOR = f"sudo /opt/labpod/bin/labpod-spawner doctor -f {FOLDER}/jupyterhub_config.py"
VOLUMES = "/var/lib/containers/storage/volumes"
HOMES = "/var/lib/containers/labpod-storage/_homes"
WAIT = {"timeout": 1000 * PATIENCE_S}
TAKE_VRAM = """
import ctypes
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(1000 * 2**20)) == 0
"""
MORE_SETTINGS = """
c.LabPodSpawner.home_quota = "100M"
c.LabPodSpawner.layer_quota = "200M"
c.LabPod.group_policies = {"students": {"gpu_modes": ["none"]}}
"""


def configure(guest, settings):
    guest.shell(f"echo {shlex.quote(settings)} | sudo tee -a {FOLDER}/jupyterhub_config.py")
    guest.shell("sudo systemctl restart labpod-hub")
    guest.wait_for_hub()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Guest(LAB, tmp_path_factory.mktemp("lab")) as guest:
        guest.podman_command = "sudo podman"
        _, write, start = pages.blocks("install.md", "A new hub")
        guest.said = cases.follow(guest, f"{write}\n{start}", FOLDER)
        yield guest


def start_light_in_browser(lab, log_in):
    page = log_in(lab, "bo", ignore_https_errors=True)
    page.click("#start")
    page.check("#labpod-size-light")
    page.click(START)
    wait_for_lab(page)
    return page


def test_the_pages_commands_all_succeed_and_doctor_finds_nothing(lab):
    cases.assert_healthy(lab.said)
    assert "passed  take whole:" in lab.said
    # An emulated processor can be too slow to measure a share, and selftest then says so.
    assert re.search(r"^passed +cap: linear memory", lab.said, re.M)
    assert lab.shell("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    refused = {"auth": {"username": "bo", "password": "not it"}}
    assert lab.request("POST", "/hub/api/users/bo/tokens", "none", json=refused).status_code == 403


def test_a_researcher_trains_and_resumes_after_a_reboot(lab, log_in):
    page = start_light_in_browser(lab, log_in)
    expect(page.locator("#labpod-vram")).to_contain_text("VRAM 0 /", **WAIT)
    kernel, training = lab.kernel("bo"), (PROGRAMS / "train.py").read_text()
    kernel.run(TAKE_VRAM)
    expect(page.locator("#labpod-vram")).to_contain_text("VRAM 1,200 /", **WAIT)
    epoch, loss = kernel.run(training).split()
    assert epoch == "2"
    page.screenshot(path=lab.folder / "lab.png")
    page.close()

    script = "echo attempt $LABPOD_ATTEMPT; [ $LABPOD_ATTEMPT = 2 ] || exec sleep 9999"
    job_id = lab.submit("bo", "sh", "-c", script, options={"size": "light"}, requeue=1)
    eventually(lambda: "attempt 1" in lab.job_log("bo", job_id))

    # The Hub's folder is on a disk that is mounted late.
    lab.reboot()
    lab.wait_for_hub()
    eventually(lambda: lab.is_stopped("bo"))
    home = log_in(lab, "bo", ignore_https_errors=True)
    expect(home.locator("#labpod")).to_contain_text("It stopped because the machine restarted", **WAIT)
    home.close()
    assert lab.shell("systemctl show --property=NRestarts --value labpod-proxy") == "0"
    job = lab.ended_job("bo", job_id)
    assert [each["end_reason"] for each in job["attempts"]] == ["machine_restarted", None]
    assert (job["state"], job["attempts"][0]["peak_memory_mb"] > 0) == ("succeeded", True)
    start_light_in_browser(lab, log_in).close()
    epoch, later_loss = lab.kernel("bo").run(training).split()
    assert (epoch, float(later_loss) < float(loss)) == ("4", True)
    lab.stop("bo")


def test_a_kernels_websocket_stays_open_through_a_restart_of_the_hub(lab):
    lab.start(ADMIN)
    kernel = lab.kernel(ADMIN)
    with kernel.connect() as channels:
        kernel.run("answer = 42", over=channels)
        configure(lab, cases.SETTINGS + MORE_SETTINGS)
        assert kernel.run("print(answer)", over=channels) == "42"


def test_a_proxy_that_is_killed_comes_back_with_its_routes(lab):
    before = lab.shell("systemctl show --property=MainPID --value labpod-hub")
    lab.shell("sudo systemctl kill --signal=KILL labpod-proxy")
    eventually(lambda: lab.shell("systemctl show --property=MainPID --value labpod-hub") not in (before, "0"))
    lab.wait_for_hub()
    assert lab.request("GET", f"/user/{ADMIN}/api/status").ok
    lab.stop(ADMIN)


def test_limits_hold_and_are_explained(lab):
    cases.check_limits(lab)


def test_a_quota_stops_only_whoever_reached_it(lab):
    assert "passed  quota: Each home is limited to 100 MB" in lab.shell(DOCTOR)
    hog, neighbour = lab.add_user("tiny-hog"), lab.add_user("tiny-neighbour")
    # Files from before the quota count too, here in a volume that is moved at the start.
    # If the link were followed, the neighbour's would as well.
    old = f"{VOLUMES}/labpod-home-{hog}/_data"
    lab.shell(f"sudo podman volume create labpod-home-{hog} && sudo mkdir {old}/data")
    lab.shell(
        f"sudo sh -c 'head -c 60M /dev/zero >{old}/data/old; ln -s {VOLUMES} {old}/link; chown -hR 1000:100 {old}'"
    )
    for user in (neighbour, hog):
        lab.start(user)
    assert "No space left" in lab.attempt(inside(lab, hog, "head -c 60M /dev/zero >new")).stderr
    # The figure follows the colon once the home has been measured.
    eventually(lambda: "Your home is full: " in lab.notice(hog, "disk"))
    assert lab.figures(hog)["home_limit_mb"] == 100
    assert "No space left" in lab.attempt(inside(lab, hog, "head -c 300M /dev/zero >/tmp/large")).stderr
    lab.shell(inside(lab, neighbour, "head -c 60M /dev/zero >new && head -c 100M /dev/zero >/tmp/large"))
    assert lab.figures(neighbour)["notices"] == []

    lab.stop(hog)
    lab.start(hog)
    lab.shell(inside(lab, hog, "rm data/old"))
    eventually(lambda: lab.figures(hog)["notices"] == [])
    lab.stop_everything()


def test_a_power_cut_in_the_middle_of_starts_leaves_homes_table_and_queue_whole(lab):
    holders = [lab.add_user(f"tiny-holder-{number}") for number in range(2)]
    starters = [lab.add_user(f"tiny-starter-{number}") for number in range(4)]
    waiters = [lab.add_user(f"tiny-waiter-{number}") for number in range(3)]
    for user in holders:
        lab.start(user, {"size": "heavy"})
        lab.shell(inside(lab, user, f"echo {user} >thesis && sync thesis ."))
    for user in waiters:
        lab.join_queue(user, {"size": "heavy"})

    def ask(user):
        with suppress(requests.RequestException):
            lab.request("POST", f"/hub/api/users/{user}/server", patience_s=20)

    def starting():
        return [each for each in lab.service("workspaces")["workspaces"] if each["state"] == "starting"]

    with ThreadPoolExecutor(len(starters)) as threads:
        threads.map(ask, starters)
        eventually(lambda: len(starting()) >= 2)
        lab.cut_power()
    lab.wait_for_hub()

    # The first two in line get the cards, and the third still waits.
    eventually(lambda: [lab.workspace(user)["state"] for user in waiters] == ["running", "running", "queued"])
    eventually(lambda: all(lab.is_stopped(user) for user in (*holders, *starters)))
    for user in holders:
        assert "the machine restarted" in lab.workspace(user)["message"]
    assert lab.shell(f"sudo sh -c 'ls {FOLDER}/labpod-state/*.damaged* 2>/dev/null || true'") == ""
    eventually(lambda: len(lab.attempt("sudo podman ps --all --external --quiet").stdout.split()) == 2)
    for user in (*holders, *starters):
        lab.start(user, {"gpu_mode": "none"})
    assert [lab.shell(inside(lab, user, "cat thesis")) for user in holders] == holders
    lab.request("DELETE", f"/services/labpod/api/queue/{waiters[2]}")
    lab.stop_everything()


def test_a_backup_restores_on_an_empty_machine_and_an_uninstall_leaves_the_homes(lab, tmp_path):
    def hours(hub):
        text = hub.request("GET", "/services/labpod/usage.csv").content.decode("utf-8-sig")
        return {row["user"]: row["gpu_hours_granted"] for row in csv.DictReader(io.StringIO(text))}

    user = lab.add_user("tiny-student")
    lab.start(user, {"gpu_mode": "none", "cpus": 1})
    lab.shell(inside(lab, user, "echo mine >thesis"))
    lab.shell("sudo usermod --login tiny-renamed tiny-limited")
    lab.api("PATCH", "users/tiny-limited", json={"name": "tiny-renamed"})
    lab.api("POST", "groups/students", json={"users": [user]})
    before = hours(lab)
    assert float(before["tiny-renamed"]) > 0
    lab.shell(*pages.blocks("operations.md", "Backup"))
    backup = lab.shell("sudo tar -c -C /var/backups labpod", text=False)

    lab.shell(*pages.blocks("operations.md", "Uninstall"))
    assert (
        lab.shell("sudo podman ps --all --quiet; systemctl list-unit-files --no-legend 'labpod*' || true")
        == ""
    )
    assert lab.attempt("pgrep -f 'jupyterhu[b]|configurable-http-prox[y]'").stdout == ""
    lab.shell("sudo podman system prune --volumes --force && sudo podman system reset --force")
    assert lab.shell(f"sudo cat {HOMES}/{user}/_data/thesis") == "mine"
    lab.shut_down()

    with Guest(LAB, tmp_path) as new:
        new.podman_command = lab.podman_command
        new.shell("sudo tar -x -C /var/backups", input=backup, text=False)
        new.shell(f"sudo useradd {user} && sudo useradd tiny-renamed")
        new.shell(*pages.blocks("operations.md", "Restore"))
        new.meet_hub(FOLDER)
        assert hours(new) == before
        eventually(lambda: new.is_stopped(user))
        assert new.start(user)["request"] == {"gpu_mode": "none", "cpus": 1}
        assert new.shell(inside(new, user, "echo again >>thesis && cat thesis")).split() == ["mine", "again"]
        new.stop(user)
        assert new.ask_to_start(user, {"gpu_mode": "whole"}).status_code == 400
        assert new.start("tiny-renamed")["request"] == {"size": "light", "memory_gb": 0.5, "cpus": 0.5}
        assert "big" in new.request("GET", "/user/tiny-renamed/list").text
        assert ADMIN in [each["name"] for each in new.api("GET", "users") if each["admin"]]
