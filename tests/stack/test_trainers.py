"""Real training loops give as a job what they give in a terminal, also when they are stopped and resumed."""

import re

import pytest

from ..conftest import real_packages
from .harness import Demo

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
CONFIG = """
c.LabPodSpawner.data_mounts[{packages!r}] = "/opt/trainers"
c.LabPodSpawner.stop_grace = 300
c.LabPod.group_policies = dict(borrowers=dict(max_gpu_hours=0))
c.JupyterHub.load_groups = dict(borrowers=dict(users=[]))
"""
PYTHON = "PYTHONPATH=/opt/trainers SEED=7 HF_HUB_OFFLINE=1 python3"
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --max-restarts 3 --master-addr 127.0.0.1"
TRAINERS = {
    "pytorch": "/opt/programs/trainer.py",
    "torchrun": f"{TORCHRUN} /opt/programs/trainer.py",
    "accelerate": "/opt/trainers/bin/accelerate launch /opt/programs/trainer.py",
    "lightning": "/opt/programs/trainer_lightning.py",
    "transformers": "/opt/programs/trainer_hf.py",
}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    config = CONFIG.format(packages=str(real_packages("trainers")))
    with Demo(tmp_path_factory.mktemp("trainers"), config=config) as demo:
        demo.patience_s = 400
        yield demo


def result(output):
    return re.search(r"finished with seed 7 and weights \w+", output)[0]


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_that_is_stopped_and_resumed_ends_with_the_weights_that_it_has_in_a_terminal(hub, name):
    hub.start(user := hub.add_tiny_user())
    train = f"{PYTHON} {TRAINERS[name]}"
    in_a_terminal = hub.run(user, "bash", "-c", f"{train} --checkpoint unused")
    hub.stop(user)

    stopped = hub.submit(user, "bash", "-c", f"{train} --checkpoint saved --wait-at 5 && rm -r saved")
    hub.wait_for(
        lambda: "waiting at step 5" in hub.job_log(user, stopped) or hub.job(user, stopped)["ended_at"]
    )
    assert hub.request("DELETE", f"/services/labpod/api/jobs/{user}/{stopped}").ok
    job, log = hub.ended_job(user, stopped), hub.job_log(user, stopped)
    assert (job["state"], job["exit_code"], "Traceback" in log) == ("cancelled", 143, False), log

    resumed = hub.submit(user, "bash", "-c", f"{train} --checkpoint saved")
    job, log = hub.ended_job(user, resumed), hub.job_log(user, resumed)
    assert (job["state"], "resumed after step 5" in log) == ("succeeded", True), log
    assert result(log) == result(in_a_terminal)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_that_gives_way_goes_on_by_itself_and_ends_with_the_same_weights(hub, name):
    user, colleague = hub.add_tiny_user(), hub.add_tiny_user()
    hub.api("POST", "groups/borrowers/users", json={"users": [user]})
    train = f"{PYTHON} {TRAINERS[name]}"
    undisturbed = hub.ended_job(user, hub.submit(user, "bash", "-c", f"{train} --checkpoint unused"))

    script = f"{train} --checkpoint saved $([ $LABPOD_ATTEMPT = 1 ] && echo --wait-at 5)"
    lent = hub.submit(user, "bash", "-c", script, options={"size": "heavy"}, preemptible=True)
    hub.wait_for(lambda: "waiting at step 5" in hub.job_log(user, lent) or hub.job(user, lent)["ended_at"])
    hub.start(colleague, {"gpu_mode": "whole", "gpu_count": 3})
    hub.stop(colleague)
    job, log = hub.ended_job(user, lent), hub.job_log(user, lent)
    assert (job["state"], job["attempt"], "resumed after step 5" in log) == ("succeeded", 2, True), log
    assert result(log) == result(hub.job_log(user, undisturbed["id"]))
