"""The frameworks' CUDA builds ask for a GPU on demand, wait for it, and then get exactly as far as with no guard.

The simulator stops each of them early, at something that it lacks. That is still past where they stop with no GPU.
"""

import json

import pytest

from labpod_spawner.guard.files import GuardFiles

from .. import packages
from ..conftest import real_packages
from .harness import Demo

OLD_DRIVER = "API call is not supported in the installed CUDA driver"
# A part of the outcome of each step in `framework_steps.py`. The last is where the framework stops.
REACHED = {
    # It has counted the cards, and asks the first for an attribute.
    "tensorflow": ["True", "CUDA_ERROR_NOT_SUPPORTED"],
    # The CUDA runtime has loaded the driver and called cuInit, and then misses some other call.
    "torch": ["True", "False", f"Error 36: {OLD_DRIVER}"],
    "cupy": ["13050", OLD_DRIVER],
    # Its plugin has loaded, and cannot set the card up.
    "jax": ["no supported devices found for platform CUDA"],
    # It has listed the cards, and misses a call that it needs for a context.
    "numba": ["True", "1", "CUDA_ERROR_NOT_INITIALIZED"],
}
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in REACHED if name != "tensorflow"]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    packages.FOLDER.mkdir(exist_ok=True)
    config = f"c.LabPodSpawner.data_mounts[{str(packages.FOLDER)!r}] = '/opt/packages'\n"
    folder = tmp_path_factory.mktemp("frameworks")
    (folder / "host.json").write_text(json.dumps({"gpus": [{"name": "RTX 4090", "memory_mb": 24564}]}))
    with Demo(folder, folder / "host.json", config) as demo:
        yield demo


WHOLE, SHARE = {"gpu_mode": "whole"}, {"gpu_mode": "shared", "gpu_memory_mb": 4096}
QUEUED = "number 1 in the queue"


def guard_folder(hub, user):
    (run,) = (each for each in hub.table.live() if each.workload.account.name == user)
    return hub.folder / "labpod-state/guard" / run.id


def unload_guard(hub, user):
    """From the workspace's next process on."""
    (guard_folder(hub, user) / "ld.so.preload").write_text("")


def start(hub, options):
    hub.start(user := hub.add_tiny_user(), options)
    return user


def steps(hub, user, framework):
    folder = real_packages("tensorflow" if framework == "tensorflow" else "cuda").name
    command = "/opt/programs/framework_steps.py", framework, f"/opt/packages/{folder}"
    return hub.popen(user, "env", "-u", "PYTHONPATH", "python3", *command)


def outcomes(program):
    said = program.stdout.read()
    assert program.wait() == 0, said
    return json.loads(said.partition("Outcomes:")[2].splitlines()[0])


@pytest.mark.parametrize("framework", ["tensorflow", *SLOW])
def test_a_framework_waits_for_a_gpu_on_demand_and_gets_as_far_as_with_no_guard(hub, framework):
    hub.stop_everything()
    holder, user = start(hub, WHOLE), start(hub, {**SHARE, "on_demand": True})
    unload_guard(hub, holder)
    bare = outcomes(steps(hub, holder, framework))
    assert all(part in outcome for part, outcome in zip(REACHED[framework], bare, strict=True)), bare
    program = steps(hub, user, framework)
    assert any(QUEUED in line for line in program.stdout)
    hub.stop(holder)
    assert outcomes(program) == bare
    assert len(GuardFiles(guard_folder(hub, user)).read().slots) == 1


@pytest.mark.slow
@pytest.mark.parametrize("options", [WHOLE, SHARE], ids=["whole", "share"])
@pytest.mark.parametrize("framework", REACHED)
def test_it_gets_as_far_with_a_gpu_from_the_start(hub, framework, options):
    hub.stop_everything()
    found = outcomes(steps(hub, start(hub, options), framework))
    assert all(part in outcome for part, outcome in zip(REACHED[framework], found, strict=True)), found


@pytest.mark.slow
@pytest.mark.parametrize("framework", REACHED)
def test_with_no_gpu_it_stops_sooner(hub, framework):
    assert REACHED[framework][-1] not in outcomes(steps(hub, start(hub, {"gpu_mode": "none"}), framework))[-1]


def shown_until(channels, *texts):
    """What the running cell shows, up to the last of these texts."""
    shown = ""
    while not all(text in shown for text in texts):
        content = json.loads(channels.recv())["content"]
        shown += content.get("text", "") + content.get("ename", "")
    return shown


# Like PyTorch, a PyDLL holds the GIL in its calls.
WITH_THE_GIL = "import ctypes", "ctypes.PyDLL('libcuda.so.1').cuInit(0)"
PYTORCH = (
    "import site; site.addsitedir('/opt/packages/cuda'); import torch; assert torch.cuda.device_count() == 1",
    "torch.cuda.is_available()",
)


@pytest.mark.parametrize(
    "cells",
    [pytest.param(WITH_THE_GIL, id="ctypes"), pytest.param(PYTORCH, id="torch", marks=pytest.mark.slow)],
)
def test_a_cell_shows_its_wait_and_the_interrupt_button_ends_it(hub, cells):
    if cells == PYTORCH:
        real_packages("cuda")
    hub.stop_everything()
    holder, user = start(hub, WHOLE), hub.add_user()
    hub.start(user, {**WHOLE, "on_demand": True})
    for is_interrupted in True, False:
        kernel = hub.kernel(user)
        kernel.run(cells[0])
        with kernel.connect() as channels:
            kernel.run(f"{cells[1]}; print('went on')", until="busy", over=channels)
            shown_until(channels, QUEUED)
            if is_interrupted:
                assert hub.request("POST", f"/user/{user}/api/kernels/{kernel.id}/interrupt").ok
                assert "went on" not in shown_until(channels, "Restart the kernel", "KeyboardInterrupt")
                hub.wait_for(lambda: hub.workspace(user)["queue_position"] is None)
            else:
                hub.stop(holder)
                shown_until(channels, "The GPU is here", "went on")
    assert "kernel" in hub.notice(user, "gpu_missed").lower()
