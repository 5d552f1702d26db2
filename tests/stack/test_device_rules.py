"""A card is a device that a container is denied without a rule, and a resize keeps that rule.

runc leaves the rules alone in an update, so this runs crun, which most distributions give Podman.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from labpod_spawner.engines.podman.cgroups import Cgroup

from ..conftest import lacks
from .harness import BIN, BORROWED, Demo
from .test_engines import PODMAN_5, OverSocket
from .test_resize import CONFIG, share

CRUN = Path(sys.prefix, "crun/bin/crun")
# crun refuses hybrid cgroups. In a mount namespace of its own, the demo sees only those of version 1.
WITHOUT_HYBRID = ["unshare", "--mount", "sh", "-c", 'umount -q /sys/fs/cgroup/unified; exec "$@"', "-"]
SEEN = "import gpu; print(*gpu.uuids())"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    if not (PODMAN_5.exists() and CRUN.exists()):
        lacks("Podman 5 and crun, from conda-forge")
    folder, path = tmp_path_factory.mktemp("crun"), f"{PODMAN_5}:{os.environ['PATH']}"
    (folder / "crun.conf").write_text(f'[engine]\nruntime = "crun"\n[engine.runtimes]\ncrun = ["{CRUN}"]\n')
    with Demo(
        folder,
        config=CONFIG,
        command=[*WITHOUT_HYBRID, BIN / "labpod-spawner"],
        environment={"PATH": path, "CONTAINERS_CONF_OVERRIDE": str(folder / "crun.conf")},
        client=lambda url: OverSocket(shutil.which("podman", path=path), url),
    ) as demo:
        yield demo


def test_a_card_needs_its_rule_and_keeps_it_through_resizes_and_takes(hub):
    user = hub.add_tiny_user()
    (card,) = hub.start(user, share(10000))["devices"]
    inspected = hub.inspect(user)
    assert inspected["OCIRuntime"] == "crun"
    cgroup = Cgroup.of(inspected["State"]["Pid"]).folders
    limit = cgroup["memory"] / "memory.limit_in_bytes" if "memory" in cgroup else cgroup[""] / "memory.max"
    limits = {int(limit.read_text())}
    for size in ("30 GB", "20 GB"):
        assert hub.resize(user, gpu_memory_mb=size).ok
        limits.add(int(limit.read_text()))
        assert hub.python(user, SEEN) == card.removeprefix("GPU-")
    assert len(limits) == 3

    # An update must keep the rule that later nodes need, too.
    path = f"/services/labpod/api/gpu/{user}"
    assert hub.request("DELETE", path).ok
    assert "[]" in hub.python(user, "import gpu; print(gpu.uuids())").splitlines()
    taken = hub.request("PUT", path, json={"gpu_mode": "whole", "gpu_count": 2}).json()
    assert hub.python(user, SEEN).split() == [each.removeprefix("GPU-") for each in taken["devices"]] != []
    shm_bytes = int(hub.python(user, "import shutil; print(shutil.disk_usage('/dev/shm').total)"))
    assert int(limit.read_text()) == 2 * shm_bytes > max(limits)

    # The control has a second card's node as well, and no rule for it.
    mounts = [each for each in inspected["Mounts"] if each["Destination"] in BORROWED.split(":")]
    control = hub.podman.run(
        *("run", "--rm", "--network=none", f"--env=PYTHONPATH={BORROWED}"),
        *(f"--volume={each['Source']}:{each['Destination']}:ro" for each in mounts),
        f"--device={hub.simulator.cdi_kind}={hub.gpus()[0]['uuid']}",
        f"--volume={hub.simulator.folder}/dev/nvidia1:/dev/nvidia1:dev",
        *(hub.details["image"], "python3", "-c"),
        f"{SEEN}\ntry: open('/dev/nvidia1')\nexcept OSError as error: print(error.strerror)",
    )
    assert control.splitlines() == [hub.gpus()[0]["uuid"].removeprefix("GPU-"), "Operation not permitted"]
