"""The package in a clean environment, away from the checkout. The wheel is built from the sdist."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_the_main_job(source, clone, tmp_path, log_in):
    wanted = f"git+file://{clone}"
    if source == "wheel":
        # The other proves what a build needs, so this one can use the compiler's warm cache.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, clone)
        (wanted,) = tmp_path.glob("*.whl")
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", wanted)
    (venv / "bin/configurable-http-proxy").symlink_to(BIN / "configurable-http-proxy")
    (venv / "openssh").symlink_to(BIN.with_name("openssh"))
    # The demo builds its image with pip, which `uv venv` leaves out as this environment did.
    run(venv / "bin/python", "-m", "pip", "--version")
    assert len(list(venv.glob("lib/*/site-packages/labpod_spawner/guard/libguard-*.so"))) == 2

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
    shutil.rmtree(venv)
