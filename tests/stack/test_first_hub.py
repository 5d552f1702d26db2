"""Hubs that are not the demo: one that `init` wrote, and one that adopts us."""

import configparser
import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from labpod_spawner.cli.demo.image import built_image
from labpod_spawner.cli.demo.podman import PrivatePodman
from labpod_spawner.cli.demo.supervised import Supervised
from labpod_spawner.cli.init.certificate import self_signed

from .. import checkout
from .harness import BIN, PROGRAMS, QUICK, QUICKER, PlainHub, doctor, statuses, wait_for
from .laptop import Laptop
from .test_browser import START, wait_for_lab

EXAMPLE = Path(__file__).parents[2] / "examples/jupyterhub_config.py"
OWN_PAGE = """{% extends "templates/page.html" %}
{% block footer %}
<p id="own">{{ links_of_ours | join(",") }}{{ year }}{{ user.spawner.name.upper() if user }}</p>
{% endblock %}"""
OWN_SETTINGS = """
c.JupyterHub.ssl_cert, c.JupyterHub.ssl_key = "hub.crt", "hub.key"
c.JupyterHub.template_paths = ["templates"]
c.JupyterHub.template_vars = {"links_of_ours": ["wiki", "chat"], "year": lambda user: 1999}
c.JupyterHub.services = [{"name": "own", "api_token": "own-services-token"}]
c.JupyterHub.load_roles = [{"name": "own", "scopes": ["list:users"], "services": ["own"]}]
c.Spawner.pre_spawn_hook = lambda spawner: spawner.environment.update(BY_HOOK=spawner.user.name)
c.Spawner.post_stop_hook = lambda spawner: open("stopped", "w").close()
"""


@pytest.fixture
def machine(tmp_path, simulate):
    """Two cards and a Podman. `settings` say where they are, which on a real machine are the defaults."""
    machine, image = simulate("workstation"), built_image()
    machine.podman = podman = PrivatePodman(tmp_path / "podman")
    machine.settings = f"""
c.LabPodSpawner.podman_url = "{podman.url}"
c.LabPodSpawner.cdi_kind = "{machine.cdi_kind}"
c.LabPodSpawner.image = "{image}"
c.LabPodSpawner.data_mounts = {{{str(PROGRAMS / QUICK)!r}: "/opt/quick"}}
c.Spawner.environment = {{"PYTHONPATH": "/opt/quick"}}
"""
    with ExitStack() as cleanup:
        cleanup.callback(machine.write_cdi_spec(machine.devices, podman.cdi_dir).unlink)
        cleanup.callback(podman.shut_down)
        cleanup.callback(Supervised("podman", podman.service_command, podman.environment, tmp_path).stop)
        yield machine


def check_that_passwords_are_personal(hub, students_page, passwords):
    page = students_page.context.browser.new_page(ignore_https_errors=True)

    def opens(user, password):
        page.context.clear_cookies()
        page.goto(f"{hub.url}/hub/home")
        page.fill("[name=username]", user)
        page.fill("[name=password]", password)
        with page.expect_response(lambda answer: answer.request.method == "POST") as posted:
            page.click("[type=submit]")
        page.wait_for_load_state()
        return {302: True, 403: False}[posted.value.status]

    hub.add_user("expected")
    for user in ("student", "expected"):
        assert not opens(user, passwords["friend"])
    assert not opens("student", "long" * 100)
    hub.api("PATCH", "users/" + hub.add_user("friend"), json={"name": "pal"})
    assert [opens(user, passwords["friend"]) for user in ("friend", "pal")] == [False, True]
    page.goto(f"{hub.url}/hub/auth/change-password")
    page.fill("[name=password]", "one of my own")
    page.click("[type=submit]")
    expect(page.get_by_text("changed successfully")).to_be_visible()
    assert opens("pal", "one of my own")
    hub.api("DELETE", "users/pal")
    assert not opens("pal", "one of my own")
    page.context.close()


def test_what_init_writes_gets_a_class_logged_in(machine, tmp_path, log_in):
    folder, environment = tmp_path / "the hub", {**os.environ, **QUICKER, **machine.environment}

    def command(*words):
        return subprocess.check_output(
            [BIN / "labpod-spawner", *words], env=environment, cwd=folder, text=True
        )

    folder.mkdir()
    said = command("init", "--login", "personal", "--admin", "Teacher")
    assert "8 Light users fit at once" in said
    passwords = {"teacher": re.search(r"the password (\w+)", said)[1]}
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(folder / "labpod-hub.service")

    config = (folder / "jupyterhub_config.py").read_text() + machine.settings
    hub = PlainHub(unit["Service"]["WorkingDirectory"], config, machine.podman, scheme="https")
    hub.command, hub.certificate = shlex.split(unit["Service"]["ExecStart"]), str(folder / "hub.crt")
    # Like systemd, give it nothing else that it needs.
    hub.environment = dict(
        [shlex.split(unit["Service"]["Environment"])[0].split("=", 1)], **QUICKER, **machine.environment
    )
    hub.environment.update([Path(unit["Service"]["EnvironmentFile"]).read_text().strip().split("=")])
    unit.read(folder / "labpod-proxy.service")
    with ExitStack() as running:
        running.callback(
            Supervised("proxy", shlex.split(unit["Service"]["ExecStart"]), hub.environment, folder).stop
        )
        # systemd would start the Hub again if the proxy took too long.
        wait_for(lambda: "Proxy API at" in (folder / "proxy.log").read_text())
        running.enter_context(hub)
        wait_for(lambda: hub.request("GET", "/services/labpod/api/gpus").ok)
        assert statuses(doctor(folder / "jupyterhub_config.py", machine.environment), "skipped") == set()
        passwords |= map(str.split, command("password", "Student", "friend").splitlines())
        hub.password_of = passwords.get
        page = log_in(hub, "student", ignore_https_errors=True)
        check_that_passwords_are_personal(hub, page, passwords)
        page.click("#start")
        page.click(START)
        wait_for_lab(page)
        expect(page.locator("#labpod-vram")).to_contain_text("VRAM 0 /")
        kernel = hub.kernel("student")
        with kernel.connect() as channels:
            kernel.run("answer = 42", over=channels)
            hub.__exit__()
            assert kernel.run("print(answer)", over=channels) == "42"
            hub.__enter__()
            assert kernel.run("print(answer)", over=channels) == "42"
        log_in(hub, "teacher", ignore_https_errors=True).click("nav >> text=Admin")
        status = json.loads(command("status", "--json"))
        assert [each["state"] for each in status["gpus"]] == ["shared", "free"]
        assert [(each["user"], each["state"]) for each in status["workspaces"]] == [("student", "running")]
    assert "8 Light users fit at once" in command("doctor", "--fit", "8", "light")


def test_a_hub_that_the_last_releases_init_wrote_still_starts(machine, tmp_path):
    folder = tmp_path / "hub"
    environment = {**os.environ, **machine.environment, "PYTHONPATH": str(checkout.last_release(tmp_path))}
    init = [BIN / "labpod-spawner", "init", "--dir", folder, "--login", "password"]
    subprocess.run(init, env=environment, cwd=tmp_path, check=True)
    config = (folder / "jupyterhub_config.py").read_text() + machine.settings
    hub = PlainHub(folder, config, machine.podman, machine.environment, scheme="https")
    hub.certificate = str(folder / "hub.crt")
    with hub:
        wait_for(lambda: hub.request("GET", "/services/labpod/api/gpus").ok)
        assert hub.start(hub.add_user(), {"size": "light"})["state"] == "running"


def test_the_example_joins_a_hub_that_keeps_all_of_its_own(machine, tmp_path, log_in):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/page.html").write_text(OWN_PAGE)
    for name, text in zip(("hub.crt", "hub.key"), self_signed("localhost"), strict=True):
        (tmp_path / name).write_text(text)
    config = OWN_SETTINGS + EXAMPLE.read_text() + machine.settings
    hub = PlainHub(tmp_path, config, machine.podman, machine.environment, path="/lab", scheme="https")
    hub.certificate = str(tmp_path / "hub.crt")
    with hub:
        wait_for(lambda: hub.request("GET", "/services/labpod/api/gpus").ok)
        users = [hub.add_user(), hub.add_user()]
        cards = [hub.start(user, {"size": "heavy"})["devices"] for user in users]
        assert sorted(cards) == sorted([device.uuid] for device in machine.devices)
        assert hub.python(users[0], "import os; print(os.environ['BY_HOOK'])") == users[0]
        assert len(hub.api("GET", "users", token="own-services-token")) == 2

        page = log_in(hub, users[0], ignore_https_errors=True)
        expect(page.locator("#own")).to_have_text("wiki,chat1999")
        page.click("#labpod-workspaces a")
        expect(page.locator("#own")).to_have_text("wiki,chat")
        laptop = Laptop(tmp_path / "laptop")
        block = laptop.add_key(page, users[0])
        assert f" wss://127.0.0.1:{urlsplit(hub.url).port}/lab/user/" in block
        assert "certificate" in laptop.refusal()
        laptop.paste(block.replace("websocat ", "websocat -k "))
        assert laptop.ssh("echo $BY_HOOK") == users[0]
        page.get_by_text("Back to the workspace").click()
        page.click("button:has-text('Stop')")
        wait_for((tmp_path / "stopped").exists)
        wait_for(lambda: "Your workspace is stopped." in laptop.refusal())
