"""A card's nodes enter and leave a live container, and nothing that it kept reaches the card afterwards."""

import os
import stat
import subprocess
from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.placement.grant import Grant
from labpod_spawner.gpu.nodes import OWNER
from labpod_spawner.store.records import NO_GRANT

from ..engines.contract import whole
from .harness import BORROWED
from .podman_rig import podman_rig

SEEN = "import gpu; print(*gpu.uuids())"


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
    assert workspace.python(SEEN) == ""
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


def test_a_descriptor_in_flight_is_counted_though_no_process_shows_it(rig, workspace):
    control = workspace.control(whole(rig.cards[0]))
    control.add()
    keeper = workspace.start("-S", "/opt/programs/keep_node.py", "in_flight")
    control.remove()
    control.end_holders(0)
    assert (keeper.said, control.is_in_reach()) == ("keeping", True)
    keeper.communicate()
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


def test_a_container_with_a_capability_that_could_keep_a_card_has_no_wide_rule(stack, rig):
    workspace = Workspace(stack, rig, whole(rig.cards[0]), capabilities=["mknod"])
    assert not workspace.run.takes_gpus
    with pytest.raises(Refused):
        workspace.control(workspace.run.grant)
    second = "os.mknod('/dev/nvidia1', 0o20666, os.stat('/dev/nvidia0').st_rdev + 1)"
    assert workspace.python(f"import os; {second}; open('/dev/nvidia1')", user="0").endswith(
        "Operation not permitted: '/dev/nvidia1'"
    )


def test_a_pid_that_is_another_containers_by_now_is_never_acted_on(rig, workspace):
    grant = whole(rig.cards[0])
    stale = replace(
        workspace.run, grant=grant, location=replace(workspace.run.location, container_id="0" * 64)
    )
    with pytest.raises(Refused):
        rig.engine.device_control(stale).add()
    assert rig.engine.grant_in(workspace.run) == NO_GRANT
