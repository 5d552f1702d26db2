import os
import re
import shlex

import pytest

from labpod_spawner.cli.doctor.config import check_settings, load
from labpod_spawner.cli.init import command
from labpod_spawner.cli.main import main
from labpod_spawner.gpu import cdi

from .. import pages
from ..hosts import host


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    """As root on the lab machine. tests/stack/test_first_hub.py runs the command itself."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(command.GpuReader, "inventory", lambda *_: host("lab"))
    return lambda *flags: (main(["init", *flags]), "".join(capsys.readouterr()))


def test_names_and_folders_stay_text(init, tmp_path):
    folder = tmp_path / 'Zoë\'s "100%" hub'
    code, said = init("--dir", str(folder), "--login", " Password", "--admin", ' O"Neil\\ ')
    assert (code, "34 Light users fit at once" in said) == (0, True), said
    settings = load(folder / "jupyterhub_config.py")
    assert [finding.status for finding in check_settings(settings)] == ["passed"]
    assert settings.hub.config.Authenticator.admin_users == {'o"neil\\'}
    assert (
        f"WorkingDirectory={str(folder).replace('%', '%%')}\n" in (folder / "labpod-hub.service").read_text()
    )
    assert {(folder / name).stat().st_mode & 0o777 for name in ("jupyterhub_config.py", "hub.key")} == {0o600}


@pytest.mark.parametrize(
    ("name", "told"), [("jupyterhub_config.py", "use_labpod(c)\n# What"), ("hub.key", "already has hub.key")]
)
def test_it_overwrites_nothing(init, tmp_path, name, told):
    (tmp_path / name).write_text("mine")
    code, said = init("--admin", "nobody")
    assert (code, told in said) == (1, True), said
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ([], "Say who the first admin is"),
        (["--admin", "no-such-account"], "has no account 'no-such-account'"),
        (["--admin", "a/b", "--login", "password"], "cannot be a Hub user's name"),
    ],
)
def test_it_refuses_an_admin_who_could_not_log_in(init, tmp_path, flags, told):
    code, said = init(*flags)
    assert (code, told in said, list(tmp_path.iterdir())) == (1, True, []), said


def test_the_first_admin_is_whoever_ran_sudo(init, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "nobody")
    assert "log in as nobody with that account's password" in init()[1]
    assert load(tmp_path / "jupyterhub_config.py").hub.authenticator_class.__name__ == "PAMAuthenticator"


def test_the_units_are_copied_and_wait_for_the_disks_of_the_hub_and_the_homes(init, tmp_path):
    _, said = init("--admin", "nobody", "--home-root", "/srv/all homes")
    assert (f"cp {tmp_path}/labpod-*.service /etc/systemd/system/" in said, " link " in said) == (True, False)
    (awaited,) = re.findall(r"^RequiresMountsFor=(.*)", (tmp_path / "labpod-hub.service").read_text(), re.M)
    assert {str(tmp_path), "/srv/all homes", "/var/lib/containers/storage"} < set(shlex.split(awaited))
    assert load(tmp_path / "jupyterhub_config.py").spawner.home_root == "/srv/all homes"
    assert (tmp_path / "proxy.env").stat().st_mode & 0o777 == 0o600


def test_the_unit_and_the_install_page_give_the_cdi_command_that_doctor_does(init, tmp_path):
    init("--admin", "nobody")
    command = cdi.generate_command()
    unit = (tmp_path / "labpod-cdi.service").read_text()
    writes, removes = command.removeprefix("sudo ").split(" && sudo ")
    assert (writes in unit, removes in unit, removes) == (True, True, "rm -f /var/run/cdi/nvidia.yaml")
    assert command in pages.blocks("install.md", "Without root")[0]


def test_without_root_nobody_shares_a_password_unless_that_is_asked_for(init, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(48))
    _, said = init("--admin", "Ann")
    config = (tmp_path / "jupyterhub_config.py").read_text()
    assert (re.search(r"log in as ann with the password (\w+)", said)[1] in config, "shared-" in config) == (
        False,
        False,
    )
    settings = load(tmp_path / "jupyterhub_config.py")
    assert [finding.status for finding in check_settings(settings)] == ["passed"]
    assert settings.spawner.cpu_limit == 24
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("passwords.*")} == {0o600}

    assert main(["password", " Bo,", "zoë"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["bo", "zoë"]
    for wrong, told in (
        (["a b"], "it has a space"),
        (["\u200b"], "cannot be"),
        (["cy", "--dir=/"], "has no hub"),
    ):
        assert (main(["password", *wrong]), told in capsys.readouterr().err) == (1, True)
