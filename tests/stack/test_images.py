"""Images of the docker-stacks shape, and the example's Containerfile."""

import shutil
import sys
from pathlib import Path

import pytest

from .harness import PACKAGES, PROGRAMS
from .test_browser import wait_for_lab

IMAGE = "localhost/changed"


def build(hub, *arguments):
    hub.podman.run(
        "build", "--format=docker", "--network=none", "--layers=false", f"--tag={IMAGE}", *arguments
    )


def build_stacks_image(hub, folder, major):
    shutil.copytree(PROGRAMS / "stacks", folder, dirs_exist_ok=True)
    shutil.copy(shutil.which("tini"), folder)
    (folder / "jupyterhub").mkdir()
    if major == 5:
        shutil.copytree(Path(sys.prefix, "jupyterhub5"), folder / "jupyterhub", dirs_exist_ok=True)
    build(hub, f"--build-arg=BASE={hub.details['image']}", folder)


@pytest.mark.parametrize("major", [5, 6])
def test_a_docker_stacks_image_works_unchanged(hub, log_in, tmp_path, major):
    build_stacks_image(hub, tmp_path, major)
    user = hub.add_user()
    hub.start(user, {"gpu_mode": "shared", "gpu_memory_mb": 4096, "image": IMAGE})
    page = log_in(hub, user)
    page.goto(f"user/{user}/lab")
    wait_for_lab(page)
    said = hub.kernel(user).run_on_gpu(
        "import os, jupyterhub; open('saved', 'w').close()\n"
        "print(jupyterhub.version_info[0], os.environ['SET_BY_A_HOOK'], gpu.free_and_total_mb()[1])"
    )
    assert said == f"{major} yes 4096"
    page.wait_for_selector("#labpod-vram:has-text('VRAM 200 / 4,096 MB')")
    assert (hub.inspect(user)["Config"].get("Healthcheck") or {"Test": ["NONE"]})["Test"] == ["NONE"]


def test_the_example_containerfile_builds_and_one_with_no_jupyterhub_is_explained(hub, tmp_path):
    """With no network, pip is content with the tests' own PyTorch. The image has apt's packages already."""
    example, user = PROGRAMS.parents[1] / "examples/Containerfile", hub.add_user()
    borrow = "import site; open(site.getsitepackages()[0] + '/borrow.pth', 'w').write('/opt/borrowed')"
    no_apt = "import os; os.symlink('true', '/usr/bin/apt-get')"
    hub.derive_image("localhost/borrower", hub.details["image"], f"{borrow}; {no_apt}")
    mount = f"--volume={PACKAGES}:/opt/borrowed:ro"
    build(
        hub, "--from=localhost/borrower", mount, "--build-arg=PACKAGES=torch", f"--file={example}", tmp_path
    )
    hub.start(user, {"image": IMAGE})
    assert hub.kernel(user).run("import torch; print(int(torch.ones(6).sum()))") == "6"
    hub.stop(user)

    hub.derive_image(
        IMAGE, hub.details["image"], "import os; os.remove('/opt/python/bin/jupyterhub-singleuser')"
    )
    assert f"The image {IMAGE} has no jupyterhub-singleuser" in hub.start_fails(user)
