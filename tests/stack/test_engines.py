"""The same workspaces on rootful and rootless Podman, in the system's version and in version 5."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.cli.demo.podman import PrivatePodman, shared_store
from labpod_spawner.cli.doctor.machine import check_podman
from labpod_spawner.engines.podman.client import Podman

from ..conftest import lacks
from .harness import BIN, Demo, wait_for

PODMAN_5 = Path(sys.prefix, "podman5/bin")
LIMITS = """
import os
def first(*paths):
    return next((open(path).read().split()[0] for path in paths if os.path.exists(path)), None)
memory = first("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory.max")
quota = first("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu.max")
pids = first("/sys/fs/cgroup/pids/pids.max", "/sys/fs/cgroup/pids.max")
print(memory == str(8 * 2**30), quota == "150000", pids == "4096")
"""
OWN_ADDRESS = """
import re
print(*set(re.findall(r"([0-9.]+)\\n +/32 host LOCAL", open("/proc/net/fib_trie").read())) - {"127.0.0.1"})
"""
CONNECTS = """
import socket, sys
with socket.socket() as client:
    client.settimeout(1.5)
    print(client.connect_ex((sys.argv[1], int(sys.argv[2]))) == 0)
"""


class OverSocket(PrivatePodman):
    """Podman's command, as a client of a service that may be another user's."""

    def __init__(self, program, url):
        self.program, self.url, self.environment = program, url, {**os.environ, "CONTAINER_HOST": url}


@pytest.fixture(scope="module")
def image_tar(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "image.tar"
    shared_store().run("save", "--output", path, built_image())
    path.parent.chmod(0o755)
    path.chmod(0o644)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def nobodys_home(tmp_path_factory):
    """Both versions of Podman use it, so the image is loaded once."""
    yield (home := tmp_path_factory.mktemp("home"))
    shutil.rmtree(home)


@pytest.fixture(scope="module", params=["rootful system", "rootless system", "rootful 5", "rootless 5"])
def hub(request, tmp_path_factory):
    kind, version = request.param.split()
    if version == "5" and not PODMAN_5.exists():
        lacks("Podman 5, from conda-forge")
    path = f"{PODMAN_5}:{os.environ['PATH']}" if version == "5" else os.environ["PATH"]
    folder, command = tmp_path_factory.mktemp(kind), [BIN / "labpod-spawner"]
    with tempfile.TemporaryDirectory() as runtime_dir:
        if kind == "rootless":
            home, tar = map(request.getfixturevalue, ("nobodys_home", "image_tar"))
            as_nobody = Path(__file__).with_name("as_nobody.py")
            command = ["unshare", "--mount", sys.executable, as_nobody, home, tar, *command]
        with Demo(
            folder,
            config="c.LabPodSpawner.cpu_limit = 1.5",
            command=command,
            flags=["--image", built_image()],
            environment={"PATH": path, "XDG_RUNTIME_DIR": runtime_dir},
            client=lambda url: OverSocket(shutil.which("podman", path=path), url),
        ) as demo:
            info = json.loads(demo.podman.run("info", "--format=json"))
            assert info["host"]["security"]["rootless"] == (kind == "rootless")
            assert version != "5" or info["version"]["Version"].startswith("5.")
            demo.start(demo.add_user("sharer"), {"gpu_mode": "shared", "gpu_memory_mb": 4096})
            demo.start(demo.add_user("tiny"), {"gpu_mode": "mig", "mig_profile": "1g.10gb"})
            yield demo


def test_devices_the_cap_and_usage_are_right(hub):
    kernel = hub.kernel("sharer")
    said = kernel.run_on_gpu("gpu.allocate(3000); print(gpu.outcome(gpu.driver.cuMemAlloc, 2**31))")
    assert said == "OUT_OF_MEMORY"
    wait_for(lambda: [hub.workspace(user)["vram_used_mb"] for user in ("sharer", "tiny")] == [3200, 0])
    assert hub.python("tiny", "import gpu; print(*gpu.uuids())") == hub.workspace("tiny")["devices"][0][4:]

    kernel.run("gpu.take_unannounced(3000)")
    assert "its largest GPU process was ended" in wait_for(lambda: hub.workspace("sharer")["message"])
    wait_for(lambda: hub.workspace("sharer")["vram_used_mb"] == 0)


def test_each_limit_is_applied_or_else_reported(hub):
    applied = [word == "True" for word in hub.python("sharer", LIMITS).split()]
    reported = hub.request("GET", "/services/labpod/workspaces/sharer").text.count("Not applied by this host")
    assert reported == applied.count(False)
    assert ("This host cannot apply" in hub.log) == (False in applied)
    podman, cgroups = check_podman(Podman(hub.podman.url).info())
    assert (podman.status, cgroups.status) == ("passed", "failed" if False in applied else "passed")


def test_a_workspace_has_no_privileges_and_no_way_to_podman_or_the_table(hub):
    status = hub.run("sharer", "cat", "/proc/self/status")
    assert "CapBnd:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    others = "-path /proc -o -path /sys -o -path /opt"
    search = (
        f"find / \\( {others} \\) -prune -o \\( -type s -o -name 'allocations*' \\) -print 2>/dev/null; true"
    )
    assert hub.run("sharer", "sh", "-c", search) == "/run/labpod/hub.sock"
    (binding,) = hub.inspect("sharer")["NetworkSettings"]["Ports"]["8888/tcp"]
    assert binding["HostIp"] == "127.0.0.1"


def test_workspaces_cannot_reach_each_other(hub):
    def connects(user, address, port):
        return hub.run(user, "python3", "-c", CONNECTS, address, str(port)) == "True"

    listen = "import socket; server = socket.create_server(('', 7000)); print(flush=True); input()"
    listener = hub.popen("tiny", "python3", "-c", listen)
    listener.stdout.readline()
    address = hub.python("tiny", OWN_ADDRESS)
    published = hub.inspect("tiny")["NetworkSettings"]["Ports"]["8888/tcp"][0]["HostPort"]
    assert connects("tiny", address, 7000)
    assert not connects("sharer", address, 7000)
    assert not connects("sharer", "127.0.0.1", published)
    listener.communicate("\n")


def test_a_job_runs_on_its_snapshot(hub):
    send = "mkdir p; cd p; echo 'stat -c %i a.sh >seen' >a.sh; labpod run --wait --snapshot -- sh a.sh >&2"
    hub.run(
        "tiny", "sh", "-c", f'{send} && [ "$(cat seen)" = $(stat -c %i ~/.labpod-snapshots/*/code/a.sh) ]'
    )


def test_a_kernel_outlives_podmans_socket_and_the_service_and_a_home_outlives_a_stop(hub):
    kernel = hub.kernel("sharer")
    kernel.run("answer = 42; open('mine', 'w').close()")
    hub.restart("podman")
    hub.restart("service")
    assert kernel.run("print(answer)") == "42"
    hub.stop_everything()
    assert hub.holds_nothing()
    hub.start("sharer", {"gpu_mode": "none"}, "tiny")
    assert "mine" in hub.run("sharer", "ls", server="tiny")
