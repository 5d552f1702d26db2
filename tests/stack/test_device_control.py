"""A card's nodes enter and leave a live container, and nothing that it kept reaches the card afterwards."""

import json
import os
import stat
import subprocess
from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.placement.grant import Grant
from labpod_spawner.engines.podman import device_control
from labpod_spawner.engines.podman.container_dev import ContainerDev, Tampered
from labpod_spawner.engines.podman.driver import own_spec_path
from labpod_spawner.engines.podman.holders import Processes
from labpod_spawner.gpu import cdi
from labpod_spawner.gpu.nodes import OWNER
from labpod_spawner.store.records import NO_GRANT

from ..engines.contract import whole
from .harness import BORROWED, PROGRAMS
from .podman_rig import podman_rig
from .test_cap import IGNORES_PRELOAD, WITHOUT_LIBDL

SEEN = "import gpu; print(gpu.uuids())"


class Workspace:
    """A running container of the rig, and programs in it."""

    def __init__(self, hub, rig, grant=NO_GRANT, **settings):
        self._podman, self.engine, self.run = hub.podman, rig.engine, rig.running(grant, **settings)
        self.dev = f"/proc/{self.run.location.pid}/root/dev"

    def control(self, grant):
        return self.engine.device_control(replace(self.run, grant=grant))

    def start(self, *arguments, user=None):
        """Returns Python with these arguments, once it has printed a line, which is its `said`."""
        flags = ["-i", f"--env=PYTHONPATH={BORROWED}", *([f"--user={user}"] if user else [])]
        process = subprocess.Popen(
            [
                self._podman.program,
                "exec",
                *flags,
                self.run.location.container_id,
                "python3",
                "-u",
                *arguments,
            ],
            env=self._podman.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            bufsize=1,
        )
        process.said = process.stdout.readline().strip()
        return process

    def python(self, code, user=None):
        process = self.start("-c", code, user=user)
        return (process.said + "\n" + process.stdout.read()).strip()


def ask(process, line=""):
    print(line, file=process.stdin)
    return process.stdout.readline().strip()


def release(control, grace_s=0):
    """As the lifecycle does."""
    control.end_holders(grace_s)
    control.remove()
    control.end_holders(0)
    assert not control.is_in_reach()
    control.forget()


@pytest.fixture(scope="module")
def rig(stack, tmp_path_factory):
    with podman_rig(stack, tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture(scope="module")
def workspace(stack, rig):
    """It began on CPU. Each test leaves it with no GPU."""
    return Workspace(stack, rig)


def test_a_running_program_uses_each_kind_of_grant_and_only_it_is_ended(stack, rig, workspace):
    (first, second, *_), piece = rig.cards, next(it for card in stack.gpus() for it in card["slices"])
    of_slice = next(card["uuid"] for card in stack.gpus() if piece in card["slices"])
    bystander = workspace.start("-c", "print(); print(input())")
    for grant, total_mb in (
        (whole(second), None),
        (Grant("shared", (first,), (first,), vram_limit_mb=5000, compute_percent=25), 5000),
        (Grant("mig", (piece["uuid"],), (of_slice,)), None),
    ):
        program = workspace.start(
            "-c",
            "import gpu; print(); input(); gpu.use(); print(*gpu.uuids(), gpu.free_and_total_mb()[1]); input()",
        )
        control = workspace.control(grant)
        control.add()
        uuid, seen_mb = ask(program).split()
        assert uuid == grant.devices[0][4:]
        assert int(seen_mb) == total_mb if total_mb else int(seen_mb) > 5000
        (holder,) = control.holders()
        assert holder.name.startswith("python3 -u -c import gpu")
        release(control)
        assert program.wait() == 137
    assert "[]" in workspace.python(SEEN).splitlines()
    assert ask(bystander, "still here") == "still here"


@pytest.mark.parametrize(
    "way", ["descriptor", "control_node", "mapping", "forked_child", "thread", "bind_mount"]
)
def test_whatever_keeps_a_node_is_counted_cannot_open_it_and_is_ended(rig, workspace, way):
    control = workspace.control(whole(rig.cards[0]))
    control.add()
    if way == "mapping":  # No simulated node can be mapped, so /dev/zero takes its place.
        os.unlink(node := f"{workspace.dev}/nvidia0")
        os.mknod(node, stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
        os.chown(node, OWNER, 0)
        os.chmod(node, 0o666)
    # An image's root has no capability, and owns all else in /dev.
    keeper = workspace.start("-S", "/opt/programs/keep_node.py", way, user="0")
    assert (keeper.said, ask(keeper)) == ("keeping", "opened")
    control.remove()
    assert (ask(keeper), control.is_in_reach()) == ("denied", True)
    assert control.holders() == []
    release(control)
    keeper.wait()


def test_a_descriptor_in_flight_is_counted_though_no_process_shows_it(rig, workspace, monkeypatch):
    monkeypatch.setattr(device_control, "SETTLES_WITHIN_S", 0.1)
    control = workspace.control(whole(rig.cards[0]))
    control.add()
    keeper = workspace.start("-S", "/opt/programs/keep_node.py", "in_flight")
    control.remove()
    control.end_holders(0)
    assert (keeper.said, control.is_in_reach()) == ("keeping", True)
    keeper.communicate()
    monkeypatch.undo()
    release(control)


def test_an_images_root_can_change_neither_the_nodes_nor_the_record(rig, workspace):
    control = workspace.control(whole(rig.cards[0]))
    control.add()
    tries = """
import os
for step in (
    lambda: os.mknod("/tmp/own", 0o20666, os.stat("/dev/nvidia0").st_rdev + 1),
    lambda: os.link("/dev/nvidia0", "/dev/copy"),
    lambda: os.rename("/dev/nvidia0", "/dev/moved"),
    lambda: os.unlink("/dev/full"),
    lambda: open("/dev/.labpod-gpu", "w"),
    lambda: os.chmod("/dev/.labpod-gpu", 0o666),
    lambda: os.chmod("/dev", 0o777),
):
    try:
        step()
        print("done")
    except PermissionError:
        print("denied")
"""
    assert workspace.python(tries, user="0").split() == ["denied"] * 7
    release(control)


def test_a_trainer_saves_while_its_worker_still_serves_it(rig, workspace):
    control = workspace.control(whole(rig.cards[0]))
    control.add()
    trainer = workspace.start(
        "-c",
        """
import gpu, os, signal, time
gpu.use()
if not (worker := os.fork()):
    time.sleep(300)
def save(*_):
    time.sleep(0.5)
    print("saved, worker ended:", bool(os.waitpid(worker, os.WNOHANG)[0]))
    os._exit(0)
signal.signal(signal.SIGTERM, save)
print("training")
time.sleep(300)
""",
    )
    assert len(control.holders()) == 2
    release(control, grace_s=80)
    assert trainer.stdout.read() == "saved, worker ended: False\n"


RANK = """
import gpu, os, signal, sys, time
gpu.use()
def save(*_):
    time.sleep(int(sys.argv[1]))
    os.write(1, b"saved\\n")
    os._exit(1)
signal.signal(signal.SIGTERM, save)
os.write(1, b"training\\n")
time.sleep(300)
"""
# As torchrun does, it holds no GPU, and kills every rank once one has failed.
LAUNCHER = """
import os, subprocess, sys
marked = {**os.environ, "TORCHELASTIC_RUN_ID": "none"}
ranks = [subprocess.Popen(["python3", "-c", sys.argv[1], slow], env=marked) for slow in "01"]
os.wait()
for rank in ranks:
    rank.kill()
"""


def test_every_rank_saves_though_their_launcher_holds_no_gpu(rig, workspace):
    (control := workspace.control(whole(rig.cards[0]))).add()
    launcher = workspace.start("-c", LAUNCHER, RANK)
    assert (launcher.said, launcher.stdout.readline()) == ("training", "training\n")
    release(control, grace_s=80)
    assert launcher.stdout.read() == "saved\nsaved\n"


def test_a_container_with_a_capability_that_could_keep_a_card_has_no_wide_rule(stack, rig):
    workspace = Workspace(stack, rig, whole(rig.cards[0]), capabilities=["mknod"])
    assert not workspace.run.takes_gpus
    with pytest.raises(Refused):
        workspace.control(workspace.run.grant)
    second = "os.mknod('/dev/nvidia1', 0o20666, os.stat('/dev/nvidia0').st_rdev + 1)"
    assert workspace.python(f"import os; {second}; open('/dev/nvidia1')", user="0").endswith(
        "Operation not permitted: '/dev/nvidia1'"
    )


def test_a_container_that_mounts_the_machines_own_nodes_has_no_wide_rule(stack, rig):
    mounts = {str(stack.simulator.folder / "dev"): "/host", str(PROGRAMS): "/opt/programs"}
    assert not Workspace(stack, rig, data_mounts=mounts).run.takes_gpus


def test_the_dev_of_a_process_in_its_own_user_namespace_is_not_believed(rig, workspace):
    (control := workspace.control(whole(rig.cards[0]))).add()
    location = workspace.run.location
    before = set(Processes(location.pid))
    keeper = workspace.start("-S", "/opt/programs/keep_node.py", "bind_mount", user="0")
    (pid,) = set(Processes(location.pid)) - before
    with pytest.raises(Tampered), ContainerDev.of(location.container_id, pid):
        pass
    release(control)
    keeper.wait()


def test_a_pid_that_is_another_containers_by_now_is_never_acted_on(rig, workspace):
    grant = whole(rig.cards[0])
    stale = replace(
        workspace.run, grant=grant, location=replace(workspace.run.location, container_id="0" * 64)
    )
    with pytest.raises(Refused):
        rig.engine.device_control(stale).add()
    assert rig.engine.grant_in(workspace.run) == NO_GRANT


@pytest.fixture
def own_spec(stack):
    """Writes the demo's spec under a kind of its own, after a function has changed it."""
    kind, path = "labpod.test/own", stack.podman.cdi_dir / "own.json"
    (demos,) = (it for it in cdi.read_specs([path.parent]) if it.kind == stack.simulator.cdi_kind)

    def write(change):
        change(spec := {**json.loads(demos.path.read_text()), "kind": kind})
        path.write_text(json.dumps(spec))
        return kind

    yield write
    path.unlink()
    own_spec_path(kind).unlink(missing_ok=True)


def test_a_card_brings_its_other_nodes_and_the_drivers_hooks_run_without_one(stack, rig, own_spec, tmp_path):
    def as_nvidias(spec):
        hook = {"hookName": "createContainer", "path": "/usr/bin/touch", "args": ["touch", f"{tmp_path}/ran"]}
        link = ["nvidia-cdi-hook", "create-symlinks", "--link", "../card1::/dev/dri/by-path/pci-0-card"]
        spec["containerEdits"]["hooks"] = [hook]
        (edits,) = (each["containerEdits"] for each in spec["devices"] if each["name"] == rig.cards[0])
        edits["deviceNodes"].append({"path": "/dev/dri/card1", "hostPath": "/dev/zero"})
        edits["hooks"] = [{**hook, "args": link}]

    workspace = Workspace(stack, rig, cdi_kind=own_spec(as_nvidias))
    assert (tmp_path / "ran").exists()
    is_there = "import os; print(os.access('/dev/dri/by-path/pci-0-card', os.W_OK))"
    (control := workspace.control(whole(rig.cards[0]))).add()
    assert workspace.python(is_there) == "True"
    release(control)
    assert workspace.python(is_there) == "False"

    def upgraded(spec):
        for mount in spec["containerEdits"]["mounts"]:
            mount["hostPath"] = mount["hostPath"].replace("libcuda.so.1", "libcuda.so.999")

    # It has the old driver's libraries. With a spec whose files are gone, the next one has none, and still starts.
    for each in (workspace, Workspace(stack, rig, cdi_kind=own_spec(upgraded))):
        with pytest.raises(Refused, match="until it is stopped and started again"):
            each.control(whole(rig.cards[0])).add()
        assert rig.engine.grant_in(each.run) == NO_GRANT


@pytest.mark.parametrize("change", [WITHOUT_LIBDL, IGNORES_PRELOAD], ids=["no libdl", "a loader like musl's"])
def test_an_image_that_cannot_load_the_guard_opens_and_takes_only_whole_cards(stack, change):
    stack.derive_image("localhost/changed", stack.details["image"], change)
    user, image = stack.add_tiny_user(), {"image": "localhost/changed"}
    stack.start(user, {"gpu_mode": "none", **image})
    share, card = (
        stack.request("PUT", f"/services/labpod/api/gpu/{user}", json={"gpu_mode": mode})
        for mode in ("shared", "whole")
    )
    assert (share.status_code, card.status_code) == (400, 200)
    assert "cannot load" in share.json()["message"]
    stack.stop(user)
    assert "cannot load the guard" in stack.start_fails(user, {"size": "heavy", "on_demand": True, **image})
