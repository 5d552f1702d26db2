"""How nodes and pods become cards, and a grant a pod. The tests in tests/stack have a real cluster."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from kubespawner.objects import make_pod
from traitlets import TraitError
from traitlets.config import Config

from labpod_spawner import use_labpod
from labpod_spawner.core.errors import Busy, NoRoom, Refused
from labpod_spawner.core.limits.admission import admit
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Defaults, Limits
from labpod_spawner.core.planning.timeline import Timeline
from labpod_spawner.core.requests.picker import pick
from labpod_spawner.core.requests.request import MODES, Request
from labpod_spawner.engines.kube.failures import stuck, unplaced
from labpod_spawner.engines.kube.manifest import fit_pod, target_for
from labpod_spawner.engines.kube.metrics import Usage
from labpod_spawner.engines.kube.objects import quantity, read_container, read_node, read_pod
from labpod_spawner.engines.kube.pod_placement import PodPlacement
from labpod_spawner.engines.kube.volumes import with_sources
from labpod_spawner.scheduling.allocations import AllocationSnapshot
from labpod_spawner.scheduling.fair_share import FairShare
from labpod_spawner.scheduling.timing import Timing
from labpod_spawner.store.records import Account, Run, Ticket, Workload

ANN = Account("ann", "ann")
CARD = {"id": "GPU-a", "count": 3, "devmem": 24000, "devcore": 100, "type": "NVIDIA A10", "health": True}


def node(name, cards=0, registered=None, labels=(), spec=(), tolerations=(), **resources):
    metadata = {"name": name, "labels": {"nvidia.com/gpu.memory": "24000", **dict(labels)}}
    if registered is not None:
        metadata["annotations"] = {"hami.io/node-nvidia-register": registered}
    has = {"nvidia.com/gpu": str(cards), "memory": "64Gi", **resources}
    status = {"allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]}
    return read_node({"metadata": metadata, "spec": dict(spec), "status": status}, {}, tolerations)


def pod(name, on, annotations=(), phase="Running", **limits):
    container = {"resources": {"limits": {f"nvidia.com/{key}": str(value) for key, value in limits.items()}}}
    metadata = {"namespace": "any", "name": name, "annotations": dict(annotations)}
    return read_pod(
        {
            "metadata": metadata,
            "spec": {"nodeName": on, "containers": [container]},
            "status": {"phase": phase},
        }
    )


def line(nodes, pods=(), live=(), tickets=()):
    inventory, placed = PodPlacement().place_all(
        {each.name: each for each in nodes}, filter(None, pods), live, Usage()
    )
    timing = Timing(Policy(gpu_modes=MODES), 60)
    timeline = Timeline(inventory, timing.calendar(0, placed, tickets, ()), Defaults("image", 0))
    fair = FairShare(timing.policy, 0, placed, {}, {})
    return AllocationSnapshot(timing, inventory, placed, tickets, fair, timeline)


def workspace(number):
    return Workload(number, Account(str(number), f"user-{number}"), "home", "", {})


def granted(nodes, pods=(), live=(), tickets=(), **request):
    pool = line(nodes, pods, live, tickets).pool_for(ANN, None)
    grant = pick(Request(**request), pool).grant
    return Run("ours", workspace(1), "starting", grant, Limits(4096, None, "image")), pool


@pytest.mark.parametrize(
    ("text", "amount"), [("8k", 8000), ("8Ki", 8192), ("2", 2), ("1e3", 1000), ("x", 0), (None, 0)]
)
def test_quantities(text, amount):
    assert quantity(text) == amount


@pytest.mark.parametrize(
    "registered", [json.dumps([CARD]), "GPU-a,3,24000,100,NVIDIA-NVIDIA A10,0,true,0,hami-core:"]
)
def test_hamis_cards_count_and_not_its_slots(registered):
    (card,) = node("n", 3, registered).cards
    assert (card.uuid, card.name, card.memory_mb, card.healthy) == ("GPU-a", "NVIDIA A10", 24000, True)


def test_what_is_not_a_card_or_an_isolated_slice_is_left_out():
    assert node("n", 30, "[{broken") is None
    assert node("n", 8, labels={"nvidia.com/gpu.replicas": "4"}) is None
    names = ("1g.10gb.me", "1c.3g.40gb", "1g.10gb.shared")
    (card,) = node("n", **{f"nvidia.com/mig-{name}": "1" for name in names}).cards
    assert [piece.profile for piece in card.slices] == ["1g.10gb+me"]


def test_a_count_must_fit_on_one_node():
    nodes = [node("a", 2), node("b", 2)]
    with pytest.raises(Refused, match="one node offers 2"):
        granted(nodes, gpu_mode="whole", gpu_count=3)
    pods = [pod("x", "a", gpu=1), pod("y", "b", gpu=1), pod("done", "b", phase="Succeeded", gpu=1)]
    with pytest.raises(Busy, match="1 is free on one node"):
        granted(nodes, pods, gpu_mode="whole", gpu_count=2)


def test_strangers_shares_take_memory_cores_and_slots():
    nodes = [node("n", 3, json.dumps([CARD]))]
    placed = {"hami.io/vgpu-devices-allocated": "GPU-a,NVIDIA,9000,60:;"}
    pods = [pod("x", "n", placed, gpu=1), pod("y", "n", gpu=1, gpumem="5k")]
    pool = line(nodes, pods).as_it_is()
    assert pool.share_room(pool.cards[0]) == (10000, 40)
    pool = line(nodes, [*pods, pod("z", "n", gpu=1, gpumem=1)]).as_it_is()
    assert pool.share_room(pool.cards[0]) == (0, 0)


@st.composite
def clusters(draw):
    """Nodes, pods and grants. A grant's pod may be missing, or on another node than was meant."""
    nodes = [node("a", draw(st.integers(1, 2))), node("b", 2), node("h", 3, json.dumps([CARD]))]
    live, pods, on = [], [], st.sampled_from(["a", "b", "h", "gone", None])
    for name in draw(st.lists(st.sampled_from(["whole", "shared"]), unique=True)):
        live.append(replace(granted(nodes, gpu_mode=name)[0], id=name, workload=workspace(len(live))))
        pods.append(pod(name, draw(on), {"labpod.grant": name}, gpu=1, gpumem=6000))
    pods += [
        pod(f"other-{n}", where, gpu=1, gpumem=9000) for n, where in enumerate(draw(st.lists(on, max_size=3)))
    ]
    return {each.name: each for each in nodes}, pods, live, Usage()


@settings(max_examples=25)
@given(st.lists(clusters(), min_size=2, max_size=4))
def test_seating_does_not_depend_on_what_was_seated_before(states):
    seating = PodPlacement()
    for state in (*states, states[-1]):
        assert seating.place_all(*state) == PodPlacement().place_all(*state)


def test_a_grant_counts_once_and_where_the_scheduler_put_it():
    nodes = [node("a", 1), node("b", 1)]
    run, _ = granted(nodes, gpu_mode="whole")
    assert run.grant.devices == ("a/gpu-0",)
    for pods in ([pod("ours", "b", {"labpod.grant": "ours"}, gpu=1)], [pod("stranger", "a", gpu=1)]):
        now = line(nodes, pods, [run])
        assert now.live[0].grant.devices == ("b/gpu-0",)
        assert now.as_it_is().is_free(now.inventory.cards[0]) == (pods[0].name == "ours")


def test_a_pod_keeps_off_a_node_that_is_kept_for_a_waiter_and_keeps_its_own_affinity():
    nodes, pods = [node("a", 2), node("b", 2), node("c", 1)], [pod("x", "a", gpu=1), pod("y", "b", gpu=1)]
    waiter = Ticket(1, workspace(2), {"gpu_mode": "whole", "gpu_count": 2}, 0, None)
    run, pool = granted(nodes, pods, tickets=[waiter], gpu_mode="whole")
    manifest = make_pod("pod", None, 8888, "image", "Never", extra_resource_limits={"nvidia.com/gpu": "8"})
    own = {"key": "rack", "operator": "Exists"}
    required = {"nodeSelectorTerms": [{"matchExpressions": [own]}]}
    manifest.spec.affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    fit_pod(manifest, run, target_for(run.grant, pool, {each.name: each for each in nodes}), "hub")
    ours = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["b", "c"]}
    assert required == {"nodeSelectorTerms": [{"matchExpressions": [own, ours]}]}
    assert manifest.spec.containers[0].resources.limits == {"nvidia.com/gpu": "1"}
    assert manifest.metadata.labels["hami.io/webhook"] == "ignore"


def test_a_pod_keeps_off_a_node_that_is_held_for_a_waiter_whose_turn_has_come():
    nodes, waiter = (
        [node("a", 2), node("b", 1)],
        Ticket(1, workspace(2), {"gpu_mode": "whole", "gpu_count": 2}, 0, 1),
    )
    run, pool = granted(nodes, tickets=[waiter], gpu_mode="whole")
    assert target_for(run.grant, pool, {each.name: each for each in nodes}).hostnames == ("b",)


def test_a_displaced_grant_is_expected_only_where_it_can_go():
    nodes = [node("a", 1), node("b", 1, spec={"unschedulable": True}), node("c", 1)]
    run, _ = granted(nodes, gpu_mode="whole")
    assert line(nodes, [pod("stranger", "a", gpu=1)], [run]).live[0].grant.devices == ("c/gpu-0",)


@pytest.mark.parametrize(
    ("taint", "toleration", "usable"),
    [
        ({}, {"key": "other", "operator": "Exists"}, False),
        ({}, {"key": "team", "value": "vision"}, True),
        ({}, {"key": "team", "value": "speech"}, False),
        ({}, {"operator": "Exists"}, True),
        ({"effect": "NoExecute"}, {"operator": "Exists", "effect": "NoSchedule"}, False),
        ({"effect": "PreferNoSchedule"}, None, True),
        ({"key": "nvidia.com/gpu"}, None, True),
    ],
)
def test_a_tainted_node_counts_only_if_workspaces_may_go_there(taint, toleration, usable):
    spec = {"taints": [{"key": "team", "value": "vision", "effect": "NoSchedule", **taint}]}
    assert node("n", 1, spec=spec, tolerations=[toleration] * bool(toleration)).cards[0].healthy == usable


def test_default_ram_is_a_part_of_the_granted_cards_own_node():
    nodes = [
        node("small", 4, memory="256Gi"),
        node("split", memory="1Ti", **{"nvidia.com/mig-1g.10gb": "56"}),
    ]
    pool = line(nodes).as_it_is()
    for request, cards, node_part_gb in (
        (Request(gpu_mode="whole", gpu_count=2), 2, 128),
        (Request(gpu_mode="mig"), 1 / 7, 1024 / 56),
    ):
        grant, limits, *_ = admit(request, pool, Defaults("image", 0))
        assert grant.machine_part * pool.inventory.card_count == pytest.approx(cards)
        assert limits.memory_mb == pytest.approx(0.8 * node_part_gb * 1024, abs=2)


@pytest.mark.parametrize(
    ("state", "told"),
    [
        ({"waiting": {"reason": "ImagePullBackOff"}}, "ImagePullBackOff"),
        ({"terminated": {"exitCode": 3}}, "the container firewall ended with exit code 3"),
    ],
)
def test_an_init_container_that_fails_is_named(state, told):
    def with_init(state):
        return {
            "status": {"phase": "Pending", "initContainerStatuses": [{"name": "firewall", "state": state}]}
        }

    assert told in str(stuck(with_init(state)))
    assert stuck(with_init({"terminated": {"exitCode": 0}})) is None


def test_the_examples_values_load(monkeypatch):
    values = yaml.safe_load((Path(__file__).parents[3] / "examples/kubernetes/values.yaml").read_text())
    monkeypatch.setenv("HUB_POD_IP", "10.0.0.7")
    c = Config()
    exec(values["hub"]["extraConfig"]["labpod"], {"c": c})
    use_labpod(c, " Kubernetes")
    port = values["hub"]["networkPolicy"]["ingress"][0]["ports"][0]["port"]
    assert c.JupyterHub.services[0]["url"] == f"http://10.0.0.7:{port}"


@pytest.mark.parametrize(
    ("engine", "settings", "told"),
    [
        ("k8s", {}, "It must be one of podman, kubernetes"),
        ("kubernetes", {"prometheus_ulr": "x"}, "Did you mean prometheus_url"),
        ("kubernetes", {"profile_list": [{"display_name": "old"}]}, "the picker takes its place"),
    ],
)
def test_wrong_settings_are_named(engine, settings, told):
    with pytest.raises(TraitError, match=told):
        use_labpod(Config({"LabPodKubeSpawner": settings}), engine)


@pytest.mark.parametrize(
    ("status", "is_alive"),
    [
        ({"state": {"terminated": {"exitCode": 1}}}, False),
        ({"state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1}}}, True),
    ],
)
def test_a_pod_is_judged_by_its_server_as_it_is_now_and_not_by_a_sidecar(status, is_alive):
    server = {"name": "notebook", "env": [{"name": "JUPYTERHUB_SERVICE_URL", "value": "http://0.0.0.0:81/"}]}
    statuses = [{"name": "mesh", "state": {"running": {}}}, {"name": "notebook", **status}]
    found = read_container(
        {
            "metadata": {"name": "pod", "annotations": {}},
            "spec": {"containers": [{"name": "mesh"}, server]},
            "status": {"phase": "Running", "podIP": "10.0.0.2", "containerStatuses": statuses},
        }
    )
    assert (found.is_alive, found.location and found.location.port) == (is_alive, 81 if is_alive else None)


def test_hami_is_asked_to_pack_shares_and_the_example_adds_no_privileged_container():
    nodes = [node("a", 3, json.dumps([CARD]))]
    run, pool = granted(nodes, gpu_mode="shared")
    manifest = make_pod("pod", None, 8888, "image", "Never")
    fit_pod(manifest, run, target_for(run.grant, pool, {"a": nodes[0]}), "hub")
    assert manifest.metadata.annotations["hami.io/gpu-scheduler-policy"] == "binpack"
    values = yaml.safe_load((Path(__file__).parents[3] / "examples/kubernetes/values.yaml").read_text())
    assert values["singleuser"]["cloudMetadata"]["blockWithIptables"] is False


@pytest.mark.parametrize(
    ("reason", "message", "can_pass"),
    [
        ("Unschedulable", "0/1 nodes are available: 1 NodeUnfitPod.", True),
        ("Unschedulable", "0/1 nodes are available: 1 2/2 CardTimeSlicingExhausted.", True),
        ("Unschedulable", "0/1 nodes are available: 1 1/2 ExclusiveDeviceAllocateConflict.", True),
        ("Unschedulable", "0/1 nodes are available: 1 2/2 CardComputeUnitsExhausted.", True),
        ("SchedulerError", "binding rejected: node a has been locked within 5m0s", True),
        ("Unschedulable", "0/1 nodes are available: 1 2/2 CardTypeMismatch.", False),
    ],
)
def test_a_refusal_that_can_pass_keeps_a_waiters_place(reason, message, can_pass):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    assert isinstance(unplaced({"status": {"conditions": [condition]}}), NoRoom) == can_pass


def test_only_the_templates_that_choose_files_follow_the_home():
    mounts = {
        "nfs": {"name": "v-{username}", "mountPath": "/home/{username}", "sub_path": "{{a}}/{username}"}
    }
    filled = with_sources(mounts, lambda template: template.format(username="ann--2"))
    assert filled == {"nfs": {**mounts["nfs"], "sub_path": "{{a}}/ann--2"}}
