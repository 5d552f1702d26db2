"""Being told while away, on the real Hub: by a real SMTP server, and with no mail by the browser."""

import re

import pytest
from playwright.sync_api import expect

from ..mail_server import PASSWORD, MailServer
from .harness import Demo, wait_for
from .test_browser import wait_for_lab

PAGE = "services/labpod/notifications"
# Chromium's headless shell has nowhere to show them, so they are noted as they are made. Tabs also ask more often.
WATCH = """
window.raised = [];
window.Notification = class extends Notification {
  constructor(title, options) { super(title, options); raised.push([this.title, this.body]); }
};
const every = setInterval;
window.setInterval = (step, ms, ...more) => every(step, ms === 15000 ? 500 : ms, ...more);
"""


@pytest.fixture
def mailing(tmp_path):
    with MailServer(tmp_path) as server, Demo(tmp_path / "hub", config=server.config) as hub:
        yield hub, server


def test_a_user_confirms_an_address_and_gets_mail_through_an_outage_and_a_restart(mailing, log_in):
    (hub, server), address = mailing, "ann@elsewhere.example"
    user, other = hub.add_tiny_user(), hub.add_user()
    route, token = f"/services/labpod/api/notifications/{user}", hub.token_of(user)
    page = log_in(hub, user)
    page.get_by_role("link", name="Notifications").click()
    expect(page.locator("#labpod-mail-state")).to_have_text(f"Messages go to {user}@example.org.")
    for typed, said in (
        ("<b>ann", "The address cannot be '<b>ann'"),
        (f" Ann <{address}>", "Enter the code"),
    ):
        page.fill("#labpod-address", typed)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(said)
    code = re.search(r"\d{8}", server.to(address)[0].get_content())[0]
    for typed, said in (("1234", "A code has 8 digits"), (f"{code[:4]} {code[4:]}", f"go to {address}")):
        page.fill("#labpod-code", typed)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(said)
    page.get_by_label("A job has ended").uncheck()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#labpod-said")).to_have_text("Your choices are saved.")

    hub.join_queue(user, {"size": "light"})
    wait_for(lambda: server.subjects(address)[1:] == ["Your GPU is ready"])
    assert hub.run(user, "labpod", "notify").split()[:2] == ["job", "off"]
    assert f"E-mail goes to {address}." in hub.run(user, "labpod", "notify", "--on", "all", "--off", "ready")
    for method, path, caller, body, status in (
        ("GET", "", hub.token_of(other), None, 404),
        ("GET", "/news", hub.token_of(other), None, 404),
        ("PATCH", "", hub.token_of(other), {"job": False}, 404),
        ("PATCH", "", token, {"jobs": False}, 400),
        ("PATCH", "", token, {"job": None}, 400),
        ("POST", "/address", token, {"url": "http://127.0.0.1/"}, 400),
        ("POST", "/address", hub.own_token(user), {"address": "visitor@example.org"}, 403),
        ("POST", "/address", hub.token, {"address": "admin@example.org"}, 403),
    ):
        answer = hub.request(method, route + path, caller, json=body)
        assert (answer.status_code, bool(answer.json()["message"])) == (status, True), answer.text

    server.stop()
    job = hub.submit(user, "false", name="train")
    wait_for(lambda: "wait" in (hub.request("GET", route, token).json()["message"] or ""))
    hub.restart("service")
    server.start()
    wait_for(lambda: server.subjects(address)[2:] == [f"Job {job} (train) failed"])
    page.goto(re.search(r"http\S+", server.to(address)[-1].get_content())[0])
    expect(page.locator("h1")).to_contain_text("train")
    kept = [*hub.folder.glob("*.*"), *hub.folder.glob("labpod-state/*.*")]
    assert [it for it in kept if it.is_file() and PASSWORD.encode() in it.read_bytes()] == []

    hub.stop(user)
    hub.api("DELETE", f"users/{user}")
    found = hub.request("GET", route, hub.token_of(hub.add_user(user))).json()
    assert (found["address"], found["ready"]) == (f"{user}@example.org", True)


def test_with_no_mail_an_open_page_or_jupyterlab_raises_one_notification(hub, log_in):
    user = hub.add_user()
    page = log_in(hub, user)
    page.context.add_init_script(WATCH)
    page.goto(PAGE)
    expect(page.locator("#labpod-mail-state")).to_contain_text("This hub sends no e-mail")
    page.context.grant_permissions(["notifications"])
    expect(page.locator("#labpod-news-state")).to_have_text("Notifications are off in this browser.")
    page.get_by_role("button", name="Turn on").dblclick()
    expect(page.locator("#labpod-news-state")).to_have_text("Notifications are on in this browser.")

    def raised_in(tab):
        (found,) = wait_for(lambda: tab.evaluate("raised.splice(0)"))
        return found

    page.goto("hub/home")
    hub.join_queue(user, {"size": "light"})
    assert raised_in(page) == ["Your GPU is ready", "Your GPU is ready, and your workspace is running."]

    # The first tab leaves, so the second has to raise the next one. It must not repeat what the first did.
    lab = page.context.new_page()
    lab.goto(f"user/{user}/lab")
    wait_for_lab(lab)
    page.goto("about:blank")
    job = hub.submit(user, "true", name="<b>first")
    assert raised_in(lab)[0] == f"Job {job} (<b>first) succeeded"
    lab.close()
    page.goto("services/labpod/jobs")
    job = hub.submit(user, "false", name="second")
    title, body = raised_in(page)
    assert (title, "exit code 1" in body) == (f"Job {job} (second) failed", True)
