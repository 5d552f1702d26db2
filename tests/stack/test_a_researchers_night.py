"""One person's work from start to end, in a fresh demo, with real packages and a real clock."""

import re

import pytest

from ..conftest import real_packages
from .harness import Demo, wait_for
from .test_browser import START, choose, wait_for_lab

TRAINER = "python /opt/programs/trainer.py"
MAKE_ENVIRONMENT = (
    """python -m venv env && echo /opt/borrowed >"$(echo env/lib/*/site-packages)/torch.pth" """
)


@pytest.mark.slow
def test_a_trainer_is_stopped_at_its_limit_and_resumes_and_a_prune_loses_nothing(tmp_path, log_in):
    config = f"c.LabPodSpawner.data_mounts[{str(real_packages('tensorflow'))!r}] = '/opt/tensorflow'\n"
    with Demo(tmp_path / "demo", config=config) as hub:
        page = log_in(hub, "ann")
        page.click("#start")
        choose(page, "mode-shared")
        page.click(START)
        wait_for_lab(page)
        page.get_by_title("Start a new terminal session").first.click()
        page.wait_for_selector(".xterm-helper-textarea")

        def read(name):
            return hub.run("ann", "sh", "-c", f"cat ~/{name} 2>/dev/null || true")

        def type_in(line, into):
            page.keyboard.type(f"{{ {line}; }} >out 2>&1; mv out {into}\n")
            return wait_for(lambda: read(into), 400)

        wait_for(lambda: page.keyboard.type("echo up >up\n") or read("up"))
        type_in(f"{MAKE_ENVIRONMENT} && . env/bin/activate && export SEED=7 && echo done", "made")
        unstopped = type_in(f"{TRAINER} --checkpoint none.pt", "in-the-terminal")
        assert "finished with seed 7" in unstopped

        first = type_in(f"labpod run --size light --time '1 minute' --wait -- {TRAINER} --wait-at 5", "first")
        assert re.search(r"saved after step 5.*time limit", first, re.S), first
        second = type_in(f"labpod run --size light --wait -- {TRAINER}", "second")
        assert f"resumed after step 5\n{unstopped.splitlines()[-1]}" in second
        assert [each["state"] for each in hub.service("jobs/ann")["jobs"]] == ["failed", "succeeded"]

        steps = "python /opt/programs/framework_steps.py tensorflow /opt/tensorflow"
        # Only a driver can give this answer. The simulator has no more for it.
        assert "CUDA_ERROR_NOT_SUPPORTED" in type_in(steps, "tensorflow").partition("Outcomes:")[2]
        assert hub.workspace("ann")["gpu_mode"] == "shared"

        listing = "sh", "-c", "cd && find * -type f -exec sha256sum {} + | sort"
        before = hub.run("ann", *listing)
        page.close()
        hub.stop("ann")
        hub.podman.run("system", "prune", "--volumes", "--force")
        hub.start("ann")
        assert ("checkpoint.pt" in before, hub.run("ann", *listing)) == (True, before)
