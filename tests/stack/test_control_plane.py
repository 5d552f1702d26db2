"""On a real apiserver and scheduler, with the example's RBAC. There is no kubelet, so no pod runs."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from labpod_spawner.cli.demo.cluster.settings import NAMESPACE, NODE

from . import cases
from .cases import whole
from .cluster import KUBERNETES, WITHOUT_KUBELET
from .harness import BIN, wait_for
from .test_reservations import book

COMMAND = WITHOUT_KUBELET
CONFIG = """
c.LabPodKubeSpawner.scheduling_timeout = 2
c.LabPodKubeSpawner.start_timeout = 15
c.KubeSpawner.tolerations = {"ours": {"key": "lab", "operator": "Exists"}}
# With no kubelet, a pod that is given time to stop never goes.
def by_name(spawner):
    spawner.delete_grace_period = int(spawner.user.name == "stranded")
    if spawner.user.name == "picky":
        spawner.node_selector = {"rack": "none-such"}
    if spawner.user.name.startswith("keeper"):
        spawner.storage_pvc_ensure, spawner.storage_capacity = True, "1Gi"
        spawner.volumes = {**{it["name"]: it for it in c.KubeSpawner.volumes}, "volume-{user_server}": charts_volume}
charts_volume = {"name": "volume-{user_server}", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}
c.Spawner.pre_spawn_hook = by_name
c.KubeSpawner.delete_grace_period = 0
claim = {"name": "own", "persistent_volume_claim": {"claim_name": "claim-{username}"}}
c.JupyterHub.load_groups = {"claims": {"users": ["one-node", "any-node"]}}
with_claim = {"volumes": [*c.KubeSpawner.volumes, claim]}
c.Spawner.group_overrides = {"claims": {"groups": ["claims"], "spawner_override": with_claim}}
"""


@pytest.fixture
def hub(cluster):
    yield cluster
    cluster.tidy()


class TestOnKubernetes(cases.WrongRequests):
    pass


def test_the_user_sees_why_the_scheduler_refuses(hub):
    user = hub.add_user()
    hub.add_strangers_pod("greedy", NODE, {"memory": "512Gi"})
    assert "Insufficient memory" in hub.start_fails(user, whole())
    assert "Kubernetes found no place" in hub.workspace(user)["message"]


def test_a_waiter_whose_pod_finds_no_ram_keeps_its_place(hub):
    first, second = hub.add_user(), hub.add_user()
    hub.add_strangers_pod("greedy", NODE, {"memory": "512Gi", "nvidia.com/gpu": 2})
    for user in (first, second):
        hub.join_queue(user, whole(2))
    wait_for(lambda: hub.log.count(f"Not starting {first}'s server") >= 2)
    wait_for(lambda: [each.workload.account.name for each in hub.table.tickets.all()] == [first, second])
    assert f"Not starting {second}" not in hub.log


def test_a_waiter_whose_pod_fits_nowhere_is_told_why_and_holds_nobody_up(hub):
    picky, second = hub.add_user("picky"), hub.add_user()
    hub.add_strangers_pod("half", NODE, {"nvidia.com/gpu": 2})
    for user in (picky, second):
        hub.join_queue(user, whole(2))
    wait_for(lambda: hub.node_of(second))
    found = hub.workspace(picky)
    assert "didn't match Pod's node affinity/selector" in found["message"]
    assert (found["state"], found["queue_position"]) == ("stopped", None)


def test_one_card_leaves_an_emptier_node_to_a_request_for_two(hub):
    for name, cards in (("snug", 1), ("roomy", 2)):
        hub.declare_node(name, cards)
    hub.add_strangers_pod("busy", "snug", {"memory": "256Gi", "cpu": "32"})
    wait_for(lambda: len(hub.gpus()) == 8)

    def node_for(count):
        user = hub.add_user()
        threads.submit(hub.ask_to_start, user, {**whole(count), "gpu_model": "L40S"})
        return wait_for(lambda: hub.node_of(user))

    with ThreadPoolExecutor(2) as threads:
        assert node_for(1) == "snug"
        assert node_for(2) == "roomy"


def test_a_pod_that_is_deleted_during_its_start_fails_it(hub):
    user = hub.add_user()
    with ThreadPoolExecutor(1) as thread:
        told = thread.submit(hub.start_fails, user, whole())
        wait_for(hub.pods)
        time.sleep(2)
        hub.kube("DELETE", f"{hub.pod_path(user)}?gracePeriodSeconds=0")
    assert "Its pod was deleted outside the Hub." in told.result()


def test_a_stop_on_a_dead_node_ends_and_a_pod_that_outlives_its_grant_is_deleted(hub):
    user = hub.add_user("stranded")
    hub.ask_to_start(user, whole())
    pod, path = hub.pod(user), hub.pod_path(user)
    wait_for(lambda: hub.is_stopped(user) and hub.table.live() == [])
    assert hub.kube("GET", path)["metadata"]["deletionTimestamp"]
    hub.kube("DELETE", f"{path}?gracePeriodSeconds=0")

    metadata = {key: pod["metadata"][key] for key in ("name", "annotations")}
    spec = {**pod["spec"], "terminationGracePeriodSeconds": 0}
    hub.kube("POST", f"namespaces/{NAMESPACE}/pods", {"metadata": metadata, "spec": spec})
    wait_for(hub.holds_nothing)


def test_a_pod_that_never_runs_is_explained_and_gives_its_cards_back(hub):
    told = hub.start_fails(hub.add_user(), whole(2))
    assert "did not start your workspace within 15 s" in told
    assert "It last said: Successfully assigned" in told
    wait_for(hub.holds_nothing)


def test_the_form_counts_strangers_pods_and_no_cordoned_tainted_or_unready_node(hub, log_in):
    user = hub.add_user()
    page = log_in(hub, user)
    page.click("#start")
    page.click("summary")

    def shows(text):
        expect(page.locator("#labpod-whole-now")).to_contain_text(text)

    shows("4 of 4 cards free")
    hub.restart_apiserver()
    hub.add_strangers_pod("share", NODE, {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 8000})
    shows("3 of 4 cards free")
    for name in ("one", "two"):
        hub.declare_node(name, 2)
        hub.add_strangers_pod(name, name, {"nvidia.com/gpu": 1})
    hub.declare_node("unready", 8, ready=False)
    shows("2 of 4 cards free now: NVIDIA L40S")
    shows("3 of 4 cards free now: NVIDIA A100")
    for node, key in (("two", "lab"), ("one", "repairs")):
        hub.patch_node({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}, node)
    shows("1 of 2 cards free now: NVIDIA L40S")
    hub.patch_node({"spec": {"taints": None}}, "one")
    hub.patch_node({"spec": {"unschedulable": True}})
    shows("2 of 4 cards free now: NVIDIA L40S")
    expect(page.locator("#labpod-whole-now")).not_to_contain_text("3 of 4")
    assert "You asked for 2 whole GPUs and 1 is free on one node" in hub.start_fails(user, whole(2))
    assert "default/share" in hub.request("GET", "/services/labpod/").text
    assert "default/share" not in hub.request("GET", "/services/labpod/", hub.token_of(user)).text


def test_the_hubs_account_can_do_no_more_than_the_example_allows(hub):
    def may(*what):
        command = [
            KUBERNETES / "kubectl",
            f"--kubeconfig={hub.folder}/kubernetes/hub.kubeconfig",
            "auth",
            "can-i",
        ]
        return subprocess.run([*command, *what], capture_output=True).returncode == 0

    assert [may("watch", "nodes"), may("get", "secrets"), may("delete", "pods", "-n", "default")] == [
        True,
        False,
        False,
    ]


def test_a_job_is_refused_where_the_home_cannot_be_mounted_twice(hub):
    for user, mode in (("one-node", "ReadWriteOnce"), ("any-node", "ReadWriteMany")):
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        claim = {"metadata": {"name": f"claim-{user}"}, "spec": spec}
        hub.kube("POST", f"namespaces/{NAMESPACE}/persistentvolumeclaims", claim)
    with pytest.raises(AssertionError, match="the volume claim-one-node is ReadWriteOnce"):
        hub.submit("one-node", "true")
    with pytest.raises(AssertionError, match="A job cannot run in '/tmp'"):
        hub.submit("any-node", "true", cwd="/tmp")
    assert hub.submit("any-node", "true", cwd="/opt/programs")


def test_a_jobs_pod_has_its_snapshot_as_a_part_of_the_homes_volume_and_of_nothing_else(hub):
    user, paths = hub.add_user(), {"folder": "/home/jovyan/a b", "copy": "/home/jovyan/.copy"}
    wrong = hub.submit(user, "true", snapshot={**paths, "copy": "/etc"})
    assert "must both be in your home" in hub.ended_job(user, wrong)["message"]
    job_id = hub.submit(user, "true", snapshot=paths)
    (pod,) = wait_for(lambda: hub.pods_of(user, f"job/{job_id}"))
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    assert {each["mountPath"]: each["subPath"] for each in mounts if each["name"] == "homes"} == {
        "/home/jovyan": user,
        "/home/jovyan/a b": f"{user}/.copy",
        "/run/labpod-live/home/jovyan": user,
    }


def test_a_job_whose_pod_finds_no_ram_waits_again(hub):
    user = hub.add_user()
    hub.add_strangers_pod("greedy", NODE, {"memory": "512Gi"})
    job_id = hub.submit(user, "true", options=whole())
    wait_for(lambda: any(ticket.setbacks >= 2 for ticket in hub.table.tickets.all()))
    assert hub.job(user, job_id)["state"] == "queued"


def test_a_reservation_is_by_node_and_model_and_outsiders_pods_keep_off_it(hub):
    for name in ("node-a", "node-b"):
        hub.declare_node(name, 2)
    wait_for(lambda: len(hub.gpus()) == 9)
    assert book(hub, 60, cards=["node-a"]).ok
    seats = {"group": "claims", "options": {**whole(), "gpu_model": "L40S"}}
    assert book(hub, 60, **seats, count=3).json()["seats_that_fit"] == 2
    user = hub.add_user()
    hub.submit(user, "true", options=seats["options"])
    (pod,) = wait_for(lambda: [each for each in hub.pods() if each["spec"].get("nodeName")])
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] == ["node-b"]


def test_a_claim_outlives_its_user_follows_a_rename_and_passes_to_no_namesake(hub):
    claims = f"namespaces/{NAMESPACE}/persistentvolumeclaims"

    def files_of(user, server=""):
        """The claim that its pod mounts, and its folder in the demo's volume."""
        with ThreadPoolExecutor() as threads:
            threads.submit(hub.ask_to_start, user, {"gpu_mode": "none"}, server)
            (pod,) = wait_for(lambda: hub.pods_of(user, server))
        wait_for(lambda: hub.is_stopped(user, server))
        (claim,) = filter(None, (each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]))
        (home,) = (each for each in pod["spec"]["containers"][0]["volumeMounts"] if each["name"] == "homes")
        return claim["claimName"], home["subPath"]

    hub.add_user("keeper")
    assert files_of("keeper", "side") == ("claim-keeper--side", "keeper")
    assert files_of("keeper") == ("claim-keeper", "keeper")
    hub.api("DELETE", hub.server_path("keeper", "side"), json={"remove": True})
    hub.api("DELETE", "users/keeper")
    namesakes = files_of(hub.add_user("keeper"))
    assert not {"claim-keeper", "keeper"} & set(namesakes)
    assert "kept, as the home keeper." in hub.notice("keeper", "earlier_home")
    hub.api("PATCH", "users/keeper", json={"name": "keeper-renamed"})
    hub.restart("hub")
    assert files_of("keeper-renamed") == namesakes
    command = [BIN / "labpod-spawner", "homes", "--state-dir", hub.folder / "labpod-state"]
    give = "--give", "keeper", "keeper-renamed"
    subprocess.run([*command, *give], env={"KUBECONFIG": hub.details["kubeconfig"]}, check=True)
    assert files_of("keeper-renamed") == ("claim-keeper", "keeper")

    # This one's claim is from before our spawner.
    hub.api("DELETE", f"users/{hub.add_user('keeper-early')}")
    assert files_of(hub.add_user("keeper-early"))[0] != "claim-keeper-early"
    kept = {
        it["metadata"]["name"]
        for it in hub.kube("GET", claims)["items"]
        if "deletionTimestamp" not in it["metadata"]
    }
    assert kept >= {"claim-keeper", "claim-keeper--side", namesakes[0]}
