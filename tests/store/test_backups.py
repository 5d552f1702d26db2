"""A restore, by the commands of the last release's page and of today's, undoes no attempt and no revocation."""

import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.service.ssh import SshService
from labpod_spawner.store.records import Account

from ..checkout import LAST_RELEASE
from .conftest import SECRET, account, new_key
from .files import Backup, contents, copy_of, delete

NAMESAKE = Account("a namesake's key", "cy")


@pytest.fixture
def hub(stores):
    """Job 1 and ann's workspace run, and jobs 2 and 3 wait."""
    stores.fill()
    stores.submit("bob")
    stores.workspace("cy")
    stores.workspace("di", size="light")
    return stores


def go_on(hub):
    """What happens after the backup."""
    for run in hub.table.live():
        hub.end(run)
    hub.start(hub.workspace("ann"), "GPU-2")
    hub.end(hub.start(hub.table.jobs.get("2").workload, "GPU-1"))
    hub.start(hub.submit("ann").workload, "GPU-3")
    hub.table.ssh_logins.end("ann")
    hub.table.rename_user(account("cy"), None)
    hub.workspace("di", size="heavy")
    hub.table.reservations.change(removed=["class"])
    hub.book("later")


def assert_nothing_is_undone(hub):
    assert {card for run in hub.table.live() for card in run.grant.devices} >= {"GPU-2", "GPU-3"}
    assert hub.table.tickets.of(hub.table.jobs.get("2").workload) is None
    assert hub.logins("ann") == set()
    assert hub.submit("ann").number > 4


def assert_is_as_saved(hub):
    assert [each.id for each in hub.table.reservations.all()] == ["class"]
    assert hub.table.workspace(account("di"), "").options == {"size": "light"}


@pytest.mark.parametrize("release", [LAST_RELEASE, None])
def test_a_backup_has_neither_the_journal_nor_a_jobs_variables(hub, release):
    backup = Backup(hub.folder, release)
    with tarfile.open(backup.path) as packed:
        assert "./labpod-state/allocations.sqlite" in packed.getnames()
        assert not [name for name in packed.getnames() if "journal" in name]
    assert SECRET.encode() not in backup.path.read_bytes()


@pytest.mark.parametrize("was_killed", [False, True], ids=["stopped", "killed"])
def test_over_the_same_machine_requests_and_reservations_come_back_and_all_else_goes_on(hub, was_killed):
    hub.close()
    backup = Backup(hub.folder)
    go_on(hub)
    hub.close()
    hub.add_login("bob", "desk")
    live = hub.table.live()
    if not was_killed:
        hub.close()
    backup.restore()
    hub.table, hub.engine_is_up = hub.open(), False
    assert hub.table.live() == live
    assert [job.state for job in hub.table.jobs.listed(None)] == [
        "succeeded",
        "succeeded",
        "queued",
        "running",
    ]
    assert hub.logins("bob") == {"desk"}
    assert hub.table.ensure_home(NAMESAKE) == "cy--2"
    assert_is_as_saved(hub)
    assert_nothing_is_undone(hub)
    assert contents(hub.journal) == contents(hub.path)


@pytest.mark.parametrize("command", ["cp", "mv"])
def test_a_table_that_is_put_back_beneath_a_running_hub_is_not_mixed_with_its_log(hub, tmp_path, command):
    copy = copy_of(hub.path, tmp_path / "copy")
    go_on(hub)
    hub.close()
    hub.add_login("bob", "desk")
    before = contents(hub.path)
    subprocess.run([command, copy, hub.path], check=True)
    assert_is_as_saved(hub)
    assert [contents(hub.path)[name] for name in ("runs", "owners")] == [before["runs"], before["owners"]]
    assert_nothing_is_undone(hub)


def test_a_user_whom_the_hubs_backup_brings_back_does_not_get_their_namesakes_home(hub):
    hub.table.rename_user(account("cy"), None)
    assert hub.table.ensure_home(NAMESAKE) == "cy--2"
    assert hub.table.ensure_home(account("cy")) == "cy--3"


@pytest.mark.parametrize("journal", ["on an empty machine", "lost", "of a new hub"])
def test_without_its_journal_a_backup_runs_no_job_again_and_lets_no_key_in(hub, journal):
    ssh = SshService(SimpleNamespace(table=hub.table, policy=Policy()))
    login = ssh.add("bob", "", key := new_key())
    hub.close()
    backup = Backup(hub.folder)
    go_on(hub)
    hub.close()
    delete(hub.journal)
    if journal == "of a new hub":
        shutil.rmtree(hub.folder)
        hub.workspace("admin")
        hub.close()
    backup.restore(on_an_empty_machine=journal == "on an empty machine")
    waited = [hub.table.jobs.get(job_id) for job_id in "23"]
    assert {(job.state, job.workload.reason.code) for job in waited} == {("failed", "from_a_backup")}
    with pytest.raises(Refused, match="restored from a backup"):
        ssh.keys_for("bob", "", login.token)
    assert [ticket.workload.names for ticket in hub.table.tickets.all()] == [("bob", "")]
    assert [day.user for day in hub.table.usage.since("")] == ["ann"]
    assert_is_as_saved(hub)
    assert_nothing_is_undone(hub)

    again = ssh.add("bob", "", key)
    hub.close()
    assert again.host_fingerprint == login.host_fingerprint
    assert ssh.keys_for("bob", "", again.token)


def test_a_hub_that_is_moved_with_its_jobs_folder_loses_nothing(hub, tmp_path):
    hub.close()
    before = contents(hub.path)
    shutil.copytree(hub.folder, tmp_path / "copy")
    shutil.rmtree(hub.folder)
    shutil.copytree(tmp_path / "copy", hub.folder)
    hub.table.live()
    assert contents(hub.path) == before
