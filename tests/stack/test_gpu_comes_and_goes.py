"""One card and four people, whose workspaces stay while the GPU comes and goes."""

import json
import re

import pytest
from playwright.sync_api import expect

from .harness import BORROWED, Demo, wait_for
from .notebooks import type_in_first_cell
from .test_browser import START
from .test_notebook_pages import open_notebook
from .test_reclaim import toast

ONE_CARD = {"gpus": [{"name": "NVIDIA GeForce RTX 4090", "memory_mb": 24564, "reserved_mb": 348}]}
CONFIG = """
c.LabPod.gpu_linger = 1
c.LabPod.group_policies = dict(idlers=dict(idle_gpu_timeout=4))
c.JupyterHub.load_groups = dict(idlers=dict(users=[]))
"""
BUSY = re.compile("Busy")
ON_DEMAND = {"size": "heavy", "on_demand": True}
# It knows nothing of the hub, and holds 1,000 MB until its input closes.
SCRIPT = ("python3", "/opt/programs/gpu.py", "1000")
IMPORT_GPU = f"import sys; sys.path += {BORROWED.split(':')}; import gpu"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-card")
    (folder / "host.json").write_text(json.dumps(ONE_CARD))
    with Demo(folder, folder / "host.json", CONFIG) as demo:
        yield demo


def run_cell(page, source, printed):
    expect(page.locator("#jp-bottom-panel")).to_contain_text("| Idle")
    type_in_first_cell(page, source)
    page.locator(".jp-Notebook .cm-content").first.press("Control+Enter")
    expect(page.locator(".jp-OutputArea")).to_contain_text(printed)


def test_a_cpu_kernel_takes_a_share_and_an_idle_one_loses_only_itself(hub, log_in):
    user, other = hub.add_user(), hub.add_tiny_user()
    hub.start(user, {"gpu_mode": "none"})
    container, bystander = hub.container(user), hub.kernel(user)
    bystander.run("notes = 'kept'")
    page = open_notebook(hub, log_in, user, "pass")
    run_cell(page, "data = list(range(1000)); print('loaded')", "loaded")

    page.get_by_role("button", name="Take a GPU").click()
    page.get_by_label("Light (Shared GPU, 5.9 GB, 25% compute): Free").check()
    page.fill("#labpod-take-time", "2")
    page.get_by_role("button", name="Take it").click()
    expect(page.locator(".jp-Dialog")).to_contain_text("Give the time limit a unit")
    page.fill("#labpod-take-time", "2h")
    page.keyboard.press("Enter")
    expect(page.locator("#labpod-vram")).to_contain_text("/ 6,054 MB until")
    too_much = "gpu.outcome(gpu.driver.cuMemAlloc, 6000 * 2**20)"
    run_cell(
        page,
        f"{IMPORT_GPU}; gpu.use(); gpu.allocate(99); print(sum(data), {too_much})",
        "499500 OUT_OF_MEMORY",
    )

    page.get_by_role("button", name="Give the GPU back").click()
    expect(page.locator(".jp-Dialog")).to_contain_text("The kernel of study.ipynb")
    page.get_by_role("button", name="Cancel").click()

    token = page.evaluate("JSON.parse(document.getElementById('jupyter-config-data').textContent).token")
    hub.start(other, {"gpu_mode": "none"})
    for whose in (other, f"{user}/another"):
        for method, route in (("GET", "gpu-sizes"), ("PUT", "gpu"), ("DELETE", "gpu")):
            assert hub.request(method, f"/services/labpod/api/{route}/{whose}", token).status_code == 404

    hub.api("POST", "groups/idlers/users", json={"users": [user]})
    taken = toast(page, "The GPU was taken back")
    expect(taken).to_contain_text("That ended the kernel of study.ipynb")
    hub.api("DELETE", "groups/idlers/users", json={"users": [user]})
    assert (hub.container(user), bystander.run("print(notes)")) == (container, "kept")
    # JupyterLab says that it has restarted the kernel.
    page.add_locator_handler(page.locator(".jp-Dialog .jp-mod-accept"), lambda ok: ok.click())
    taken.get_by_text("Take it again").click()
    expect(page.locator("#labpod-vram")).to_contain_text("/ 6,054 MB")
    assert bystander.run_on_gpu("print(notes, gpu.free_and_total_mb()[1])") == "kept 6054"


def holders(hub, users):
    return [user for user in users if hub.workspace(user)["devices"]]


def test_three_scripts_get_the_card_in_turn_with_no_click(hub, log_in):
    users = first, second, third = [hub.add_tiny_user() for _ in range(3)]
    for user in (first, second):
        assert hub.start(user, ON_DEMAND)["devices"] == []
    scripts = [hub.popen(first, *SCRIPT)]
    assert scripts[0].stdout.readline() == "holding\n"

    page = log_in(hub, third)
    page.click("#start")
    page.check("#labpod-size-heavy")
    badge = page.locator("#labpod-size-heavy-now .badge:visible")
    expect(badge).to_have_text("Busy")
    page.get_by_label("only while my code uses it").check()
    expect(badge).to_have_text("Opens now")
    expect(page.locator("#labpod-demand")).to_contain_text("warned after 30 minutes, and after 45 minutes")
    page.click(START)
    page.wait_for_url(f"**/user/{third}/*")
    page.goto(f"services/labpod/workspaces/{third}")
    expect(page.locator("#labpod-gpu-state")).to_contain_text("On demand: no GPU now")
    containers = list(map(hub.container, users))

    for place, user in enumerate((second, third), 1):
        scripts.append(hub.popen(user, *SCRIPT))
        assert f"number {place} in the queue" in scripts[-1].stdout.readline()
    expect(page.locator("#labpod-place")).to_contain_text("A program is waiting for it")
    for user, script in zip(users, scripts, strict=True):
        assert user == first or "holding\n" in iter(script.stdout.readline, "")
        wait_for(lambda: holders(hub, users) == [user])  # noqa: B023
        assert user != first or "still goes back" in hub.run(user, "labpod", "keep")
        script.communicate("")
        assert script.returncode == 0
    wait_for(lambda: holders(hub, users) == [])
    assert list(map(hub.container, users)) == containers

    hub.stop(third)
    page.goto("hub/spawn")
    expect(page.locator("#labpod-on-demand")).to_be_checked()


def test_the_command_and_the_page_take_wait_and_give_back(hub, log_in):
    holder, user = hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(holder, {"size": "heavy"})
    hub.start(user, {"gpu_mode": "none"})
    script = hub.popen(holder, *SCRIPT)
    assert script.stdout.readline() == "holding\n"

    def take():
        """With its pid, once it waits."""
        command = hub.popen(user, "sh", "-c", "echo $$; exec labpod gpu take --size heavy --time 2h")
        pid = command.stdout.readline().strip()
        assert "number 1 in the queue" in command.stdout.readline()
        return command, pid

    interrupted, pid = take()
    hub.run(user, "sh", "-c", f"kill -INT {pid}")
    assert ("You have left the queue." in interrupted.communicate()[0], interrupted.returncode) == (True, 130)
    assert hub.workspace(user)["queue_position"] is None

    waiting, _ = take()
    refused = hub.popen(holder, "labpod", "gpu", "release").communicate()[0]
    assert ("python3" in refused, "labpod gpu release --force" in refused) == (True, True), refused
    page = log_in(hub, holder)
    page.get_by_role("link", name="Give the GPU back").click()
    expect(page.locator("#labpod-holders")).to_contain_text("python3")
    page.get_by_role("button", name="End them and give it back").click()
    assert "has its GPU (1 whole, with 24,564 MB of VRAM) until" in waiting.communicate()[0]
    script.communicate()

    page.get_by_label("Light").check()
    page.fill("#labpod-take-time", "2")
    page.press("#labpod-take-time", "Enter")
    expect(page.locator("body")).to_contain_text("Give the time a unit")
    expect(page.get_by_label("Light")).to_be_checked()
    page.fill("#labpod-take-time", "an hour")
    expect(page.get_by_label("Light")).to_have_accessible_name(BUSY)
    assert hub.run(user, "labpod", "gpu", "release") == "The GPU has been given back."
    expect(page.get_by_label("Light")).not_to_have_accessible_name(BUSY)
    page.press("#labpod-take-time", "Enter")
    expect(page.locator("#labpod-gpu-state")).to_contain_text("It holds its GPU until")
    assert (hub.workspace(holder)["gpu_mode"], bool(hub.workspace(holder)["ends_at"])) == ("shared", True)

    admin = log_in(hub, "admin")
    admin.goto("services/labpod/")
    admin.get_by_role("link", name="Take the GPU back").click()
    admin.get_by_role("button", name="Give it back").click()
    expect(page.locator("#labpod-heading")).to_contain_text("The GPU was taken back by admin.")
    page.get_by_role("button", name="Take it again").click()
    wait_for(lambda: hub.workspace(holder)["gpu_mode"] == "shared")
