"""A rootless hub, which on cgroup v1 has no cgroups at all, takes RAM back from the right user too."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from labpod_spawner.cli.demo.image import built_image

from .harness import BIN, Demo, wait_for
from .test_engines import OverSocket, image_tar  # noqa: F401
from .test_memory import CONFIG, hold, living, notices, started


@pytest.fixture
def hub(tmp_path_factory, image_tar):  # noqa: F811
    home, as_nobody = tmp_path_factory.mktemp("home"), Path(__file__).with_name("as_nobody.py")
    with (
        tempfile.TemporaryDirectory() as runtime_dir,
        Demo(
            tmp_path_factory.mktemp("rootless"),
            config=CONFIG,
            command=[
                "unshare",
                "--mount",
                sys.executable,
                as_nobody,
                home,
                image_tar,
                BIN / "labpod-spawner",
            ],
            flags=["--image", built_image()],
            environment={"XDG_RUNTIME_DIR": runtime_dir},
            client=lambda url: OverSocket(shutil.which("podman"), url),
        ) as demo,
    ):
        yield demo
    shutil.rmtree(home)


@pytest.mark.slow
def test_whoever_is_furthest_over_is_ranked_first_and_loses_workers_or_files(hub):
    greedy = started(hub, "", "second")
    for server, size_mb in (("", 200), ("second", 700)):
        hub.python(greedy, f"open('/dev/shm/data', 'wb').write(bytes({size_mb} * 2**20))", server)
    workers = hold(hub, greedy, 3, 100)
    modest = started(hub)
    wait_for(lambda: "700 MB of files in /dev/shm were deleted" in notices(hub, greedy, "second"))

    more = hold(hub, greedy, 6, 100)
    score = "import time; time.sleep(2); print(open('/proc/self/oom_score_adj').read())"
    wait_for(lambda: hub.python(greedy, score) == "1000")
    assert living(workers) + living(more) == 9
    model = hold(hub, modest, 1, 650)
    assert "The machine ran short of RAM" in hub.notice(greedy, "memory")
    wait_for(lambda: living(workers) + living(more) < 9)
    assert (living(model), notices(hub, modest), len(hub.table.live())) == (1, "", 3)
