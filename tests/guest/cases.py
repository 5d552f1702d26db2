"""What holds in both guests."""

import shlex

from ..stack.harness import CHOOSE_SERVER
from .disks import CLONE
from .machine import eventually

# An emulated processor takes a minute or two to boot JupyterLab.
SLOW = "c.Spawner.http_timeout = 900"
SETTINGS = f"""{CHOOSE_SERVER}
c.LabPodSpawner.data_mounts = {{"{CLONE}/tests/programs": "/opt/programs"}}
c.LabPod.max_memory_gb = 8
c.LabPod.max_cpus = 2
c.LabPodSpawner.pids_limit = 100
"""


def follow(guest, block, folder):
    """Runs a page's commands. Like a person, it lets the Hub come up before it checks it. Returns their output."""
    said = ""
    for line in block.splitlines():
        done = guest.attempt(line)
        said += done.stdout + done.stderr + f"EXIT CODE {done.returncode}\n" * bool(done.returncode)
        if "labpod-spawner init" in line:
            guest.shell(f"echo '{SLOW}' | sudo tee -a {folder}/jupyterhub_config.py")
        if "enable --now" in line:
            guest.meet_hub(folder, said)
    return said


def assert_healthy(said):
    """Every command has succeeded, and `doctor` has passed each of its checks. The image has no sshd and no CUDA."""
    assert "EXIT CODE" not in said, said
    remarks = [line for line in said.splitlines() if line.startswith(("failed", "warning"))]
    assert [line.partition(":")[0] for line in remarks] == ["warning ssh", "warning pytorch"], said
    for check in ("cgroups", "cdi", "image", "hub", "mode whole", "mode shared", "guard"):
        assert f"passed  {check}:" in said, said


def inside(guest, user, command):
    """Returns the script that runs a command in the user's workspace."""
    container = f"$({guest.podman_command} ps --quiet --filter label=labpod.user={user})"
    return f"{guest.podman_command} exec {container} bash -c {shlex.quote(command)}"


def check_limits(guest):
    user = guest.add_user("tiny-limited")
    guest.start(user, {"size": "light", "memory_gb": 0.5, "cpus": 0.5})
    limits = guest.shell(
        inside(guest, user, "cd /sys/fs/cgroup && cat memory.max cpu.max pids.max; date +%Z")
    )
    assert limits.splitlines() == [str(512 * 2**20), "50000 100000", "100", "JST"]

    # The cgroups of the whole hub, and of this user's workspaces.
    above = "find /sys/fs/cgroup -path '*-labpod_*.slice/memory.max' -exec cat {} +"
    eventually(lambda: sum(map(str.isdecimal, guest.shell(above).split())) >= 2)

    greedy = guest.attempt(inside(guest, user, "python3 -c \"b'x' * 2**30\""))
    assert greedy.returncode == 137
    assert "limit is 512 MB" in guest.notice(user, "memory")
    guest.attempt(inside(guest, user, "exec sh -c 'for i in $(seq 150); do sleep 20 >/dev/null 2>&1 & done'"))
    assert "limit of 100 processes" in guest.notice(user, "processes")
    assert guest.request("GET", f"/user/{user}/list").ok

    # Idleness reads the same figure as the page.
    eventually(lambda: guest.figures(user)["idle_s"] > 40)
    guest.shell(
        inside(guest, user, "head -c 30M /dev/zero >big; sh -c 'while :; do :; done' >/dev/null 2>&1 &")
    )
    eventually(lambda: (guest.figures(user)["cpus_used"] or 0) >= 0.2 and guest.figures(user)["idle_s"] < 20)
    eventually(lambda: guest.figures(user)["home_used_mb"] in (30, 31))
    guest.stop(user)
