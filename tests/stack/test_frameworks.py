"""The frameworks' CUDA builds get exactly as far in a share as on a whole card, which has no guard.

The simulator stops each of them early, at something that it lacks. That is still past where they stop with no driver.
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
    # On one card, since JAX looks for /dev/nvidia0 where there is no /dev/nvidiactl.
    with Demo(tmp_path_factory.mktemp("frameworks"), "workstation", config) as demo:
        yield demo


def outcomes(hub, framework, options):
    """Those of a new workspace, and how many of its processes got a working driver through a guard."""
    folder = real_packages("tensorflow" if framework == "tensorflow" else "cuda").name
    hub.stop_everything()
    hub.start(user := hub.add_tiny_user(), options)
    steps = "/opt/programs/framework_steps.py", framework, f"/opt/packages/{folder}"
    said = hub.run(user, "env", "-u", "PYTHONPATH", "python3", *steps).partition("Outcomes:")[2]
    guarded = sum(len(GuardFiles(each).read().slots) for each in hub.folder.glob("labpod-state/guard/*"))
    return json.loads(said.splitlines()[0]), guarded


@pytest.mark.parametrize("framework", ["tensorflow", *SLOW])
def test_a_framework_gets_as_far_in_a_share_as_with_no_guard(hub, framework):
    bare, guarded = outcomes(hub, framework, {"gpu_mode": "whole"})
    assert guarded == 0
    assert all(part in outcome for part, outcome in zip(REACHED[framework], bare, strict=True)), bare
    assert outcomes(hub, framework, {"gpu_mode": "shared", "gpu_memory_mb": 4096}) == (bare, 1)


@pytest.mark.slow
@pytest.mark.parametrize("framework", REACHED)
def test_with_no_driver_it_stops_sooner(hub, framework):
    assert REACHED[framework][-1] not in outcomes(hub, framework, {"gpu_mode": "none"})[0][-1]
