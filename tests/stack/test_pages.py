"""Pages follow the state: in a second tab, by keyboard, at phone width, and after a button that came too late."""

import json
import re
import subprocess
import time
from itertools import islice

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from labpod_spawner.core.status.usage import Seconds
from labpod_spawner.store.schema import grants

from .harness import BIN, TINY_SERVER, Demo, wait_for
from .test_browser import START, choose
from .test_queue import CPU, Webhook, as_of_an_earlier_release, holder_of, wait_until_running, whole

CONFIG = """
c.LabPod.notice_webhook = "http://127.0.0.1:{port}/"
c.LabPod.queue_hold = 3
c.LabPod.group_policies = dict(limited=dict(max_gpu_count=1, max_lease="2h"))
c.JupyterHub.load_groups = dict(limited=dict(users=[]))
async def hold_back(spawner):
    import asyncio
    await asyncio.sleep(1000 * (spawner.name == "in-a-hook"))
    if spawner.name == "booting":
        spawner.cmd = ["sleep", "1000"]
c.Spawner.pre_spawn_hook = hold_back
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    webhook = Webhook()
    with Demo(
        tmp_path_factory.mktemp("pages"), config=TINY_SERVER + CONFIG.format(port=webhook.server_port)
    ) as demo:
        demo.webhook = webhook
        yield demo


def open_page(hub, log_in, user, **options):
    page = log_in(hub, user, **options)
    page.goto(f"services/labpod/workspaces/{user}")
    return page


def press(page, name):
    """With the keyboard."""
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name, exact=True)).last.press(
        "Enter"
    )


def test_someone_who_waits_on_their_page_is_taken_in_with_no_click(hub, log_in):
    holder, user = holder_of(hub, whole(3)), hub.add_user()
    hub.join_queue(user, whole())
    page = open_page(hub, log_in, user)
    admin = log_in(hub, "admin")
    admin.goto(page.url)
    hub.stop(holder)
    page.wait_for_url(f"**/user/{user}/*")
    expect(admin.locator("h1")).to_contain_text("Running")


def test_another_size_is_told_of_first_and_only_a_larger_one_goes_to_the_back(hub, log_in):
    holder_of(hub, whole(3))
    user, behind = hub.add_user(), hub.add_user()
    for each in (user, behind):
        hub.join_queue(each, whole(2))
    page = open_page(hub, log_in, user)

    def ask_for(count):
        press(page, "Choose another size")
        expect(page.locator("#labpod-waiting")).to_contain_text("You are number 1 in the queue")
        choose(page, "mode-whole", gpu_count=count)
        page.click(START)

    ask_for("1")
    expect(page.locator("#labpod-place")).to_contain_text("number 1 in the queue for 1 whole GPU")
    ask_for("3")
    press(page, "Keep my place for 1 whole GPU")
    expect(page.locator("#labpod-change")).to_have_count(0)
    ask_for("3")
    press(page, "Go to the back for 3 whole GPUs")
    expect(page.locator("#labpod-place")).to_contain_text("number 2 in the queue for 3 whole GPUs")


def test_a_missed_turn_is_paused_its_old_button_restarts_nothing_and_one_click_resumes_it(hub, log_in):
    user, behind = holder_of(hub, CPU), hub.add_user()
    as_of_an_earlier_release(hub, user)
    container = hub.container(user)
    page = open_page(hub, log_in, user)
    hub.join_queue(user, whole(3))
    hub.join_queue(behind, whole())
    wait_until_running(hub, behind)
    expect(page.locator("#labpod-place")).to_contain_text("is paused")
    wait_for(lambda: hub.webhook.kinds_for(user) == ["ready", "paused"])

    page.evaluate(f"""document.querySelector("main").insertAdjacentHTML(
        "beforeend", '<button form="labpod-do" name="switch" value="{user}">Switch now</button>')""")
    press(page, "Switch now")
    expect(page.locator("#labpod-said")).to_contain_text("it was not restarted")
    press(page, "Resume")
    expect(page.locator("#labpod-place")).to_contain_text("You are number 1")
    assert hub.container(user) == container


def test_a_stale_button_and_a_reload_give_the_current_page_and_a_sentence(hub, log_in):
    holder, user = holder_of(hub, whole(3)), hub.add_user()
    hub.join_queue(user, whole())
    context = log_in(hub, user).context
    context.route("**/parts/**", lambda route: route.abort())

    def stale_tab():
        page = context.new_page()
        page.goto(f"services/labpod/workspaces/{user}")
        return page

    tabs = {name: stale_tab() for name in ("Leave the queue", "Work on CPU meanwhile")}
    hub.stop(holder)
    wait_until_running(hub, user)
    for name, page in tabs.items():
        press(page, name)
        expect(page.locator("#labpod-said")).to_contain_text("running")
    hub.stop(user)
    press(page, "Stop")
    expect(page.locator("#labpod-said")).to_contain_text("There is nothing to stop")
    assert page.reload().ok
    expect(page.locator("#labpod-said")).to_have_count(0)
    assert page.goto("services/labpod/do").ok
    expect(page.locator("#labpod-said")).to_contain_text("nothing was changed")


def test_an_admin_is_asked_first_and_the_owner_sees_the_reason(hub, log_in):
    holder, first, second = holder_of(hub, whole(3)), hub.add_user(), hub.add_user()
    for user in (first, second):
        hub.join_queue(user, whole(3))
    owner = open_page(hub, log_in, holder)
    page = log_in(hub, "admin", viewport={"width": 375, "height": 700})
    page.goto("services/labpod/")
    press(page, "Move to front")
    expect(page.locator("#labpod-queue li").first).to_contain_text(second)
    press(page, "Remove")
    expect(page.locator("#labpod-reason")).to_be_focused()
    page.keyboard.type("Use the <b>cluster</b>")
    page.keyboard.press("Enter")
    expect(page.locator("#labpod-queue li")).to_have_count(1)
    assert (
        hub.workspace(first)["message"]
        == "It was taken out of the queue by admin. The reason: Use the <b>cluster</b>"
    )

    press(page, "Stop")
    press(page, "Cancel")
    page.goto(f"services/labpod/workspaces/{holder}")
    press(page, "Stop")
    page.fill("#labpod-reason", "A <i>deadline</i>")
    assert hub.workspace(holder)["state"] == "running"
    press(page, "Stop it")
    expect(owner.locator(".labpod-message")).to_have_text(
        "It was stopped by admin. The reason: A <i>deadline</i>"
    )
    wait_until_running(hub, second)
    wait_for(lambda: (hub.webhook.kinds_for(first), hub.webhook.kinds_for(holder)) == (["left"], ["stopped"]))


def test_an_admin_is_never_spoken_to_as_the_owner(hub, log_in):
    user = hub.add_tiny_user()
    hub.api("POST", "groups/limited/users", json={"users": [user]})
    hub.start(user, whole())
    hub.start_fails(user, whole(), "saved")
    hub.join_queue(user, whole(), "queued")
    job = hub.submit(user, "true", options=whole())
    with hub.table.database.writing() as connection:
        connection.execute(update(grants).values(leased_at=time.time() - 110 * 60))
    hub.notice(user, "lease")
    owner, admin = log_in(hub, user), log_in(hub, "admin")
    waits = "you already hold 1 of your limit", f"{user} already holds 1 of their limit"
    for path, (to_owner, to_admin) in {
        "services/labpod/": ("Your GPU lease is ending", f"{user}'s GPU lease is ending"),
        f"services/labpod/workspaces/{user}": ("against your cards", f"against {user}'s cards"),
        f"services/labpod/workspaces/{user}/saved": waits,
        f"services/labpod/workspaces/{user}/queued": waits,
        "services/labpod/jobs": waits,
        f"services/labpod/jobs/{user}/{job}": waits,
        f"hub/spawn/{user}/queued": ("At your limit", f"At {user}'s limit"),
    }.items():
        for page, words in ((owner, to_owner), (admin, to_admin)):
            page.goto(path)
            expect(page.locator("body")).to_contain_text(words)
        # Two sentences of the form are about whoever fills it in.
        shown = re.sub("If you type|you are asked", "", admin.inner_text("body"))
        assert not re.findall(r".*\b(?:[Yy]ou|[Yy]ours?|[Mm]y|I)\b.*", shown), path
    assert hub.workspace(user)["notices"][0]["text"].startswith("Your GPU lease is ending")


@pytest.mark.parametrize("server", ["in-a-hook", "booting"])
def test_stop_on_a_named_servers_starting_page_cancels_that_start_alone(hub, log_in, server):
    user = hub.add_user()
    container = hub.start(user, CPU) and hub.container(user)
    page = log_in(hub, user)
    page.goto(f"hub/spawn/{user}/{server}?opt-size=heavy")
    page.click("#stop-server-btn")
    page.wait_for_url("**/hub/home")
    wait_for(lambda: hub.is_stopped(user, server))
    assert (hub.container(user), len(hub.containers())) == (container, 1)
    assert page.goto(f"hub/spawn-pending/{user}/{server}").ok


def test_a_failed_starts_page_has_the_reason_and_ways_on(hub, log_in):
    page = log_in(hub, user := hub.add_user("mute-at-first"))
    page.goto("hub/spawn?opt-size=heavy")
    hub.podman.run("kill", wait_for(lambda: [each for each in hub.containers() if each["Pid"]])[0]["Id"])
    expect(page.get_by_role("heading", name="It could not start")).to_be_visible()
    expect(page.locator("#progress-message")).to_contain_text("stopped while starting")
    expect(page.locator("#stop-server-btn")).to_have_count(0)
    expect(page.get_by_role("link", name="Choose again")).to_be_visible()
    wait_for(lambda: hub.is_stopped(user))
    page.reload()
    expect(page.locator("p.alert-danger")).to_contain_text("stopped while starting")
    press(page, "Try again")
    wait_for(lambda: hub.workspace(user)["gpu_mode"] == "whole")


def test_the_hubs_buttons_agree_with_our_section_and_names_show_as_typed(hub, log_in):
    holder, user = holder_of(hub, whole(3)), hub.add_user()
    page = log_in(hub, user)
    page.fill(".new-server-name", "My <Thesis> é")
    page.click(".new-server-btn")
    slug = page.locator(".home-server-row[data-server-name]").get_attribute("data-server-name")
    for server in ("", slug):
        hub.join_queue(user, whole(), server)
    start, stop, section = page.locator("#start"), page.locator("#stop"), page.locator("#labpod-workspaces")
    expect(start).to_have_text("My Server is in the queue")
    expect(page.locator(".start-server")).to_have_text("in the queue")
    expect(section).to_contain_text("My <Thesis> é")

    hub.stop(holder)
    expect(section.get_by_text("Running")).to_have_count(2)
    expect(start).to_have_text("My Server")
    expect(page.locator(".stop-server")).to_be_visible()
    assert hub.request("DELETE", f"/hub/api/{hub.server_path(user, slug)}", hub.token_of("admin")).ok
    expect(section).to_contain_text("It was stopped by admin.")
    expect(page.locator(".start-server")).to_be_visible()
    expect(page.locator(".stop-server")).to_be_hidden()
    stop.click()
    expect(start).to_have_text("Start My Server")
    expect(stop).to_be_hidden()

    hub.api("PATCH", f"users/{user}/servers/{slug}", json={"display_name": "Chapter 2"})
    expect(section).to_contain_text("Chapter 2")
    for path in ("services/labpod/workspaces", "hub/spawn-pending"):
        page.goto(f"{path}/{user}/{slug}")
        expect(page.locator("body")).to_contain_text("Chapter 2")


def test_a_refused_allocation_that_no_growth_would_fit_leads_to_another_choice(hub, log_in):
    user = holder_of(hub, {"gpu_mode": "shared", "gpu_memory_mb": 1024})
    page = open_page(hub, log_in, user)
    hub.python(user, "import gpu; gpu.use(); gpu.driver.cuMemAlloc(2**37)")
    press(page, "Give it back, and take more")
    press(page, "Give it back")
    expect(page.get_by_label("1,024 MB share")).to_be_checked()
    expect(page.get_by_label("Heavy")).to_be_visible()


def test_a_change_in_vram_sends_that_section_alone_and_any_other_change_sends_them_all(hub):
    user = holder_of(hub, whole())
    path, wish = f"/services/labpod/parts/workspaces/{user}", {"Accept": "text/event-stream"}
    growing = "import gpu, time; gpu.use()\nfor _ in range(60): gpu.driver.cuMemAlloc(2**29); time.sleep(0.5)"
    with (
        hub.request("GET", path, hub.token_of(user), headers=wish, stream=True) as answer,
        hub.popen(user, "python3", "-c", growing),
    ):
        parts = (json.loads(line[6:]) for line in answer.iter_lines(chunk_size=None) if line)
        assert ["labpod-usage"] in (re.findall(r'id="([^"]+)" data-live', part) for part in islice(parts, 15))
        hub.stop(user)
        assert any("labpod-heading" in part and "Stopped" in part for part in islice(parts, 15))


def test_the_keyboard_stays_on_its_button_while_the_page_changes(hub, log_in):
    holder_of(hub, whole(3))
    ahead, user = hub.add_user(), hub.add_user()
    for each in (ahead, user):
        hub.join_queue(each, whole())
    page = open_page(hub, log_in, user)
    page.get_by_role("button", name="Leave the queue").focus()
    hub.request("DELETE", f"/services/labpod/api/queue/{ahead}")
    expect(page.locator("#labpod-place")).to_contain_text("number 1")
    expect(page.get_by_role("button", name="Leave the queue")).to_be_focused()


def test_holders_and_waiters_are_listed_while_the_driver_is_down(hub, log_in):
    holder, waiter = holder_of(hub, whole(3)), hub.add_user()
    hub.join_queue(waiter, whole())
    hub.simulator.set_fault("fails")
    command = [BIN / "labpod-spawner", "status"]
    status = subprocess.check_output(command, cwd=hub.folder, env=hub.simulator.environment, text=True)
    assert re.search(f"{holder} +3 whole GPUs.*1. {waiter}", status, re.S), status
    page = log_in(hub, "admin")
    page.goto("services/labpod/")
    expect(page.locator("#labpod-gpus")).to_contain_text(holder)
    expect(page.locator("#labpod-queue")).to_contain_text(waiter)


def test_small_amounts_of_usage_have_a_unit_in_which_they_show(hub):
    user = holder_of(hub, CPU)
    hub.table.usage.add([(hub.table.overview(user)[0][0], Seconds(90, 12))], {})
    page = hub.request("GET", "/services/labpod/usage", hub.token_of(user)).text
    assert "1.5 GPU-minutes granted, 12.0 GPU-seconds used" in " ".join(page.split())
