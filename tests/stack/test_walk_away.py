"""Sweeps, chains and attempts with real PyTorch, and their pages in a browser."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from ..mail_server import MailServer
from .harness import Demo, wait_for
from .home_folders import home_folder
from .test_jobs import on_gpu, shell, wait_for_output
from .test_queue import whole

# The simulator runs no PyTorch kernel, so the model trains on the CPU beside an allocation that grows with the seed.
TRAIN = """
import argparse, json, os, pathlib, time
import gpu, torch, tqdm, trainer
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
seed = parser.parse_args().seed
gpu.use()
gpu.allocate(8000 + 40 * seed)
torch.manual_seed(seed)
model, inputs = torch.nn.Linear(8, 1), torch.randn(64, 8)
for epoch in tqdm.trange(3, desc="epoch"):
    for step in tqdm.trange(20, desc="step", leave=False, mininterval=0):
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        loss.backward()
        for weights in model.parameters():
            weights.data -= 0.1 * weights.grad
        time.sleep(0.03)
pathlib.Path("results").mkdir(exist_ok=True)
pathlib.Path(f"results/{seed}.json").write_text(json.dumps({"loss": loss.item(), "code": "as sent"}))
"""
EVALUATE = """
import json, pathlib
found = [json.loads(each.read_text()) for each in pathlib.Path("results").glob("*.json")]
pathlib.Path("report.txt").write_text(f"{len(found)} {set(each['code'] for each in found)}")
"""
SEND = """
set -e
cd project
sweep=$(labpod run --parsable --snapshot --size heavy --array 0-{last}%2 -- python3 train.py --seed '$LABPOD_TASK_ID')
labpod run --after $sweep -- python3 evaluate.py
labpod run --size heavy --time 1h --requeue 2 -- sh long.sh
sed -i 's/as sent/edited/' train.py
"""
LONG = "exec python3 /opt/programs/trainer.py --wait-at $((LABPOD_ATTEMPT * 8))\n"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walk-away")
    # Advice goes by RAM too, which would otherwise follow this machine's.
    ram = "c.Spawner.mem_limit = '1500M'\n"
    with MailServer(folder) as mail, Demo(folder / "hub", config=ram + mail.config) as demo:
        demo.mail = mail
        yield demo


def write(hub, user, files):
    hub.run(user, "mkdir", "project")
    hub.python(user, f"for name, text in {files}.items(): open('project/' + name, 'w').write(text)")


@pytest.mark.parametrize("tasks", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_a_sweep_an_evaluation_and_a_long_run_go_on_unattended_and_end_in_three_messages(hub, log_in, tasks):
    hub.patience_s = 400
    user, blocker = hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(blocker, whole(3))
    hub.start(user)
    write(hub, user, {"train.py": TRAIN, "evaluate.py": EVALUATE, "long.sh": LONG})
    exit_code, said = shell(hub, user, SEND.format(last=tasks - 1))
    assert exit_code == 0, said
    sweep, evaluation, long = (job["id"] for job in hub.service(f"jobs/{user}")["jobs"])
    assert f"It waits for job {sweep}." in hub.run(user, "labpod", "show", evaluation)
    hub.stop(user)
    hub.stop(blocker)

    # Its hour is over, and in the next attempt its card fails.
    wait_for_output(hub, user, long, "waiting at step 8")
    hub.table.runs.note(hub.table.jobs.get(long).attempt, started_at=time.time() - 3601)
    hub.ended_job(user, evaluation)
    wait_for_output(hub, user, long, "waiting at step 16")
    (card,) = hub.job(user, long)["devices"]
    hub.simulator.raise_xid(card, 48)
    job = hub.ended_job(user, long)
    assert [each["end_reason"] for each in job["attempts"]] == ["time_limit", "card_lost", None]
    assert (job["state"], job["attempt"], card in job["devices"]) == ("succeeded", 3, False)
    assert hub.request("DELETE", f"/services/labpod/api/drain/{card}").ok

    home = home_folder(hub, user)
    for log in (hub.job_log(user, long), (home / job["log"]).read_text()):
        assert re.findall(r"Attempt \d|resumed after step \d+|finished", log) == [
            *(
                "Attempt 1",
                "Attempt 2",
                "resumed after step 8",
                "Attempt 3",
                "resumed after step 16",
                "finished",
            )
        ]
    assert (home / "project/report.txt").read_text() == f"{tasks} {{'as sent'}}"
    assert "train.py" in hub.job(user, evaluation)["message"]
    wait_for(lambda: len(hub.mail.to(f"{user}@example.org")) >= 3)
    of_the_sweep, *others = hub.mail.to(f"{user}@example.org")
    advice = re.search(r"`(--memory \d+GB)` would do", " ".join(of_the_sweep.get_content().split()))
    assert (advice[1], len(others)) == ("--memory 11GB", 2)

    page = log_in(hub, user)
    page.goto("services/labpod/jobs")
    expect(page.locator("[data-job]")).to_have_count(3)
    expect(page.locator(f"[data-job='{sweep}']")).to_contain_text(f"{tasks} tasks: {tasks} succeeded.")
    page.get_by_role("link", name=f"Tasks: job {sweep}").click()
    page.get_by_role("link", name="Task 1", exact=True).click()
    expect(page.locator("#labpod-output")).to_have_text(re.compile(r"epoch: 100%\S+ 3/3 \[[^\n]*\]\s*$"))
    expect(page.locator("#labpod-output")).not_to_contain_text("step:")
    expect(page.get_by_role("img", name=re.compile("VRAM over time: peak 8.* GB of 80 GB"))).to_be_visible()
    page.goto(f"services/labpod/jobs/{user}/{long}")
    expect(page.locator("#labpod-attempts li")).to_contain_text(
        ["ran out of time", "GPU failed", "succeeded"]
    )


def test_a_job_whose_container_is_killed_or_stopped_goes_on_and_one_that_kills_itself_does_not(hub):
    user = hub.add_tiny_user()
    script = "echo attempt $LABPOD_ATTEMPT.; [ $LABPOD_ATTEMPT = 3 ] && kill -9 $$; exec sleep 999"
    job_id = hub.submit(user, "sh", "-c", script, requeue=9)
    for number, action in enumerate(("kill", "stop"), 1):
        wait_for_output(hub, user, job_id, f"attempt {number}.")
        hub.podman.run(action, hub.container(user, f"job/{job_id}"))
    ends = [each["end_reason"] for each in hub.ended_job(user, job_id)["attempts"]]
    assert ends == ["killed", "stopped_outside", "killed"]


def test_failed_tasks_run_again_larger_and_no_row_moves_under_the_pointer(hub, log_in):
    user = hub.add_tiny_user()
    hungry = on_gpu("import os; gpu.allocate(300 + 1000 * int(os.environ['LABPOD_TASK_ID']))")
    sweep = hub.submit(user, *hungry, options={"gpu_mode": "shared", "gpu_memory_mb": 1024}, array="0-1")
    job = hub.ended_job(user, sweep)
    assert (job["tasks"]["failed"], job["larger"]["gpu_memory_mb"]) == (1, 2048), job
    page = log_in(hub, user)
    page.goto("services/labpod/jobs")
    expect(page.locator("[data-job]")).to_contain_text(
        "Its log ends: gpu.CudaError: CUDA_ERROR_OUT_OF_MEMORY"
    )
    page.goto(f"services/labpod/jobs/{user}/{sweep}")
    page.get_by_role("button", name="Run it again with more memory").dblclick()
    expect(page.locator("#labpod-heading")).to_contain_text("1 task: 1 succeeded.")
    assert [each["array"] for each in hub.service(f"jobs/{user}")["jobs"]] == ["0-1", "1"]

    long = ("sh", "-c", "sleep 999", "x" * 80, "--lr")
    first, second, third = (hub.submit(user, *long, rate, options=whole(3)) for rate in ("0.1", "0.2", "0.3"))
    page.goto("services/labpod/jobs")
    expect(page.locator(f"[data-job='{first}']")).to_contain_text("Running")
    expect(page.locator(f"[data-job='{second}'] code")).to_have_text("--lr 0.2")
    button = page.get_by_role("button", name=f"Cancel: job {second}")
    button.hover()
    place = button.bounding_box()
    assert hub.request("DELETE", f"/services/labpod/api/jobs/{user}/{first}").ok
    expect(page.locator(f"[data-job='{second}']")).to_contain_text("Running")
    assert button.bounding_box() == place
    page.mouse.move(0, 0)
    expect(page.locator("#labpod-jobs-running [data-job]")).to_have_attribute("data-job", second)

    hub.start(user)
    listed = hub.run(user, "labpod", "jobs", sweep, "--state", "failed")
    assert (f"{sweep}_1  failed" in listed, f"{sweep}_0" in listed) == (True, False), listed
    assert json.loads(hub.run(user, "labpod", "again", "--failed", "--json", sweep))["array"] == "1"
    for flags, cause in {"--array 0-999999999": "may have 10,000", "--after 999": "no job '999'"}.items():
        exit_code, said = shell(hub, user, f"labpod run {flags} -- true")
        assert (exit_code, cause in said) == (1, True), said
    exit_code, said = shell(hub, user, f"labpod run --after {third} --after {sweep} -- true")
    assert (exit_code, said.endswith(f"was cancelled, because job {sweep} failed.")) == (1, True), said
