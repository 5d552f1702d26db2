"""A class and maintenance on the real stack, and the calendar in a browser."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from .harness import Demo, wait_for
from .test_browser import START, wait_for_lab
from .test_queue import Webhook, whole

STUDENTS = [f"tiny-student-{number}" for number in range(40)]
CONFIG = """
c.LabPod.notice_webhook = "http://127.0.0.1:{port}/"
c.LabPodSpawner.stop_grace = 10
c.LabPodSpawner.home_root = "{folder}/homes"
c.LabPod.group_policies = {{"students": {{"max_gpu_memory_mb": 512}}}}
c.JupyterHub.load_groups = {{"students": {{"users": {students}}}}}
"""
API = "/services/labpod/api/reservations"
SEAT = {"gpu_mode": "shared", "gpu_memory_mb": 5000, "compute_percent": 5}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    webhook, folder = Webhook(), tmp_path_factory.mktemp("class")
    config = CONFIG.format(port=webhook.server_port, folder=folder, students=STUDENTS)
    with Demo(folder, config=config) as demo:
        demo.webhook = webhook
        yield demo


@pytest.fixture
def hub(stack):
    yield stack
    for each in stack.service("reservations")["reservations"]:
        stack.request("DELETE", f"{API}/{each['id']}")
    stack.stop_everything()
    wait_for(stack.holds_nothing)


def after(seconds):
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).isoformat(timespec="seconds")


def book(hub, after_s, for_s=3600, **body):
    body = {"name": "ML <b>101</b>", "start": after(after_s), "end": after(after_s + for_s), **body}
    return hub.request("POST", API, json=body)


def test_researchers_make_way_for_a_class_of_forty_and_their_jobs_run_afterwards(hub, log_in):
    researchers = [hub.add_tiny_user() for _ in range(3)]
    for user in researchers:
        hub.start(user, whole())
        hub.popen(user, "python3", "-c", "import gpu; gpu.use(); import saves", "model", "1")
    wait_for(lambda: len(list(hub.folder.glob("homes/*/model.running"))) == 3)
    jobs = {user: hub.submit(user, "true", options=whole(), time_limit="1h") for user in researchers}

    booked = book(hub, 30, group="students", options=SEAT, count=40).json()
    assert sorted(each["user"] for each in booked["would_stop"]) == sorted(researchers)
    time.sleep(max(0, datetime.fromisoformat(booked["start"]).timestamp() - time.time()))
    for user in researchers:
        assert 'taken back for the reservation "ML <b>101</b>"' in hub.notice(user, "gpu_taken")
        wait_for(lambda: hub.webhook.kinds_for(user) == ["reservation", "gpu_taken"])  # noqa: B023
    assert len(list(hub.folder.glob("homes/*/model.saved"))) == 3

    hub.restart("hub")
    page = log_in(hub, STUDENTS[0])
    page.goto("hub/spawn")
    expect(page.get_by_label("Your seat in ML <b>101</b>")).to_be_checked()
    page.click(START)
    page.wait_for_url("**/user/**")
    with ThreadPoolExecutor(8) as threads:
        seated = list(threads.map(lambda user: hub.start(user, SEAT), STUDENTS[1:]))
    assert {each["vram_limit_mb"] for each in (*seated, hub.workspace(STUDENTS[0]))} == {5000}
    assert "the largest allowed is 512 MB" in hub.start_fails(STUDENTS[1], SEAT, "second")
    assert {hub.job(*each)["state"] for each in jobs.items()} == {"queued"}

    assert hub.request("DELETE", f"{API}/{booked['id']}").ok
    assert len(hub.table.live()) == len(STUDENTS + researchers)
    for user in STUDENTS:
        hub.request("DELETE", f"/hub/api/users/{user}/server")
    assert {hub.ended_job(*each)["state"] for each in jobs.items()} == {"succeeded"}


def test_only_an_admin_books_and_what_cannot_hold_is_refused(hub):
    token = hub.token_of(hub.add_user())
    first = book(hub, 3600, group="students", options=whole(), count=2).json()
    assert hub.request("POST", API, token, json={}).status_code == 403
    assert hub.request("DELETE", f"{API}/{first['id']}", token).status_code == 403
    clash = book(hub, 5400, group="students", options=SEAT, count=40)
    assert (clash.status_code, clash.json()["seats_that_fit"]) == (409, 16)
    for body, told in (
        ({"group": "nobody", "options": SEAT, "count": 1}, "no group 'nobody'"),
        ({"group": "../users/admin", "options": SEAT, "count": 1}, "no group"),
        ({"group": "students", "options": whole(), "count": 4}, "holds 3 seats"),
        ({"cards": ["7"]}, "'7' is no card here"),
    ):
        refused = book(hub, 9000, **body)
        assert (refused.status_code, told in refused.json()["message"]) == (400, True), refused.text
    tried = hub.request(
        "POST", f"{API}?dry_run=true", json={"name": "x", "start": after(9000), "end": after(9900)}
    )
    assert len(tried.json()["cards"]) == 4
    assert [each["id"] for each in hub.service("reservations", token=token)["reservations"]] == [first["id"]]


def test_an_admin_books_on_the_calendar_and_everyone_sees_it_coming(hub, log_in):
    user, other, zone = hub.add_user(), hub.add_user(), "Asia/Kolkata"
    hub.start(user, whole())
    start = (datetime.now(ZoneInfo(zone)) + timedelta(days=2)).replace(
        hour=10, minute=0, second=0, microsecond=0
    )
    admin = log_in(hub, "admin", timezone_id=zone, locale="en-GB")
    admin.click("#labpod >> text=Calendar")
    admin.fill("#labpod-name", "Driver <i>upgrade</i>")
    admin.select_option("#labpod-options", "")
    expect(admin.locator("#labpod-group")).to_be_hidden()
    admin.fill("#labpod-start", f"{start:%Y-%m-%dT%H:%M}")
    admin.fill("#labpod-end", f"{start:%Y-%m-%dT09:%M}")
    admin.keyboard.press("Enter")
    expect(admin.locator("#labpod-problem")).to_have_text("End: It must be after the start.")
    expect(admin.locator("#labpod-end")).to_be_focused()
    admin.fill("#labpod-end", f"{start:%Y-%m-%dT11:%M}")
    admin.keyboard.press("Enter")
    expect(admin.locator("#labpod-preview")).to_contain_text(f"{user}: 1 whole GPU")
    assert hub.service("reservations") == {"reservations": []}
    admin.get_by_role("button", name="Book it").click()
    expect(admin.locator("#labpod-said")).to_have_text('"Driver <i>upgrade</i>" is booked.')
    expect(admin.locator("#labpod-reservations")).to_contain_text("10:00 until")
    assert datetime.fromisoformat(hub.workspace(user)["ends_at"]) == start - timedelta(seconds=25)

    page = log_in(hub, other, timezone_id="UTC", locale="en-GB")
    page.goto("hub/spawn")
    expect(page.locator("#labpod-notice")).to_contain_text("Maintenance of all GPUs from")
    expect(page.locator("#labpod-size-heavy-now")).to_contain_text(
        '04:29, for the maintenance "Driver <i>upgrade</i>"'
    )
    page.goto("services/labpod/calendar")
    expect(page.locator("#labpod-week")).to_contain_text("Someone: 1 whole GPU")
    assert (user in page.content(), page.locator("#labpod-booking").count()) == (False, 0)

    lab = log_in(hub, user)
    lab.goto(f"user/{user}/lab")
    wait_for_lab(lab)
    expect(lab.locator(".Toastify")).to_contain_text("Driver <i>upgrade</i>")
    expect(lab.locator("#labpod-vram")).to_contain_text("until")
    admin.get_by_role("button", name="Cancel Driver").click()
    expect(page.locator("#labpod-reservations")).to_be_empty()
    assert hub.workspace(user)["ends_at"] is None


def test_a_waiter_is_told_when_and_a_short_job_fills_the_gap(hub, log_in):
    first, user, sender = hub.add_user(), hub.add_user(), hub.add_tiny_user()
    holding = hub.submit(first, "sleep", "999", options=whole(), time_limit="2h")
    ends_at = datetime.fromisoformat(wait_for(lambda: hub.job(first, holding)["ends_at"]))
    hub.join_queue(user, whole(3))
    starts_by = wait_for(lambda: hub.workspace(user)["starts_by"])
    assert timedelta(0) < datetime.fromisoformat(starts_by) - ends_at < timedelta(minutes=3)
    hub.start(sender)
    assert "With a short --time" in hub.run(sender, "labpod", "run", "--size", "heavy", "true")
    hub.run(sender, "labpod", "run", "--size", "heavy", "--time", "1h", "--wait", "true")
    wait_for(lambda: "No start time can be given" in hub.run(sender, "labpod", "jobs"))
    assert hub.workspace(user)["starts_by"] == starts_by

    page = log_in(hub, user)
    page.goto(f"services/labpod/workspaces/{user}")
    expect(page.locator("#labpod-when")).to_contain_text("It is expected to start at")
    page.goto("services/labpod/calendar")
    expect(page.locator("#labpod-week")).to_contain_text(f"Expected {user}: 3 whole GPUs")
    hub.request("DELETE", f"/services/labpod/api/queue/{user}")
    hub.submit(first, "sleep", "999", options=whole(2), time_limit="1h")
    page.goto("hub/spawn")
    expect(page.locator("#labpod-size-heavy-now")).to_contain_text("If you wait, it is expected to start at")
