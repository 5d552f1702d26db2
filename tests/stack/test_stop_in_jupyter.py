"""Programs save at a stop however they were started in a real JupyterLab: in kernels, terminals, and over ssh."""

import subprocess
import sys
from pathlib import Path

import pytest

from ..conftest import lacks, real_packages
from .harness import BORROWED, Demo
from .laptop import Laptop
from .test_running_out import type_in_terminal

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
CONDA = Path(sys.prefix, "conda")
# A stop that waited out its time would fail the test, which gives up sooner.
CONFIG = """
c.LabPodSpawner.data_mounts.update({{{conda!r}: {conda!r}, {uv!r}: "/opt/uv"}})
c.LabPodSpawner.stop_grace = 300
"""
SAVES = "python3 /opt/programs/keeps_a_worker.py"
TRAINS_IN_A_KERNEL = f"""
import os, sys
sys.path += {BORROWED.split(":")}
sys.argv = ["", "--wait-at=2", "--checkpoint=kernel.saved"]
import trainer
wait = trainer.wait_for_signal
trainer.wait_for_signal = lambda *given: (open("kernel.running", "w").close(), wait(*given))
try:
    trainer.main()
except SystemExit:
    os._exit(0)  # A kernel outlives sys.exit.
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    if not CONDA.exists():
        lacks("conda, from conda-forge")
    config = CONFIG.format(conda=str(CONDA), uv=str(real_packages("uv")))
    with Demo(tmp_path_factory.mktemp("stops"), config=config) as demo:
        yield demo


def test_each_program_saves_and_nothing_runs_after_it(hub, log_in, tmp_path):
    hub.start(user := hub.add_user())
    (laptop := Laptop(tmp_path)).add_key(log_in(hub, user), user)
    wrappers = {
        "conda": f"{CONDA}/condabin/conda run --prefix {CONDA}",
        "uv": "/opt/uv/bin/uv run --offline --no-project",
    }
    for name, wrapper in wrappers.items():
        type_in_terminal(hub, user, f"{wrapper} sh -c '{SAVES} {name} && touch next'\ntouch next")
    hub.kernel(user).start(TRAINS_IN_A_KERNEL)
    hub.kernel(user).start(f"!{SAVES} line\n!touch next")
    hub.kernel(user).start(f"%%bash\n{SAVES} cell\ntouch next")
    names = sorted([*wrappers, "kernel", "line", "cell", "ssh", "ssh-terminal"])

    def in_home(suffix):
        return sorted(
            name.removesuffix(suffix) for name in hub.run(user, "ls").split() if name.endswith(suffix)
        )

    with (
        laptop.connected(command=[f"{SAVES} ssh; touch next"], stdout=subprocess.DEVNULL),
        laptop.shell() as shell,
    ):
        shell.type(f"{SAVES} ssh-terminal; touch next")
        hub.wait_for(lambda: in_home(".running") == names)
        hub.stop(user)
    hub.start(user)
    assert (in_home(".saved"), in_home("next")) == (names, [])
