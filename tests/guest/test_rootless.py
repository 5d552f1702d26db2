"""The install page's steps without root, on Debian 13: Podman 5 with pasta, user units and Python 3.10."""

import shlex

import pytest

from .. import pages
from . import cases
from .disks import ROOTLESS
from .machine import Guest, eventually


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(ROOTLESS, tmp_path_factory.mktemp("rootless")) as guest:
        guest.podman_command = "podman"
        guest.said = cases.follow(guest, *pages.blocks("install.md", "Without root"), "~/labpod")
        settings = shlex.quote(f"{cases.SETTINGS}\nc.LabPodSpawner.home_quota = '1G'")
        guest.shell(f"echo {settings} >>~/labpod/jupyterhub_config.py && systemctl --user restart labpod-hub")
        guest.wait_for_hub()
        yield guest


def test_the_pages_commands_all_succeed_and_doctor_finds_nothing(guest):
    cases.assert_healthy(guest.said)
    assert "cannot take or give back a GPU here. Rootless Podman" in guest.said
    assert "Podman 5" in guest.said
    assert guest.shell("/opt/labpod/bin/python --version").startswith("Python 3.10.")


def test_limits_hold_and_are_explained(guest):
    cases.check_limits(guest)


def test_a_quota_that_cannot_be_applied_is_reported(guest):
    said = guest.attempt("/opt/labpod/bin/labpod-spawner doctor -f ~/labpod/jupyterhub_config.py").stdout
    assert "failed  quota: c.LabPodSpawner.home_quota cannot be applied" in said
    assert "home_quota is not applied. Only root can" in guest.shell(
        "sudo journalctl _SYSTEMD_USER_UNIT=labpod-hub.service"
    )


def test_jupyterlab_runs_behind_pasta_and_the_hub_is_back_after_a_reboot_with_nobody_logged_in(guest):
    user = guest.add_user()
    guest.start(user, {"size": "light"})
    assert guest.kernel(user).run("open('thesis', 'w').close(); print(6 * 7)") == "42"
    assert guest.shell("podman inspect --latest --format '{{.HostConfig.NetworkMode}}'") == "pasta"
    guest.reboot()
    guest.wait_for_hub()
    eventually(lambda: guest.is_stopped(user))
    assert "the machine restarted" in guest.workspace(user)["message"]
    guest.start(user, server="tiny")
    assert "thesis" in guest.request("GET", f"/user/{user}/tiny/list").text
