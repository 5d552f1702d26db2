"""Public keys as people paste them."""

import subprocess
import textwrap

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.ssh_keys import fingerprint, parse_public_key


@pytest.fixture(scope="module", params=["ed25519", "ecdsa", "rsa"])
def key(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "key"
    subprocess.run(
        ["ssh-keygen", "-qt", request.param, "-N", "", "-C", "Zoë at home", "-f", path], check=True
    )
    return path


def public(key):
    return key.with_suffix(".pub").read_text()


@pytest.mark.parametrize(
    "as_pasted",
    [
        lambda text: text,
        lambda text: f"\ufeff  {text.strip()}\r\n\r\n",
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: f'"{text.strip()}"',
        lambda text: "\r\n".join(textwrap.wrap(text, 40)),
        lambda text: f"$ cat ~/.ssh/key.pub\n{text}",
        lambda text: f'command="anything",no-pty {text}',
    ],
)
def test_a_key_reads_the_same_however_it_was_copied(key, as_pasted):
    assert parse_public_key(as_pasted(public(key))) == (" ".join(public(key).split()[:2]), "Zoë at home")


def test_the_fingerprint_is_the_one_that_ssh_prints(key):
    assert fingerprint(public(key)) in subprocess.check_output(["ssh-keygen", "-lf", key], text=True).split()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (lambda key: key.read_text(), "a private key"),
        (lambda key: "".join(key.read_text().splitlines()[1:-1]), "a private key"),
        (lambda key: public(key) + key.read_text(), "a private key"),
        (lambda key: subprocess.check_output(["ssh-keygen", "-ef", key], text=True), "ssh-keygen -i"),
        (lambda key: public(key) * 2, "2 keys"),
        (lambda key: public(key)[:60], "cut short"),
        (lambda key: public(key)[:60] + " ." * 8000, "cut short"),
        (lambda key: str(key), "not an ssh public key"),
        (lambda key: "", "not an ssh public key"),
    ],
)
def test_anything_else_is_refused_by_its_cause_and_never_quoted(key, wrong, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        parse_public_key(text := wrong(key))
    assert not any(word in str(refusal.value) for word in text.split() if len(word) > 25)
