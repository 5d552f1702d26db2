"""A GPU comes and goes under systemd, which applies a container's device rules anew at each reload."""

import shlex
import shutil
from pathlib import Path

import pytest

from .. import pages
from . import cases
from .cases import inside
from .disks import LAB
from .machine import Guest
from .test_lab import FOLDER, TAKE_VRAM, configure

KERNEL_FLAGS = {
    "cgroup2fs": "",
    # With no hybrid part, which crun refuses.
    "tmpfs": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
}
LIMITS = (
    "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; findmnt -bno SIZE /dev/shm"
)


@pytest.fixture(scope="module", params=KERNEL_FLAGS, ids=["v2", "v1"])
def lab(request, tmp_path_factory):
    with Guest(LAB, tmp_path_factory.mktemp("takes"), KERNEL_FLAGS[request.param]) as guest:
        guest.podman_command = "sudo podman"
        assert guest.shell("stat -fc %T /sys/fs/cgroup") == request.param
        # Debian gives Podman only crun.
        runc = Path(shutil.which("runc")).read_bytes()
        guest.shell(
            "sudo tee /usr/sbin/runc >/dev/null && sudo chmod +x /usr/sbin/runc", input=runc, text=False
        )
        _, write, start = pages.blocks("install.md", "A new hub")
        cases.follow(guest, "\n".join([write, *start.splitlines()[:2]]), FOLDER)
        configure(guest, cases.SETTINGS)
        yield guest


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_a_card_comes_and_goes_through_reloads(lab, runtime):
    lab.shell(f"printf '[engine]\\nruntime = \"{runtime}\"\\n' | sudo tee /etc/containers/containers.conf")
    lab.shell("sudo systemctl restart podman.service")
    user = lab.add_user(f"tiny-{runtime}")

    def computes():
        lab.shell("sudo systemctl daemon-reload")
        return lab.attempt(inside(lab, user, f"python3 -c {shlex.quote(TAKE_VRAM)}")).returncode == 0

    def ask(method, **body):
        answer = lab.request(method, f"/services/labpod/api/gpu/{user}", json=body or None)
        assert answer.status_code == 200, answer.text

    lab.start(user, {"size": "heavy", "memory_gb": 0.5})
    assert lab.shell("sudo podman inspect --latest --format '{{.OCIRuntime}}'") == runtime
    assert computes()
    ask("DELETE")
    assert not computes()
    ask("PUT", size="light", memory_gb=1)
    assert computes()
    assert lab.attempt(inside(lab, user, LIMITS)).stdout.split() == [str(2**30), str(2**29)]
    ask("DELETE")
    assert not computes()
    ask("PUT", size="heavy")
    assert computes()
    lab.stop(user)
