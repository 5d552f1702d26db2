"""`labpod-spawner doctor`, each check against its real fault."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from ..conftest import real_packages
from .harness import BIN, doctor, statuses

ONLY_CPU = 'c.LabPod.gpu_modes = ["none"]\nc.LabPodSpawner.cmd = ["python3"]\n'


def beside_the_hub(hub, extra=""):
    path = hub.folder / "doctor_config.py"
    path.write_text(f"{(hub.folder / 'demo_hub_config.py').read_text()}c.LabPod.images = []\n{extra}")
    return doctor(path, hub.simulator.environment)


@pytest.fixture
def new_machine(hub, simulate, tmp_path):
    """Cards of its own and no Hub yet, on the demo's Podman."""
    specs = []

    def make(host):
        machine = simulate(host)
        specs.append(machine.write_cdi_spec(machine.devices, hub.podman.cdi_dir))
        machine.spec = specs[-1]

        def examine(extra=""):
            (tmp_path / "hub.py").write_text(f"""
from labpod_spawner import use_labpod
use_labpod(c)
c.Authenticator.allow_all = True
c.LabPodSpawner.cmd = ["python3"]
c.LabPodSpawner.image = {hub.details["image"]!r}
c.LabPodSpawner.podman_url = {hub.podman.url!r}
c.LabPodSpawner.cdi_kind = {machine.cdi_kind!r}
{extra}""")
            return doctor(tmp_path / "hub.py", machine.environment)

        machine.doctor = examine
        return machine

    yield make
    for spec in specs:
        spec.unlink(missing_ok=True)
    assert not (tmp_path / "labpod-state").exists()


def said(checks, name):
    return " ".join(f"{each['detail']} {each['fix']}" for each in checks if each["name"] == name)


def test_it_starts_each_mode_on_free_devices_and_leaves_nothing(hub):
    volumes = hub.podman.run("volume", "ls", "--quiet")
    checks = beside_the_hub(hub)
    assert statuses(checks, "passed") >= {
        *("settings", "proxy", "driver", "podman", "cgroups", "cdi", "image", "hub", "selinux", "guard"),
        *("mode none", "mode whole", "mode shared", "mode mig", "take whole", "take shared", "take mig"),
    }, checks
    assert (hub.holds_nothing(), hub.podman.run("volume", "ls", "--quiet")) == (True, volumes)
    assert "doctor" not in json.dumps(hub.service("workspaces"))

    user = hub.add_tiny_user()
    before = hub.start(user, {"gpu_mode": "whole", "gpu_count": 3})
    # Even with the wrong state_dir it keeps off what a workspace holds.
    for extra in ("", 'c.LabPod.state_dir = "elsewhere"'):
        checks = beside_the_hub(hub, f'c.LabPodSpawner.cmd = ["python3"]\n{extra}')
        assert statuses(checks, "skipped") - {"hub"} == {"mode whole", "mode shared"}, checks
    assert hub.workspace(user) == before


def test_a_hub_that_containers_cannot_reach(hub):
    checks = beside_the_hub(hub, f"{ONLY_CPU}c.Spawner.hub_connect_url = {hub.url!r}")
    assert statuses(checks, "failed") == {"hub"}
    assert "Remove c.Spawner.hub_connect_url" in said(checks, "hub")


def test_images_that_lack_jupyterhub_or_cannot_load_the_guard(hub):
    remove = "import glob, os; [os.remove(each) for each in glob.glob({!r})]".format
    hub.derive_image("localhost/no-hub", hub.details["image"], remove("/opt/python/bin/jupyterhub-s*"))
    hub.derive_image("localhost/no-guard", hub.details["image"], remove("/usr/lib/*/libdl.so*"))
    checks = beside_the_hub(
        hub,
        'c.LabPodSpawner.image = "localhost/no-guard"\nc.LabPod.gpu_modes = ["shared"]\n'
        'c.LabPod.images = ["localhost/no-hub", "localhost/never-built"]',
    )
    assert statuses(checks, "failed") == {"image", "guard"}, checks
    assert "localhost/no-hub has no jupyterhub-singleuser" in said(checks, "image")
    assert "podman pull localhost/never-built" in said(checks, "image")
    assert "needs an image with glibc 2.17" in said(checks, "guard")


def test_a_failing_driver_and_a_dead_socket(new_machine):
    machine = new_machine("lab")
    machine.set_fault("fails")
    checks = machine.doctor('c.LabPodSpawner.podman_url = "unix:///run/no-such.sock"')
    assert statuses(checks, "failed") == {"driver", "podman"}
    assert "systemctl enable --now podman.socket" in said(checks, "podman")


def test_slices_that_are_not_offered_are_explained(new_machine):
    checks = new_machine("awkward").doctor('c.LabPod.exclude_gpus = ["T400"]')
    assert (statuses(checks, "failed"), statuses(checks, "skipped")) == (set(), {"hub"})
    for told in (
        "1c.3g.40gb are not offered",
        "Card 1 is in MIG mode and has no slices",
        "'T400', which matches",
    ):
        assert told in said(checks, "cards")


def test_compute_modes_and_missing_persistence_are_explained(new_machine):
    machine = new_machine("lab")
    first, second, *rest = machine.devices
    machine.set_devices(
        [
            replace(first, compute_mode="exclusive"),
            replace(second, compute_mode="prohibited", wake_s=6),
            *rest,
        ]
    )
    checks = machine.doctor(ONLY_CPU)
    assert statuses(checks, "failed") == set()
    assert "Card 0 is in exclusive compute mode: only one process can use it" in said(checks, "cards")
    assert "nvidia-smi -i 1 -c DEFAULT" in said(checks, "cards")
    assert "Persistence mode is off for card 1," in said(checks, "persistence")


def no_spec(machine, spec):
    machine.spec.unlink()


def driver_upgraded(machine, spec):
    spec["containerEdits"]["mounts"][0]["hostPath"] += ".550.54"
    machine.spec.write_text(json.dumps(spec))


def too_new(machine, spec):
    machine.spec.write_text(json.dumps({**spec, "cdiVersion": "0.7.0"}))


def slices_made_again(machine, spec):
    card, *slices = machine.devices
    machine.set_devices([card, *(replace(each, uuid=f"MIG-{'0' * 8}{each.uuid[12:]}") for each in slices)])


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (no_spec, "No CDI spec describes"),
        (driver_upgraded, ".550.54, which is gone"),
        (too_new, "has cdiVersion 0.7.0, and this Podman reads up to 0.5.0"),
        (slices_made_again, "has no UUID for 1g.10gb on card 0"),
    ],
)
def test_a_cdi_spec_that_does_not_match(hub, new_machine, fault, told):
    if fault is too_new and hub.podman.version[:2] != (4, 3):
        pytest.skip("It needs Podman 4.3.")
    machine = new_machine("classroom")
    fault(machine, json.loads(machine.spec.read_text()))
    checks = machine.doctor()
    assert statuses(checks, "failed") == {"cdi", "mode mig"}, checks
    assert told in said(checks, "cdi")
    assert "nvidia-ctk cdi generate" in said(checks, "cdi")


def machine_with(make, tmp_path, name, capability):
    card = {"name": name, "memory_mb": 32768, "count": 1, "compute_capability": capability}
    (tmp_path / "host.json").write_text(json.dumps({"gpus": [card]}))
    return make(tmp_path / "host.json")


@pytest.mark.parametrize(("capability", "tag"), [("7.0", "cuda12-pytorch-2.6.0"), ("7.5", "cuda12-latest")])
def test_init_takes_an_image_that_has_code_for_the_cards(simulate, tmp_path, capability, tag):
    environment = {**os.environ, **machine_with(simulate, tmp_path, "Tesla", capability).environment}
    subprocess.run(
        [BIN / "labpod-spawner", "init", "--admin=nobody", "--dir", tmp_path], env=environment, check=True
    )
    assert f'pytorch-notebook:{tag}"' in (tmp_path / "jupyterhub_config.py").read_text()


@pytest.mark.slow
def test_the_real_pytorch_is_found_to_have_no_code_for_a_v100(new_machine, tmp_path):
    checks = machine_with(new_machine, tmp_path, "Tesla V100", "7.0").doctor(f"""
c.LabPodSpawner.data_mounts = {{{str(real_packages("cuda"))!r}: "/opt/cuda"}}
c.Spawner.environment = {{"PYTHONPATH": "/opt/cuda"}}""")
    assert "pytorch" in statuses(checks, "failed")
    assert "cannot compute on Tesla V100 (7.0). It has code for sm_75" in said(checks, "pytorch")
    assert "torch.compile fails" in said(checks, "pytorch")
