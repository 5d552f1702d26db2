"""A full machine: waiting, policy by group, the admin's page and usage."""

import csv
import html
import io
import json
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from labpod_spawner.core.status.usage import Seconds
from labpod_spawner.store.records import Account

from .harness import BIN, TINY_SERVER, Demo, path_of, wait_for
from .test_browser import START, choose

CPU, SHARE = {"gpu_mode": "none"}, {"gpu_mode": "shared"}
CONFIG = """
c.LabPod.notice_webhook = "http://127.0.0.1:{port}/secret"
c.LabPod.queue_hold = "1h"
c.LabPod.group_policies = {{"students": {{"max_gpu_count": 1, "gpu_modes": "none, whole", "max_memory_gb": 32}}}}
c.JupyterHub.load_groups = {{"students": {{"users": []}}}}
"""


def whole(count=1):
    return {"gpu_mode": "whole", "gpu_count": count}


class Webhook(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.notices = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def kinds_for(self, user):
        return [notice["kind"] for notice in self.notices if notice["user"] == user]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    webhook = Webhook()
    with Demo(
        tmp_path_factory.mktemp("queue"), config=TINY_SERVER + CONFIG.format(port=webhook.server_port)
    ) as demo:
        demo.webhook = webhook
        yield demo


@pytest.fixture
def hub(stack):
    yield stack
    stack.stop_everything()
    stack.wait_to_agree()


def holder_of(hub, options):
    user = hub.add_user()
    hub.start(user, options)
    return user


def as_of_an_earlier_release(hub, user):
    """Gives a workspace the row of one that cannot take a GPU. As on Kubernetes, it must then switch."""
    (run,) = (each for each in hub.table.live() if each.workload.account.name == user)
    hub.table.runs.note(run, location=replace(run.location, takes_gpus=False))


def wait_until_running(hub, user, server=""):
    wait_for(lambda: (hub.server(user, server) or {}).get("ready"))
    return hub.workspace(user, server)


def ask_in_browser(hub, log_in, user, count):
    page = log_in(hub, user)
    page.goto("hub/spawn")
    choose(page, "mode-whole", gpu_count=str(count))
    page.click(START)
    return page


def test_from_a_full_machine_to_an_automatic_start_with_the_browser_closed(hub, log_in):
    holder, user = holder_of(hub, whole(3)), hub.add_user()
    page = ask_in_browser(hub, log_in, user, 2)
    page.get_by_role("button", name="Wait in line", exact=True).click()
    expect(page.locator("#labpod-place")).to_contain_text("You are number 1 in the queue for 2 whole GPUs")
    with page.expect_response("**/oauth_callback*"):
        hub.restart("service")
    page.wait_for_timeout(2000)
    page.get_by_role("button", name="Leave the queue").click()
    expect(page.locator("#labpod-start")).to_be_visible()
    expect(page.locator("#labpod-place")).to_have_count(0)
    page.click("#labpod-start")
    page.get_by_role("button", name="Wait in line", exact=True).click()
    expect(page.locator("#labpod-place")).to_be_visible()
    page.close()

    hub.restart("hub")
    assert (hub.workspace(user)["state"], hub.workspace(user)["queue_position"]) == ("queued", 1)
    hub.stop(holder)
    started = wait_until_running(hub, user)
    assert (len(started["devices"]), started["queue_position"]) == (2, None)
    wait_for(lambda: hub.webhook.kinds_for(user) == ["ready"])


def test_waiters_outlive_a_podman_that_is_down_and_a_hub_that_is_killed_at_their_turn(hub):
    users = [hub.add_user(f"slow-{number}") for number in range(3)]
    socket = Path(hub.details["podman_url"].removeprefix("unix://"))
    hidden = socket.rename(socket.with_name("hidden"))
    try:
        hub.restart("hub")  # It has connections that are open already.
        for user in users:
            hub.join_queue(user, whole(3))
        wait_for(lambda: hub.table.tickets.all()[0].setbacks > 3)
        assert [hub.workspace(user)["queue_position"] for user in users] == [1, 2, 3]
        wait_for(lambda: "will be tried again" in hub.workspace(users[0])["message"])
    finally:
        hidden.rename(socket)
    for user, how in zip(users, (signal.SIGKILL, signal.SIGTERM, None), strict=True):
        wait_for(lambda: hub.workspace(user)["state"] in ("starting", "running"), every_s=0.02)  # noqa: B023
        if how:
            hub.restart("hub", how)
        wait_until_running(hub, user)
        hub.stop(user)


def test_cancelling_a_start_from_the_queue_ends_its_ticket(hub):
    hub.join_queue(user := hub.add_user("mute-waiter"), whole())
    wait_for(hub.containers)
    hub.stop(user)
    assert (hub.table.tickets.all(), hub.workspace(user)["state"]) == ([], "stopped")


def test_something_smaller_is_one_click_away(hub, log_in):
    holder_of(hub, whole(2))
    page = ask_in_browser(hub, log_in, user := hub.add_user(), 3)
    expect(page.get_by_role("link", name="Take now")).to_have_count(3)
    page.get_by_role("link", name="Take now: 1 whole GPU").click()
    assert len(wait_until_running(hub, user)["devices"]) == 1


def test_a_cpu_workspace_keeps_its_place_and_its_gpu_arrives_with_no_restart(hub, log_in):
    holder, user, behind = holder_of(hub, whole(3)), hub.add_user(), hub.add_user()
    page = ask_in_browser(hub, log_in, user, 3)
    page.get_by_role("button", name="Start on CPU and wait in line").click()
    assert wait_until_running(hub, user)["queue_position"] == 1
    container = hub.container(user)
    hub.join_queue(behind, whole())
    # The Hub's own redirect would interrupt an earlier visit.
    page.wait_for_url(f"**/user/{user}/*")
    page.goto(f"services/labpod/workspaces/{user}")

    hub.stop(holder)
    expect(page.get_by_text("Your GPU is here: 3 whole GPUs")).to_be_visible()
    assert (hub.container(user), hub.workspace(behind)["state"]) == (container, "queued")
    expect(page.get_by_role("button", name="Switch now")).to_have_count(0)
    assert hub.python(user, "import gpu; print(len(gpu.uuids()))") == "3"


def test_a_direct_start_cannot_jump_the_line_and_what_fits_elsewhere_goes_at_once(hub):
    holder, first, second = holder_of(hub, whole()), hub.add_user(), hub.add_user()
    assert hub.join_queue(first, whole(3), "big")["queue_position"] == 1
    assert hub.join_queue(second, SHARE)["queue_position"] == 2
    assert hub.join_queue(first, whole(3), "big")["queue_position"] == 1
    for options in (whole(), SHARE):
        assert hub.ask_to_start(hub.add_user(), options).status_code == 409
    assert hub.start(hub.add_user(), {"size": "light"})["gpu_mode"] == "mig"
    hub.stop(holder)
    wait_until_running(hub, first, "big")
    assert hub.workspace(second)["queue_position"] == 1


def test_tickets_go_with_a_deleted_user_or_server_and_follow_policy(hub):
    holder, (gone, pruned, demoted) = holder_of(hub, whole(3)), (hub.add_user() for _ in range(3))
    for user, server in ((gone, ""), (pruned, "old"), (demoted, "")):
        hub.join_queue(user, whole(2), server)
    hub.api("DELETE", f"users/{gone}")
    hub.api("DELETE", f"users/{pruned}/servers/old", json={"remove": True})
    wait_for(lambda: hub.workspace(demoted)["queue_position"] == 1)
    hub.api("POST", "groups/students/users", json={"users": [demoted]})
    hub.stop(holder)
    wait_for(lambda: "your limit is 1" in (hub.workspace(demoted)["message"] or ""))
    assert hub.holds_nothing()
    assert hub.server(pruned, "old") is None


def test_the_queue_routes_refuse_what_they_should_and_leave_nothing(hub, log_in):
    user, other = hub.add_user(), hub.add_user()
    token, reader = (
        hub.token_of(user),
        hub.token_of(user, scopes=["access:services!service=labpod", "read:servers!user"]),
    )
    for path, body, as_token, status, told in (
        (user, json.dumps(whole(9)), token, 400, "this machine offers 3"),
        (f"{user}/new", '{"size": "huge"}', token, 400, "size cannot be 'huge'"),
        (user, "[1", token, 400, "must be a JSON object"),
        (other, "{}", token, 404, "no such workspace"),
        (user, "{}", reader, 403, "start:servers"),
    ):
        answer = hub.request("POST", f"/services/labpod/api/queue/{path}", as_token, data=body)
        assert (answer.status_code, told in answer.json()["message"]) == (status, True), answer.text
    page = log_in(hub, user)
    page.goto("services/labpod/")
    assert page.request.post(f"{hub.url}/services/labpod/do", form={"wait": user}).status == 403
    assert hub.request("PUT", f"/services/labpod/api/drain/{hub.gpus()[0]['uuid']}", token).status_code == 403
    assert (hub.table.overview(user), hub.server(user, "new")) == ([], None)


def test_a_groups_caps_show_in_the_form_and_hold_under_simultaneous_starts(hub, log_in):
    user = hub.add_user()
    hub.api("POST", "groups/students/users", json={"users": [user]})
    page = log_in(hub, user)
    page.goto("hub/spawn")
    expect(page.locator("#labpod-gpu_count-help")).to_contain_text("Your limit is 1")
    expect(page.locator("#labpod-memory_gb-help")).to_contain_text("Up to 32")
    expect(page.locator("#labpod-mode-shared")).to_have_count(0)
    with ThreadPoolExecutor(3) as threads:
        answers = list(threads.map(lambda server: hub.ask_to_start(user, whole(), server), "abc"))
    assert sorted(answer.ok for answer in answers) == [False, False, True]


def test_the_admin_sees_who_holds_what_stops_a_workspace_and_drains_a_card(hub, log_in):
    holder, waiter = holder_of(hub, SHARE), hub.add_user()
    hub.popen(holder, "python3", "/opt/programs/gpu.py", "1000").stdout.readline()
    hub.join_queue(waiter, whole(3))
    command = [BIN / "labpod-spawner", "status"]
    status = subprocess.check_output(command, cwd=hub.folder, env=hub.simulator.environment, text=True)
    assert f"{holder:24} uses 1,200 MB of 20,288 MB" in status
    assert f"1. {waiter:24} 3 whole GPUs" in status

    anonymous = log_in(hub, hub.add_user())
    anonymous.goto("services/labpod/")
    expect(anonymous.locator("#labpod-queue")).to_contain_text("Someone: 3 whole GPUs")
    assert holder not in anonymous.content()

    page = log_in(hub, "admin")
    page.goto("services/labpod/")
    card = page.locator("#labpod-gpus > ul > li").first
    expect(card).to_contain_text(
        f"{holder} Shared GPU, 19.8 GB, 25% compute 1,200 MB used", use_inner_text=True
    )
    card.get_by_role("button", name="Drain").click()
    card.get_by_role("link", name="Stop").click()
    page.get_by_role("button", name="Stop it").click()
    wait_for(hub.holds_nothing)
    assert (hub.gpus()[0]["state"], hub.workspace(waiter)["state"]) == ("unavailable", "queued")
    card.get_by_role("button", name="Put back").click()
    wait_until_running(hub, waiter)


def test_usage_is_counted_and_safe_to_open_in_a_spreadsheet(hub):
    user, slicer = hub.add_user("=cmd|calc"), holder_of(hub, {"size": "light"})
    hub.start(user, whole(2))
    hub.popen(user, "python3", "-c", "import gpu; gpu.use(); gpu.keep_busy()")
    wait_for(lambda: hub.workspace(user)["compute_used_percent"] == 50)

    families = text_string_to_metric_families(hub.request("GET", "/services/labpod/metrics").text)
    samples = {
        (each.name, each.labels.get("user")): each.value for family in families for each in family.samples
    }
    assert samples["labpod_workspace_vram_used_bytes", user] == 200 * 2**20
    assert ("labpod_workspace_compute_ratio", slicer) not in samples
    assert hub.request("GET", "/services/labpod/metrics", hub.token_of(slicer)).status_code == 403

    def rows(token=None):
        text = hub.request("GET", "/services/labpod/usage.csv", token).content.decode("utf-8-sig")
        return {row["user"]: row for row in csv.DictReader(io.StringIO(text))}

    def has_worked():
        """Usage is saved now and then, so a row may be there before any work is."""
        found = rows()
        return slicer in found and float(found.get("'=cmd|calc", {}).get("gpu_hours_used") or 0) and found

    row = wait_for(has_worked)["'=cmd|calc"]
    assert float(row["gpu_hours_used"]) <= float(row["gpu_hours_granted"]) / 2 + 0.0001
    assert {name: row["gpu_hours_used"] for name, row in rows(hub.token_of(slicer)).items()} == {slicer: ""}
    assert "=cmd|calc" in hub.request("GET", "/services/labpod/usage?all=1").text
    assert hub.request("GET", f"/services/labpod/workspaces/{path_of(user)}").ok


def test_the_usage_page_shows_the_twenty_largest_and_links_to_all(hub):
    names = [f"trainer-{hours}" for hours in range(101, 126)]
    saved = [hub.table.save_request(Account(name, name), "", {}) for name in names]
    hub.table.usage.add([(each, Seconds(3600 * hours)) for hours, each in enumerate(saved, 101)], {})

    page = hub.request("GET", "/services/labpod/usage?days=7").text
    assert re.findall(r"trainer-\d+", page) == names[:4:-1]
    (query,) = re.findall(r'href="([^"]+)">Show all', page)
    everyone = hub.request("GET", f"/services/labpod/usage{html.unescape(query)}").text
    assert re.findall(r"trainer-\d+", everyone) == names[::-1]
    assert "Usage in the last 7 days" in everyone


def test_the_gpus_page_lists_the_first_fifty_waiters_and_ones_own_and_links_to_all(hub, log_in):
    hub.start(hub.add_tiny_user(), whole(2))
    users = [hub.add_user() for _ in range(53)]
    for user in users:
        hub.join_queue(user, whole(3))
    page = log_in(hub, users[-1])
    page.goto("services/labpod/")
    rows = page.locator("#labpod-queue li")
    expect(rows).to_have_count(51)
    expect(rows.last).to_contain_text(f"53. {users[-1]}")
    page.get_by_role("link", name="Show all 53").click()
    expect(rows).to_have_count(53)
