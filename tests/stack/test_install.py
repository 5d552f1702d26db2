"""The package in a clean environment, away from the checkout. The wheel is built from the sdist."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from .. import checkout
from .harness import BIN, Demo, wait_for
from .test_browser import START, expect_bar, wait_for_lab

# scripts/test downloads these, since the tests have no network.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(Path(sys.prefix, "wheels")), "PIP_COMPILE": "0"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **OFFLINE}, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    checkout.copy_to(folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], [*identity, "commit", "--message=test"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(clone, tmp_path_factory):
    """With the package installed from a git URL."""
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", f"git+file://{clone}")
    yield venv
    shutil.rmtree(venv)


def test_the_wheel_of_the_sdist_has_just_what_a_git_url_installs(clone, venv, tmp_path):
    # That install proves what a build needs, so this one can use the compiler's warm cache.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, clone)
    (packages,) = venv.glob("lib/*/site-packages")
    with ZipFile(*tmp_path.glob("*.whl")) as wheel:
        built = {name: wheel.read(name) for name in wheel.namelist()}
    installed = {
        str(path.relative_to(packages)): path.read_bytes()
        for path in packages.glob("labpod_spawner*/**/*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    differ = {Path(name).name for name in built | installed if built.get(name) != installed.get(name)}
    assert differ <= {"RECORD", "INSTALLER", "REQUESTED", "WHEEL", "direct_url.json"}
    assert sum("/libguard-" in name for name in built) == 4


def test_the_demo_runs_the_main_job(venv, tmp_path, log_in):
    (venv / "bin/configurable-http-proxy").symlink_to(BIN / "configurable-http-proxy")
    (venv / "openssh").symlink_to(BIN.with_name("openssh"))
    # The demo builds its image with pip, which `uv venv` leaves out as this environment did.
    run(venv / "bin/python", "-m", "pip", "--version")

    with Demo(
        tmp_path / "demo", command=[venv / "bin/labpod-spawner"], environment={"PYTHONDONTWRITEBYTECODE": ""}
    ) as hub:
        assert str(venv) in Path(f"/proc/{hub.pid('service')}/cmdline").read_text()
        page = log_in(hub, "newcomer")
        page.click("#start")
        page.check("#labpod-size-medium")
        page.click(START)
        wait_for_lab(page)
        said = hub.kernel("newcomer").run_on_gpu("gpu.allocate(1000); print(gpu.free_and_total_mb()[1])")
        assert said == "40576"
        wait_for(lambda: page.inner_text("#labpod-vram") == "VRAM 1,200 / 40,576 MB")
        page.goto("services/labpod/workspaces/newcomer")
        expect_bar(page, 1200, 40576)
