"""On a real apiserver, scheduler and kubelet, with the example's RBAC. GPUs are only declared. There is no HAMi."""

import base64
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import psutil
import pytest
from playwright.sync_api import expect

from labpod_spawner.cli.demo.cluster.settings import NAMESPACE, NODE, NODE_IP
from labpod_spawner.core.reservations.calendar import STOP_MARGIN_S

from ..engines.contract import EngineContract
from . import cases, exec_story, harness, job_story, snapshot_story
from .cases import whole
from .cluster import KUBERNETES, WITH_KUBELET, ClusterDemo
from .harness import BIN
from .kube_rig import kube_rig
from .laptop import Laptop
from .test_browser import START, choose, wait_for_lab
from .test_reservations import book

# The node may be emulated. And after an outage, the scheduler and the kubelet each back off for up to a minute.
wait_for = partial(harness.wait_for, timeout_s=ClusterDemo.patience_s)
pytestmark = pytest.mark.timeout(1800)
COMMAND = WITH_KUBELET
CONFIG = """
c.LabPodKubeSpawner.prometheus_url = "http://127.0.0.1:9090"
c.Spawner.poll_interval = 1
c.LabPodKubeSpawner.http_timeout = 400
c.LabPodKubeSpawner.scheduling_timeout = 300
def hold_back(spawner, pod):
    if spawner.user.name.startswith("gated"):
        pod.spec.scheduling_gates = [{"name": "test"}]
    if spawner.user.name == "tiny-bare":
        pod.metadata.annotations = {"team": "vision"}
    return pod
c.KubeSpawner.modify_pod_hook = hold_back
class Tidy(c.JupyterHub.spawner_class):
    async def stop(self, now=False):
        self.log.warning("Tidying up after %s", self.user.name)
        await super().stop(now)
c.JupyterHub.spawner_class = Tidy
"""
INSIDE = """
import os, shutil
print(shutil.disk_usage("/dev/shm").total // 2**20, os.environ.get("NVIDIA_VISIBLE_DEVICES"))
"""


@pytest.fixture
def hub(cluster):
    yield cluster
    cluster.tidy()


class TestOnKubernetes(cases.OptionsAndPolicy, cases.Queue):
    pass


@pytest.fixture
def rig(hub, monkeypatch):
    with kube_rig(hub, monkeypatch) as rig:
        yield rig


class TestContractOnKubernetes(EngineContract):
    pass


def gpu_limits(pod):
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    return {name.removeprefix("nvidia.com/"): amount for name, amount in limits.items()}


@pytest.mark.parametrize(
    ("mode", "inputs", "resources"),
    [
        ("none", {}, {}),
        ("whole", {"gpu_count": "2"}, {"gpu": "2", "gpumem-percentage": "100", "gpucores": "100"}),
        (
            "shared",
            {"gpu_memory_mb": "8 GB", "compute_percent": "30%"},
            {"gpu": "1", "gpumem": "8192", "gpucores": "30"},
        ),
        ("mig", {"mig_profile": "1g.10gb"}, {"mig-1g.10gb": "1"}),
    ],
)
def test_each_mode_from_the_form_to_a_program(hub, log_in, tmp_path, mode, inputs, resources):
    # The guest takes long to boot JupyterLab, so only one mode has it.
    user = hub.add_user() if mode == "shared" else hub.add_tiny_user()
    page = log_in(hub, user)
    page.click("#start")
    choose(page, f"mode-{mode}", **inputs)
    page.click(START)
    wait_for_lab(page) if mode == "shared" else page.wait_for_url("**/user/**")
    if mode == "shared":
        expect(page.locator("#labpod-vram")).to_contain_text("VRAM unknown / 8,192 MB")
        assert book(hub, 3 * 86400, name="New driver").ok
        expect(page.locator(".Toastify")).to_contain_text("New driver")
        page.get_by_title("Python 3 (ipykernel)").first.click()
        page.get_by_text("Run on a GPU").click()
        page.locator(".jp-Dialog").get_by_role("button", name="Run").click()
        (job,) = wait_for(lambda: hub.service(f"jobs/{user}")["jobs"])
        assert hub.ended_job(user, job["id"])["state"] == "succeeded"
        laptop = Laptop(tmp_path)
        laptop.add_key(page, user)
        assert "of 8,192 MB" in laptop.ssh("labpod status")
    page.goto(f"services/labpod/workspaces/{user}")
    assert gpu_limits(hub.pod(user)) == {**resources, "memory": str(3 * 2**30)}
    # For a GPU pod it is the image's own, which a device plugin would replace.
    said = hub.kernel(user).run(INSIDE) if mode == "shared" else hub.python(user, INSIDE)
    assert said == f"1536 {'void' if mode == 'none' else 'all'}"
    assert (hub.workspace(user)["gpu_mode"], hub.workspace(user)["vram_used_mb"]) == (mode, None)
    if mode != "none":
        expect(page.locator(".labpod-figure").first).to_contain_text("Unknown of")


def test_the_user_sees_why_the_kubelet_refuses(hub):
    user = hub.add_user()
    assert "ErrImageNeverPull" in hub.start_fails(user, {**whole(), "image": "localhost/never-built"})


def test_a_crash_at_boot_shows_its_output_without_the_token(hub):
    told = hub.start_fails(hub.add_user("crash"), whole(), "tiny")
    assert "exit code 1. Its last output:\nNo module named 'broken'. The token was [hidden]" in told


def test_a_server_that_ends_by_itself_says_so_and_one_that_is_stopped_says_nothing(hub):
    ended, greedy, stopped = users = [hub.add_user() for _ in range(3)]
    for user in users:
        hub.start(user, {**whole(), "memory_gb": 0.5}, "tiny")
    hub.request("GET", f"/user/{ended}/tiny/quit")
    hub.request("GET", f"/user/{greedy}/tiny/eat")
    hub.stop(stopped, "tiny")
    wait_for(lambda: hub.is_stopped(ended, "tiny") and hub.holds_nothing())
    told = {user: hub.workspace(user, "tiny")["message"] for user in users}
    assert (told[ended], told[stopped]) == ("Its server shut down.", None)
    assert "for lack of RAM: its limit is 512 MB" in told[greedy]


def test_a_workspaces_program_saves_with_its_worker_before_the_server_is_signalled(hub):
    user = hub.add_tiny_user()
    hub.start(user)
    hub.run(user, "sh", "-c", "(python3 /opt/programs/keeps_a_worker.py && touch next) >/dev/null 2>&1 &")
    wait_for(lambda: "model.running" in hub.request("GET", f"/user/{user}/list").text)
    hub.stop(user)
    hub.start(user)
    files = hub.request("GET", f"/user/{user}/list").text.split()
    assert files == ["got-sigterm", "model.running", "model.saved"]


def test_a_hook_may_replace_the_annotations_and_a_subclass_tidies_up_after_a_server_that_ends(hub):
    user = hub.add_user("tiny-bare")
    hub.start(user, whole())
    assert hub.pod(user)["metadata"]["annotations"]["team"] == "vision"
    hub.request("GET", f"/user/{user}/quit")
    wait_for(lambda: hub.is_stopped(user) and hub.holds_nothing())
    assert hub.log.count(f"Tidying up after {user}") == 1


def test_a_pod_from_plain_kubespawner_runs_on_and_can_be_stopped(hub):
    user = hub.add_tiny_user()
    hub.start(user, whole())
    path = hub.pod_path(user)
    hub.kube("PATCH", path, {"metadata": {"annotations": {"labpod.grant": None}}})
    wait_for(lambda: hub.table.live() == [])
    hub.restart("hub")
    assert hub.request("GET", f"/user/{user}/write=here").text == "here"
    hub.stop(user)
    assert hub.pods() == []


def test_without_hami_a_card_is_a_plain_gpu_and_nothing_is_shared(hub):
    node, user, key = hub.kube("GET", f"nodes/{NODE}"), hub.add_user(), "hami.io/node-nvidia-register"

    def declare(registered, count):
        hub.patch_node({"metadata": {"annotations": {key: registered}}})
        hub.patch_node({"status": {part: {"nvidia.com/gpu": count} for part in ("capacity", "allocatable")}})

    declare(None, "3")
    try:
        wait_for(lambda: len(hub.gpus()) == 4)
        assert "can be shared" in hub.start_fails(user, {"gpu_mode": "shared"})
        hub.start(user, whole(2), "tiny")
        assert gpu_limits(hub.pod(user, "tiny")) == {"gpu": "2", "memory": str(3 * 2**30)}
        assert [each["state"] for each in hub.gpus()] == ["whole", "whole", "free", "mig"]
    finally:
        declare(node["metadata"]["annotations"][key], node["status"]["capacity"]["nvidia.com/gpu"])


def test_restarts_and_a_lost_table_lose_nothing_and_a_deleted_pod_frees_its_cards(hub):
    keeper, other, waiter = (hub.add_user() for _ in range(3))
    hub.start(keeper, whole(2))
    kernel = hub.kernel(keeper)
    kernel.run("answer = 42")
    hub.start(other, whole(2), "tiny")
    before = hub.service("workspaces")["workspaces"]
    hub.lose_table_and_journal()
    running = [each for each in before if each["state"] == "running"]
    wait_for(lambda: hub.service("workspaces")["workspaces"] == running)

    hub.join_queue(waiter, whole(2), "tiny")
    assert hub.ask_to_start(hub.add_user("gated"), {"size": "light"}, "tiny").status_code == 202
    # The estimate comes a moment after the ticket, and again after a restart.
    wait_for(lambda: "No start time can be given" in hub.workspace(waiter, "tiny")["message"])
    before = hub.service("workspaces")
    hub.restart("hub")
    hub.restart_apiserver()
    wait_for(lambda: hub.service("workspaces") == before)
    assert kernel.run("print(answer)") == "42"

    hub.kube("PATCH", hub.pod_path("gated", "tiny"), {"spec": {"schedulingGates": None}})
    wait_for(lambda: hub.request("GET", "/user/gated/tiny/write=here").text == "here")
    assert hub.workspace("gated", "tiny")["state"] == "running"
    hub.kube("DELETE", hub.pod_path(other, "tiny"))
    wait_for(lambda: hub.server(waiter, "tiny")["ready"])
    assert hub.workspace(other, "tiny")["message"] == "Its pod was deleted outside the Hub."
    command = [BIN / "labpod-spawner", "status", "--json", "--state-dir", hub.folder / "labpod-state"]
    status = json.loads(subprocess.check_output(command, env={"KUBECONFIG": hub.details["kubeconfig"]}))
    assert [each["state"] for each in status["gpus"]] == ["whole"] * 4 + ["mig"]


def test_the_bar_reads_hami_and_dcgm_from_prometheus_and_is_unknown_without_them(hub, tmp_path):
    asked = {
        "new": {"size": "medium"},
        "old": {"gpu_mode": "shared"},
        "whole": whole(2),
        "blind": {"gpu_mode": "shared"},
    }
    users = {name: hub.add_user() for name in asked}
    job_id = hub.submit(users["old"], "sleep", "999", options=asked.pop("old"))
    for name, options in asked.items():
        hub.start(users[name], options, "tiny")
    wait_for(lambda: hub.job(users["old"], job_id)["state"] == "running")
    servers = dict.fromkeys(asked, "tiny") | {"old": f"job/{job_id}"}
    pod = {name: hub.pod(user, servers[name])["metadata"]["name"] for name, user in users.items()}
    here = f'namespace="{NAMESPACE}"'
    (tmp_path / "metrics.txt").write_text(f"""\
hami_vgpu_memory_used_bytes{{{here},pod="{pod["new"]}",device_uuid="a"}} {3000 * 2**20}
hami_container_device_utilization_ratio{{{here},pod="{pod["new"]}",device_uuid="a"}} 40
vGPU_device_memory_usage_in_bytes{{podnamespace="{NAMESPACE}",podname="{pod["old"]}",deviceuuid="a"}} {500 * 2**20}
DCGM_FI_DEV_FB_USED{{{here},pod="{pod["whole"]}",UUID="b"}} 1000
DCGM_FI_DEV_FB_USED{{{here},pod="{pod["whole"]}",UUID="c"}} 234
DCGM_FI_DEV_FB_USED{{{here},pod="{pod["blind"]}",UUID="a"}} 3500
hami_vgpu_memory_used_bytes{{namespace="elsewhere",pod="{pod["blind"]}",device_uuid="d"}} 1
""")
    # As in a cluster, the exporter is itself a pod, whose labels clash with the metrics' own.
    target = {"targets": ["127.0.0.1:9400"], "labels": {"namespace": "gpu-operator", "pod": "exporter"}}
    job = {"job_name": "gpus", "metrics_path": "/metrics.txt", "static_configs": [target]}
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )

    def used_mb():
        found = (
            hub.workspace(it, "tiny") if name in asked else hub.job(it, job_id) for name, it in users.items()
        )
        return [each["vram_used_mb"] for each in found]

    assert used_mb() == [None] * 4
    with ExitStack() as running:
        exporter = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", "9400"]
        for command in (exporter, [KUBERNETES / "prometheus", "--web.listen-address=127.0.0.1:9090"]):
            running.callback(running.enter_context(hub.inside(*command, cwd=tmp_path)).kill)
        wait_for(lambda: used_mb() == [3000, 500, 1234, None])
        wait_for(lambda: hub.job(users["old"], job_id)["peak_vram_mb"] == 500)
        assert hub.workspace(users["new"], "tiny")["compute_used_percent"] == 40
        page = hub.request("GET", f"/services/labpod/workspaces/{users['new']}/tiny").text
        assert 'aria-valuetext="3,000 MB of 40,960 MB"' in page
    wait_for(lambda: used_mb() == [None] * 4)


def test_the_demo_resumes_with_each_users_files_and_ctrl_c_leaves_nothing_running(hub):
    owner, other = hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(owner, whole())
    hub.request("GET", f"/user/{owner}/write=thesis")
    time.sleep(5)
    processes = psutil.Process(hub.process.pid).children(recursive=True)
    hub.close()
    wait_for(lambda: not any(os.path.exists(f"/proc/{each.pid}/cwd") for each in processes))

    hub.launch()
    wait_for(lambda: hub.is_stopped(owner))
    for user, files in ((owner, ["thesis"]), (other, [])):
        hub.start(user)
        assert hub.request("GET", f"/user/{user}/list").text.split() == files
    assert [each["state"] for each in hub.gpus()] == ["whole", "free", "free", "free", "mig"]


def test_a_job_is_a_pod_with_the_home_and_ends_for_a_reason(hub):
    user = hub.add_tiny_user()
    hub.start(user, {"gpu_mode": "shared"})
    assert "On Kubernetes a running pod's GPU cannot be resized" in hub.resize(user, gpu_memory_mb=9000).text
    release = hub.request("DELETE", f"/services/labpod/api/gpu/{user}")
    assert "Kubernetes fixes a pod's devices" in release.json()["message"]
    script = 'echo "$1 $JUPYTERHUB_API_TOKEN. $PWD"; labpod --help >help; grep -c resize help; exit 3'
    slow = hub.submit(user, "sh", "-c", "echo begun; exec python3 /opt/programs/saves.py job 0")
    in_a_folder = "sh", "-c", 'mkdir "a b" && cd "a b" && exec "$@" 2>&1', "-"
    run = "labpod", "run", "--gpus", "1", "--wait", "sh", "-c", script, "-", "$(HOME) {username}"
    sender = hub.popen(user, *in_a_folder, *run)
    said, printed = sender.communicate()[0], "$(HOME) {username} . /home/jovyan/a b\n2\n"
    assert (sender.returncode, printed in said) == (3, True), said
    job = hub.service(f"jobs/{user}")["jobs"][-1]
    assert (job["state"], job["exit_code"], len(job["devices"])) == ("failed", 3, 1), job
    assert hub.job_log(user, job["id"]) == printed
    assert "A job cannot run in '/tmp'" in hub.run(user, "sh", "-c", "cd /tmp && ! labpod run true")
    wait_for(lambda: "job.running" in hub.request("GET", f"/user/{user}/list").text)
    assert hub.job_log(user, slow) == "begun\n"

    # Their pods are still pending when the Hub dies.
    gated = hub.add_user("gated-sender")
    wanted, unwanted = (hub.submit(gated, "echo", "ran") for _ in range(2))
    wait_for(lambda: all(hub.pods_of(gated, f"job/{it}") for it in (wanted, unwanted)))
    hub.restart("hub")
    hub.kube("PATCH", hub.pod_path(gated, f"job/{wanted}"), {"spec": {"schedulingGates": None}})
    assert (hub.ended_job(gated, wanted)["state"], hub.job_log(gated, wanted)) == ("succeeded", "ran\n")
    assert hub.request("DELETE", f"/services/labpod/api/jobs/{gated}/{unwanted}").ok
    # Sooner than `scheduling_timeout`, which would end it too.
    harness.wait_for(lambda: hub.job(gated, unwanted)["state"] == "cancelled")

    assert hub.request("DELETE", f"/services/labpod/api/jobs/{user}/{slow}").ok
    assert hub.ended_job(user, slow)["state"] == "cancelled"
    assert hub.job_log(user, slow).startswith("begun")
    assert {"job.saved", "labpod-jobs"} <= set(hub.request("GET", f"/user/{user}/list").text.split())
    wait_for(lambda: len(hub.pods()) == 1)
    without_certificate = (
        "import http.client, ssl; "
        f"it = http.client.HTTPSConnection({NODE_IP!r}, 10250, context=ssl._create_unverified_context())"
    )
    refused = "it.request('GET', '/pods'); assert it.getresponse().status == 401"
    assert hub.inside(sys.executable, "-c", f"{without_certificate}; {refused}").wait() == 0


def test_its_owner_looks_inside_a_jobs_pod(hub):
    hub.start(user := hub.add_tiny_user())
    exec_story.look_inside(hub, user, exec_story.send(hub, user))


def test_a_task_whose_pod_is_deleted_goes_on_and_the_next_job_waits_for_its_sweep(hub):
    user = hub.add_tiny_user()
    script = "echo $LABPOD_TASK_ID.$LABPOD_ATTEMPT | tee -a order; [ $LABPOD_ATTEMPT = 2 ] || exec sleep 999"
    sweep = hub.submit(user, "sh", "-c", script, array="7", requeue=1, options=whole())
    last, task = hub.submit(user, "cat", "order", after=[sweep]), f"{sweep}_7"
    wait_for(lambda: "7.1" in hub.job_log(user, task))
    hub.kube("DELETE", hub.pod_path(user, f"job/{task}"))
    assert (hub.ended_job(user, last)["state"], hub.job_log(user, last)) == ("succeeded", "7.1\n7.2\n")
    assert [each["end_reason"] for each in hub.job(user, task)["attempts"]] == ["pod_deleted", None]


def test_a_jobs_variables_and_input_are_in_a_secret_that_its_pod_owns(hub):
    hub.start(user := hub.add_tiny_user())
    job_id = job_story.send(hub, user)
    pod, secrets = hub.pod(user, f"job/{job_id}"), f"namespaces/{NAMESPACE}/secrets"
    secrets += f"?fieldSelector=metadata.name={pod['metadata']['name']}"
    (secret,) = hub.kube("GET", secrets)["items"]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
    argument = base64.b64decode(pod["spec"]["containers"][0]["args"][-1]).decode()
    assert job_story.leaks(hub, user, job_id, json.dumps(pod), argument) == []
    hub.run(user, "touch", "go")
    assert hub.ended_job(user, job_id)["state"] == "succeeded"
    wait_for(lambda: hub.kube("GET", secrets)["items"] == [])


def test_a_job_runs_on_its_snapshot_and_one_without_says_what_has_changed(hub):
    hub.start(user := hub.add_tiny_user())
    snapshot_story.run(hub, user)


def test_a_waiter_is_told_when_and_outsiders_make_way_for_members(hub):
    outsider, sender, waiter, *members = (hub.add_tiny_user() for _ in range(5))
    hub.api("POST", "groups/class", json={"users": members})
    job_id = hub.submit(sender, "sleep", "9999", options=whole(2), time_limit="2h")
    assert hub.start(outsider, whole(2))["ends_at"] is None
    job_ends_at = datetime.fromisoformat(wait_for(lambda: hub.job(sender, job_id)["ends_at"]))
    hub.join_queue(waiter, whole(2))
    starts_by = datetime.fromisoformat(wait_for(lambda: hub.workspace(waiter)["starts_by"]))
    assert timedelta(0) < starts_by - job_ends_at < timedelta(minutes=3)

    # These need three of the four cards.
    seat = {"gpu_mode": "shared", "gpu_memory_mb": 40960, "compute_percent": 50}
    booked = book(hub, 3600, group="class", options=seat, count=5).json()
    assert {each["user"] for each in booked["would_stop"]} == {outsider, sender}
    told = hub.workspace(outsider)["ends_at"], hub.job(sender, job_id)["ends_at"]
    assert set(map(datetime.fromisoformat, told)) == {
        datetime.fromisoformat(booked["start"]) - timedelta(seconds=10 + STOP_MARGIN_S)
    }
    assert hub.ask_to_start(members[0], seat).status_code == 409
    wait_for(lambda: hub.is_stopped(members[0]))

    (stored,) = hub.table.reservations.all()
    hub.table.reservations.change([replace(stored, start=int(time.time()))])
    wait_for(lambda: hub.is_stopped(outsider) and hub.holds_nothing())
    for ended in (hub.workspace(outsider), hub.job(sender, job_id)):
        assert ended["message"].startswith(f'It was stopped for the reservation "{booked["name"]}"')
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda user: hub.start(user, seat), members))
    assert [gpu_limits(hub.pod(user))["gpumem"] for user in members] == ["40960"] * 2
    assert [bool(each.grant.seat) for each in hub.table.live()] == [True] * 2
    # At least two cards stand empty, and only one has no seat.
    assert (hub.workspace(waiter)["state"], len(hub.pods())) == ("queued", 2)
    assert hub.request("DELETE", f"/services/labpod/api/queue/{waiter}").ok
