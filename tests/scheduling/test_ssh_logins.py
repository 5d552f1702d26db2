"""Who gets a workspace's ssh keys."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from labpod_spawner.core.errors import Refused
from labpod_spawner.service.ssh import MOST_LOGINS, SshService

from .lab import CPU


def new_key():
    return (
        Ed25519PrivateKey.generate()
        .public_key()
        .public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        .decode()
    )


@pytest.fixture
def lab(make_lab):
    lab = make_lab(ssh_token_lifetime=3600)
    for user in ("ann", "bob"):
        lab.start(user, CPU)
    lab.ssh = SshService(lab.service.allocator)
    return lab


def test_a_token_opens_only_its_own_workspace_until_it_expires(lab):
    token = lab.ssh.add("ann", "", key := new_key()).token
    assert SshService(lab.service.allocator).keys_for("ann", "", token)["public_key"] == key
    for names in (("ann", "other"), ("bob", ""), ("nobody", "")):
        with pytest.raises(Refused, match="not for this workspace"):
            lab.ssh.keys_for(*names, token)
    lab.tick(3601)
    with pytest.raises(Refused, match="expired at"):
        lab.ssh.keys_for("ann", "", token)
    assert lab.ssh.logins_of("ann", "") == []


def test_a_key_that_is_added_again_ends_its_old_token_and_keeps_the_host_key(lab):
    first, second = (lab.ssh.add("ann", "", key) for key in [new_key()] * 2)
    with pytest.raises(Refused, match="revoked"):
        lab.ssh.keys_for("ann", "", first.token)
    assert (
        first.host_fingerprint
        == second.host_fingerprint
        != lab.ssh.add("bob", "", new_key()).host_fingerprint
    )


def test_a_new_user_of_a_deleted_users_name_gets_none_of_their_logins(lab):
    token = lab.ssh.add("ann", "", new_key()).token
    table = lab.service.table
    account = table.owner_named("ann").account
    table.rename_user(account, None)
    table.save_request(type(account)("another", "ann"), "", {})
    with pytest.raises(Refused, match="not for this workspace"):
        lab.ssh.keys_for("ann", "", token)


def test_the_number_of_keys_is_limited(lab):
    for _ in range(MOST_LOGINS):
        lab.ssh.add("ann", "", new_key())
    with pytest.raises(Refused, match="may have 10 keys"):
        lab.ssh.add("ann", "", new_key())
