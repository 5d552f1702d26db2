"""The settings for e-mail, addresses, and the way to a real SMTP server."""

import socket
from pathlib import Path

import pytest
from traitlets import TraitError
from traitlets.config import Config

from labpod_spawner import use_labpod
from labpod_spawner.cli.doctor.command import _check_all
from labpod_spawner.cli.doctor.mail import check_mail
from labpod_spawner.core.errors import Refused
from labpod_spawner.core.notifications import login_address, parse_address
from labpod_spawner.hub.mail_settings import mail_settings
from labpod_spawner.hub.settings import LabPod
from labpod_spawner.service import smtp

from ..mail_server import PASSWORD, MailServer

LEAST = {"smtp_host": "127.0.0.1", "mail_from": "hub@example.org", "mail_hub_url": "https://hub.example.org"}


def settings_of(**given):
    return mail_settings(LabPod(**LEAST | given))


@pytest.mark.parametrize("security", ["starttls", "tls", "none"])
def test_a_message_gets_through_and_doctor_sends_none(tmp_path, security):
    with MailServer(tmp_path, security) as server:
        mail = settings_of(**server.settings | {"mail_from": '"Müller, GPUs" <hub@example.org>'})
        assert (check_mail(mail).status, server.messages) == ("passed", [])
        smtp.send(mail, "ann@example.org", "Grüße", "One\n.\nzwölf")
    (message,) = server.to("ann@example.org")
    assert (message["Subject"], message.get_content()) == ("Grüße", "One\n.\nzwölf\n")
    assert message["From"] == '"Müller, GPUs" <hub@example.org>'
    assert PASSWORD not in mail.model_dump_json()


@pytest.mark.parametrize(
    ("security", "change", "said"),
    [
        ("starttls", {"smtp_ca_file": None}, "certificate verify failed"),
        ("tls", {"smtp_ca_file": None}, "certificate verify failed"),
        ("starttls", {"smtp_user": "other"}, "refused the login of other, with the code 535"),
        ("starttls", {"smtp_user": None, "smtp_password_file": None}, "530 5.7.0 Authentication required"),
        ("none", {"smtp_security": "starttls"}, "STARTTLS extension not supported"),
    ],
)
def test_a_server_that_is_not_trusted_or_refuses_the_hub_gets_nothing(tmp_path, security, change, said):
    with MailServer(tmp_path, security) as server:
        mail = settings_of(**server.settings | change)
        with pytest.raises(smtp.ServerDown):
            smtp.send(mail, "ann@example.org", "Hello", "Hello")
        finding = check_mail(mail)
    assert (finding.status, said in finding.detail, server.asked_for) == ("failed", True, []), finding.detail
    assert PASSWORD not in finding.detail


def test_a_server_that_never_greets_is_given_up(monkeypatch):
    monkeypatch.setattr(smtp, "TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "timed out" in check_mail(settings_of(smtp_port=silent.getsockname()[1])).detail


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"smtp_host": "127.0.0.1:587"}, "smtp_host .* with no port"),
        ({"smtp_port": 0}, "smtp_port .* from 1 to 65535"),
        ({"smtp_security": "ssl"}, "one of starttls, tls, none"),
        ({"mail_from": None}, "needs c.LabPod.mail_from"),
        ({"mail_from": "hub"}, "mail_from .* one e-mail address"),
        ({"mail_hub_url": None}, "needs c.LabPod.mail_hub_url"),
        ({"mail_domain": "a b"}, "mail_domain .* a domain"),
        ({"smtp_user": "hub"}, "Set both"),
        (
            {"smtp_user": "hub", "smtp_password_file": "two-lines", "smtp_security": "none"},
            "hide the password",
        ),
        ({"smtp_user": "hub", "smtp_password_file": "hunter2"}, "cannot be read: No such file"),
        ({"smtp_user": "hub", "smtp_password_file": "two-lines"}, "one line of ASCII"),
        ({"smtp_ca_file": "two-lines"}, "a file of PEM certificates"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, monkeypatch, given, said):
    monkeypatch.chdir(tmp_path)
    Path("two-lines").write_text("hunter2\nmore")
    with pytest.raises(TraitError, match=said) as error:
        settings_of(**given)
    assert "hunter2" not in str(error.value)


def test_the_hubs_start_checks_the_settings_and_doctor_the_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TraitError, match="mail_from"):
        use_labpod(Config({"LabPod": {"smtp_host": "127.0.0.1"}}))
    with MailServer(tmp_path) as server:
        Path("hub.py").write_text(
            f"{server.config}c.LabPod.mail_hub_url = 'https://hub.example.org'\n"
            "from labpod_spawner import use_labpod\nuse_labpod(c)"
        )
        assert next(it for it in _check_all(Path("hub.py"), []) if it.name == "mail").status == "passed"


def test_the_port_and_the_hubs_address_have_defaults():
    config = Config({"JupyterHub": {"public_url": "https://lab.example.org:8443/gpu/"}})
    mail = settings_of(config=config, mail_hub_url=None)
    assert (mail.port, mail.security, mail.origin) == (587, "starttls", "https://lab.example.org:8443")
    assert mail_settings(LabPod()) is None


@pytest.mark.parametrize(
    "typed",
    [
        " ann@Example.ORG\n",
        "Ann Lee <ann@example.org>",
        "mailto:ann@example.org",
        "ann\uff20example.org\u200b",
    ],
)
def test_an_address_may_be_pasted(typed):
    assert parse_address(typed) == "ann@example.org"


@pytest.mark.parametrize(
    "typed",
    [
        *("", None, 5, "ann", "ann@", "ann@localhost", "ann@[127.0.0.1]", "a" * 250 + "@example.org"),
        *("a@example.org, b@example.org", "a@example.org\r\nBcc: b@example.org", "b%other.org@example.org"),
        *("A <a@example.org>, B <b@example.org>", "ann lee@example.org", "=?utf-8?q?a?=@example.org"),
    ],
)
def test_anything_but_one_plain_address_is_refused(typed):
    with pytest.raises(Refused, match="one e-mail address"):
        parse_address(typed)


def test_a_logins_address_is_its_name_or_at_the_admins_domain():
    assert login_address("ann@other.example", "example.org") == "ann@other.example"
    assert login_address("ann", "example.org") == "ann@example.org"
    for user, domain in (("ann", None), ("ann lee", "example.org"), ("\uff41nn", "example.org")):
        assert login_address(user, domain) is None
