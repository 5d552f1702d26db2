"""What a workspace is from inside, started over REST on the lab machine."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from labpod_spawner.cli.errors import CommandError
from labpod_spawner.gpu.processes import host_memory_mb

from .harness import PACKAGES, PROGRAMS, wait_for

SEEN_INSIDE = """
import gpu, json, os
shm = os.statvfs("/dev/shm")
v1, v2 = "/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory.max"
print(json.dumps({
    "uuids": gpu.uuids(),
    "shm_mb": shm.f_blocks * shm.f_frsize >> 20,
    "memory_mb": int(open(v1 if os.path.exists(v1) else v2).read()) >> 20,
    "environment": dict(os.environ),
}))
"""


@pytest.mark.parametrize(
    ("options", "mode", "count", "vram_mb", "part"),
    [
        ({"gpu_mode": "none"}, "none", 0, None, 0),
        ({"gpu_mode": "whole", "gpu_count": 2}, "whole", 2, 163840, 2 / 4),
        (
            {"gpu_mode": " Shared ", "gpu_memory_mb": "8 GB", "compute_percent": "50%"},
            "shared",
            1,
            8192,
            0.025,
        ),
        ({"gpu_mode": "mig", "mig_profile": "2g.20gb"}, "mig", 1, 19968, 19968 / 81920 / 4),
    ],
)
def test_a_container_has_exactly_its_grant(hub, options, mode, count, vram_mb, part):
    user = hub.add_tiny_user()
    workspace = hub.start(user, options)
    inside = json.loads(hub.python(user, SEEN_INSIDE))

    assert (workspace["state"], workspace["gpu_mode"]) == ("running", mode)
    assert (len(workspace["devices"]), workspace["vram_limit_mb"]) == (count, vram_mb)
    assert inside["uuids"] == [uuid[4:] for uuid in workspace["devices"]]
    assert inside["memory_mb"] == pytest.approx(max(8192, part * 0.8 * host_memory_mb()), rel=0.02)
    assert inside["shm_mb"] == workspace["shm_mb"] == inside["memory_mb"] / 2
    assert inside["environment"]["NVIDIA_VISIBLE_DEVICES"] == "void"  # The image says "all".
    assert ("TF_FORCE_GPU_ALLOW_GROWTH" in inside["environment"]) == (mode in ("shared", "none"))


def test_twenty_starts_at_once_get_three_different_cards(hub):
    users = [hub.add_tiny_user() for _ in range(20)]
    with ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(lambda user: hub.ask_to_start(user, {"gpu_mode": "whole"}), users))
    winners = [user for user, answer in zip(users, answers, strict=True) if answer.ok]
    wait_for(lambda: all(hub.server(user)["ready"] for user in winners))

    assert [answer.text for answer in answers if not answer.ok and answer.status_code != 409] == []
    assert len(winners) == 3
    assert len(hub.containers()) == 3
    seen = [hub.python(user, "import gpu; print(*gpu.uuids())") for user in winners]
    assert sorted(seen) == sorted(gpu["uuid"][4:] for gpu in hub.gpus() if gpu["state"] == "whole")
    assert len(set(seen)) == 3


def test_a_request_that_does_not_fit_is_saved_and_starts_later(hub):
    holder, waiter = hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(holder, {"gpu_mode": "whole", "gpu_count": 2})

    message = hub.start_fails(waiter, {"gpu_mode": "whole", "gpu_count": 3})
    assert message == (
        "You asked for 3 whole GPUs and 1 is free. Your workspace is saved: start it later, or take 1 now."
    )
    saved = hub.workspace(waiter)
    assert (saved["state"], saved["devices"], saved["message"]) == ("stopped", [], message)
    assert [gpu["state"] for gpu in hub.gpus()] == ["whole", "whole", "free", "mig"]

    hub.stop(holder)
    assert hub.holds_nothing()
    assert len(hub.start(waiter)["devices"]) == 3


def test_a_start_with_no_options_takes_the_saved_request_or_else_cpu(hub):
    user = hub.add_tiny_user()
    assert hub.start(user)["gpu_mode"] == "none"
    hub.stop(user)
    hub.start(user, {"size": "light"})
    hub.stop(user)

    assert "gpu_count cannot be -1" in hub.start_fails(user, {"gpu_mode": "whole", "gpu_count": -1})
    assert hub.server(user)["user_options"] == {"size": "light"}
    assert hub.start(user, {})["mig_profile"] == "1g.10gb"


def test_progress_names_each_step(hub):
    user = hub.add_user()
    with ThreadPoolExecutor() as threads:
        threads.submit(hub.ask_to_start, user, {"size": "light"})
        wait_for(lambda: (hub.server(user) or {}).get("pending"), every_s=0.01)
        messages = [event["message"] for event in hub.progress(user)]
    assert messages[1:-1] == [
        "Checking the request: Light",
        "Granted: 1g.10gb slice, 9.5 GB",
        "Creating the container: 8 GB RAM, 4 GB /dev/shm",
        "Starting the container",
        "Waiting for the server to answer",
    ]


def test_usage_is_attributed_to_each_tenant_of_a_card(hub):
    first, second = hub.add_tiny_user(), hub.add_tiny_user()
    cards = [hub.start(user, {"gpu_mode": "shared"})["devices"] for user in (first, second)]
    assert cards[0] == cards[1]

    holders = [
        hub.popen(user, "python3", "/opt/programs/gpu.py", size_mb)
        for user, size_mb in ((first, "1000"), (second, "3000"), (second, "500"))
    ]
    assert [holder.stdout.readline() for holder in holders] == ["holding\n"] * 3

    def used_mb():
        return [hub.workspace(user)["vram_used_mb"] for user in (first, second)]

    wait_for(lambda: used_mb() == [1200, 3900])  # Each context takes 200 MB.
    card = hub.gpus()[0]
    assert (card["state"], card["granted_mb"], card["used_mb"]) == ("shared", 2 * 20288, 5100)
    holders[1].communicate()
    wait_for(lambda: used_mb() == [1200, 700])


def test_a_hub_restart_keeps_the_workspace_and_its_kernel(hub):
    user = hub.add_user()
    before = hub.start(user, {"size": "heavy"})
    kernel = hub.kernel(user)
    kernel.run("answer = 42")

    for how in (15, 9):
        hub.restart("hub", how)
        assert hub.workspace(user) == before
        assert wait_for(lambda: hub.request("GET", f"/user/{user}/api/status").ok)
        assert kernel.run("print(answer)") == "42"


def test_files_and_installed_packages_outlive_a_change_of_mode(hub, tmp_path):
    user = hub.add_user()
    hub.start(user, {"gpu_mode": "none"})
    notebook = {
        "type": "notebook",
        "content": {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5},
    }
    assert hub.request("PUT", f"/user/{user}/api/contents/mine.ipynb", json=notebook).status_code == 201

    wheel = tmp_path / "mine-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("mine.py", "VALUE = 'kept'")
        archive.writestr("mine-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
        archive.writestr("mine-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("mine-1.0.dist-info/RECORD", "")
    hub.podman.run("cp", wheel, f"{hub.container(user)}:/tmp/")
    kernel = hub.kernel(user)
    assert "Successfully installed" in kernel.run(f"%pip install --no-index /tmp/{wheel.name}")
    assert kernel.run("import mine; print(mine.VALUE)") == "kept"

    hub.stop(user)
    hub.start(user, {"gpu_mode": "whole"})
    assert hub.request("GET", f"/user/{user}/api/contents/mine.ipynb").ok
    assert hub.kernel(user).run("import mine; print(mine.VALUE)") == "kept"


def test_pytorch_workers_and_ranks_talk_with_no_extra_flags(hub):
    user = hub.add_tiny_user()
    hub.start(user, {"gpu_mode": "whole", "gpu_count": 2})
    assert "batches [0, 1, 2, 3]" in hub.run(user, "python3", "/opt/programs/dataloader.py")
    torchrun = ("python3", "-m", "torch.distributed.run", "--nproc-per-node=2")
    assert "sum 3" in hub.run(user, *torchrun, "/opt/programs/two_ranks.py")


def test_the_same_workers_fail_with_podmans_own_shm(hub):
    with pytest.raises(CommandError, match=r"(?i)bus error|shared memory|No space left"):
        hub.podman.run(
            *("run", "--rm", f"-v={PACKAGES}:/opt/borrowed:ro", f"-v={PROGRAMS}:/opt/programs:ro"),
            *(
                "--env=PYTHONPATH=/opt/borrowed",
                hub.details["image"],
                "python3",
                "/opt/programs/dataloader.py",
                "60",  # A worker that cannot pass its batch on leaves the loader waiting.
            ),
        )
