"""Borrowing, the order by GPU time, budgets and exceptions, as people meet them."""

import json
import re
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from .cases import whole
from .harness import Demo
from .test_browser import START, choose

API = "/services/labpod/api"
CONFIG = """
c.LabPod.max_gpu_count = 1
c.LabPod.group_policies = {"students": {"max_gpu_hours": "3 s"}, "guests": {"max_gpu_hours": 0}}
c.JupyterHub.load_groups = {"students": {"users": ["tiny-student"]}, "guests": {"users": ["guest"]}}
c.Spawner.mem_limit = "1G"
"""
SWEEP = "SAVE_S=3 labpod run --parsable --preemptible --size heavy --array 0-3 -- python3 /opt/programs/checkpointer.py"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("fair"), config=CONFIG) as demo:
        yield demo


def test_a_sweep_fills_the_machine_gives_way_to_a_start_resumes_and_then_a_newcomer_goes_first(hub, log_in):
    ann, bob, cy, newcomer = (hub.add_tiny_user() for _ in range(4))
    hub.start(ann)
    sweep = hub.run(ann, "sh", "-c", f"{SWEEP} 2>/dev/null")
    hub.wait_for(lambda: all("begins" in hub.job_log(ann, f"{sweep}_{task}") for task in range(3)))
    assert [hub.job(ann, f"{sweep}_{task}")["borrowed"] for task in range(3)] == [False, True, True]
    assert f"(job {sweep}_2, borrowed)" in hub.run(ann, "labpod", "gpus")

    page = log_in(hub, bob)
    page.click("#start")
    expect(page.locator("#labpod-size-heavy-now")).to_contain_text("Yours in about a minute")
    choose(page, "size-heavy")
    page.click(START)
    expect(page.locator("body")).to_contain_text("1 job that borrowed it is giving way")
    page.wait_for_url("**/user/**")
    stopped = hub.job(ann, f"{sweep}_2")
    assert (stopped["state"], stopped["attempts"][0]["devices"]) == ("queued", hub.workspace(bob)["devices"])
    assert "gave way to work that needed it" in hub.run(ann, "labpod", "show", stopped["id"])

    hub.run(bob, "labpod", "gpu", "release")
    hub.wait_for(lambda: "attempt 2" in hub.job_log(ann, stopped["id"]))
    assert "The GPU is yours in about a minute" in hub.run(bob, "labpod", "gpu", "take")
    hub.stop(bob)
    hub.wait_for(lambda: "attempt 3" in hub.job_log(ann, stopped["id"]))
    hub.run(ann, "touch", "finish")
    assert hub.ended_job(ann, sweep)["tasks"]["succeeded"] == 4
    log = hub.job_log(ann, stopped["id"])
    assert re.findall(r"after step (\d+)", log) == ["0", *re.findall(r"saved step (\d+)", log)], log

    for user in (bob, cy, hub.add_tiny_user()):
        hub.start(user, whole())
    jobs = {user: hub.submit(user, "sleep", "999", options=whole()) for user in (ann, newcomer)}
    assert [hub.job(*each)["queue_position"] for each in jobs.items()] == [2, 1]
    assert re.search(
        r"had 0\.0\d+ GPU-hours this week, and the other who waits has had 0\.",
        hub.run(ann, "labpod", "jobs"),
    )
    page = log_in(hub, newcomer)
    page.goto("services/labpod/fair-share")
    expect(page.locator(".lead")).to_contain_text(
        "You have had 0 GPU-hours this week, and the other who waits has had 0.0"
    )
    assert ann not in page.content() + hub.job(newcomer, jobs[newcomer])["message"]
    hub.stop(bob)
    hub.wait_for(lambda: hub.job(newcomer, jobs[newcomer])["state"] == "running")
    assert hub.job(ann, jobs[ann])["state"] == "queued"


def test_a_share_grows_into_the_room_that_a_job_has_borrowed_beside_it(hub):
    user, share = hub.add_tiny_user(), {"gpu_mode": "shared", "gpu_memory_mb": 35000, "compute_percent": 40}
    hub.start(user, share)
    job = hub.submit("guest", "python3", "/opt/programs/checkpointer.py", options=share, preemptible=True)
    hub.wait_for(lambda: "begins" in hub.job_log("guest", job))
    (card,) = hub.workspace(user)["devices"]
    assert hub.job("guest", job)["devices"] == [card]

    assert "of 61,440 MB" in hub.run(user, "labpod", "resize", "--memory", "60GB")

    hub.wait_for(lambda: "attempt 2" in hub.job_log("guest", job))
    assert "saved step" in hub.job_log("guest", job)
    assert card not in hub.job("guest", job)["devices"]


def test_a_budget_runs_out_and_an_admin_gives_more_from_the_page_until_a_date(hub, log_in):
    user, other = "tiny-student", hub.add_tiny_user()
    hub.start(user, {"size": "heavy"})
    hub.wait_for(lambda: "is used up" in hub.notice(user, "budget"))
    waiting = hub.submit(user, "true", options={"size": "light"})
    hub.wait_for(lambda: "a week is used up until" in hub.job(user, waiting)["message"])
    assert hub.ended_job(user, hub.submit(user, "true"))["state"] == "succeeded"

    admin = log_in(hub, "admin")
    admin.goto("services/labpod/fair-share")
    expect(admin.locator("#labpod-standings tr", has_text=user).locator("td").last).to_have_text("0")
    typed = {"user": " Tiny-Student ", "until": str(date.today() + timedelta(3)), "reason": "<b>Thesis</b>"}
    for name, value in (typed | {"max_gpu_hours": "lots", "max_gpu_count": "2"}).items():
        admin.fill(f"#labpod-{name}", value)
    admin.keyboard.press("Enter")
    expect(admin.locator("#labpod-problem")).to_contain_text("GPU-hours a week: It must be a number of hours")
    admin.fill("#labpod-max_gpu_hours", "50")
    admin.get_by_role("button", name="Give it").dblclick()
    told = "may have 2 whole GPUs and 50 GPU-hours a week. The reason: <b>Thesis</b>"
    expect(admin.locator("#labpod-exceptions li")).to_contain_text([told])
    assert hub.ended_job(user, waiting)["state"] == "succeeded"
    assert told in hub.run(user, "labpod", "gpus")
    page = log_in(hub, user)
    page.goto(f"hub/spawn/{user}/second")
    expect(page.locator("#labpod-notice")).to_contain_text(told)
    hub.start(user, whole(), "tiny-second")

    (given,), theirs = hub.service("exceptions")["exceptions"], hub.token_of(other)
    assert (given["limits"], given["by"]) == ({"max_gpu_count": 2, "max_gpu_hours": 50}, "admin")
    assert hub.service("exceptions", token=theirs) == {"exceptions": []}
    for token in (theirs, hub.token_of(user), hub.own_token(user)):
        assert hub.request("POST", f"{API}/exceptions", token, json=typed).status_code == 403
        assert hub.request("DELETE", f"{API}/exceptions/{given['id']}", token).status_code == 403
    assert hub.request("GET", f"{API}/standing/{user}", theirs).status_code == 404
    unknown = hub.request("POST", f"{API}/exceptions", json=typed | {"user": "nobody", "max_gpu_count": 2})
    assert (unknown.status_code, unknown.json()["message"]) == (400, "The Hub has no user 'nobody'.")

    admin.get_by_role("button", name="End it now").click()
    expect(admin.locator("#labpod-exceptions")).to_contain_text("Nobody has one.")
    standing = json.loads(hub.run(user, "labpod", "gpus", "--json"))["standing"]
    assert (standing["gpu_hours_left"], standing["exceptions"]) == (0, [])
    assert [hub.workspace(user, server)["state"] for server in ("", "tiny-second")] == ["running"] * 2
