"""A busy hub of an earlier commit goes on. Each folder of stored_hubs/ was written by that commit's own code.

Ann has a share that grew, and keeps it. Bob's jobs 1 to 6 have succeeded, failed, run, are being cancelled, wait and
were cancelled. Cy waits for three cards. An earlier ann was deleted, and `heir` was given the home `old`.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from labpod_spawner.core.errors import Refused
from labpod_spawner.core.wording.reasons import in_words
from labpod_spawner.scheduling.engine import Container
from labpod_spawner.scheduling.labels import RUN, run_in
from labpod_spawner.service.ssh import SshService
from labpod_spawner.store.database import TableError
from labpod_spawner.store.journal import Journal
from labpod_spawner.store.opening import Opener
from labpod_spawner.store.records import Account, ContainerLocation

from ..memory_engine import Server, Share
from ..scheduling.conftest import make_lab  # noqa: F401
from ..scheduling.lab import CPU
from .conftest import SECRET
from .files import TABLE, Backup, contents, delete

STORED = sorted(Path(__file__).with_name("stored_hubs").iterdir())
SERVERS = {
    "ann's": ("ann", ""),
    "of its namesake": ("ann", "thesis"),
    "the heir's": ("heir", ""),
    "the deleted ann's": ("ann", ""),
    "of a deleted server": ("ann", "thesis"),
    "of a home that was given": ("heir", ""),
}
LOGINS = {"ann's", "of its namesake", "the heir's"}
STATES = ["succeeded", "failed", "running", "running", "queued", "cancelled"]
JOBS_STARTED_AT = pytest.approx(1800000145, abs=1)


@pytest.fixture(params=STORED, ids=lambda folder: folder.name)
def lab(request, make_lab, tmp_path):  # noqa: F811
    """No process of today's has opened its table yet."""
    lab, world = (
        make_lab(tmp_path / "hub/labpod-state"),
        json.loads((request.param / "world.json").read_text()),
    )
    shutil.copytree(request.param / "labpod-state", lab.folder, copy_function=shutil.copy)
    with closing(sqlite3.connect(lab.folder / TABLE)) as table:
        table.executescript((request.param / "allocations.sql").read_text())
    lab.clock.now, lab.tokens, lab.servers = world["now"], world["tokens"], {"ann"}
    lab.accounts = {user: Account(key, user) for user, key in world["accounts"].items()}
    for each in world["containers"]:
        machine, name = lab.machine, each["labels"][RUN]
        machine.containers[name] = container = Container(
            name, each["labels"], True, None, ContainerLocation(name, 1, 1)
        )
        machine.servers[name], machine.shares[name] = (
            Server(machine, name, "works"),
            Share(each["cap_mb"], 1024),
        )
        machine.reach[name] = run_in(container).grant
        machine.parts.add(name)
        machine.begun.add(name)
    return lab


def logins_that_open(lab):
    def opens(name):
        try:
            return SshService(lab.service.allocator).keys_for(*SERVERS[name], lab.tokens[name])
        except Refused:
            return False

    return set(filter(opens, SERVERS))


def states(lab):
    return [job.state for job in lab.table.jobs.listed("bob")]


def files_with_the_secret(lab):
    return {
        path.name for path in lab.folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    }


def assert_is_whole(lab):
    """As far as the files beside the table had it too."""
    assert states(lab) == STATES
    assert (lab.job("2").attempt.exit_code, lab.job("3").attempt.started_at) == (3, JOBS_STARTED_AT)
    assert in_words(lab.job("2").workload.reason) == "It ended with exit code 3."
    assert lab.table.run_at(lab.account("ann"), "").grant.vram_limit_mb == 8192
    assert [each.workload.label for each in lab.table.tickets.all()] == ["job/5", ""]
    assert [(each.group, len(each.seats)) for each in lab.table.reservations.all()] == [("vision", 2)]
    assert [lab.table.home_of(lab.account(user)) for user in ("ann", "heir")] == ["ann--2", "old"]
    assert logins_that_open(lab) >= LOGINS
    assert lab.table.ssh_logins.host_key("ann--2") == "the host key of ann--2"
    for job in (lab.job("1"), lab.job("5")):
        private = lab.table.jobs.whole_request(job).private
        assert (private.command[2], private.environment) == (f"HF_TOKEN={SECRET}", {"PATH": "/venv/bin"})
        assert (job.request.command[2], "Q" in job.request.name) == ("HF_TOKEN=***", False)


def assert_goes_on(lab):
    lab.wait(120)
    assert states(lab)[2:5] == ["running", "cancelled", "queued"]
    lab.tick(lab.job("3").attempt.started_at + 7200 + 1 - lab.clock.now)
    lab.stop("ann")
    lab.wait(120)
    assert (lab.job("3").workload.reason.code, lab.running()) == ("time_limit", ["cy"])
    lab.stop("cy")
    lab.wait(120)
    assert (lab.running_jobs(), lab.machine.runs["5"], lab.submit("bob", CPU)) == (["5"], 1, "7")


def test_all_of_it_opens_and_the_old_files_and_their_secrets_go(lab):
    assert_is_whole(lab)
    share = lab.table.run_at(lab.account("ann"), "")
    assert (share.kept_until, share.leased_at) == (lab.clock.now + 7200, 1800000110)
    assert {day.user: round(day.seconds.granted_s) for day in lab.table.usage.since("")} == {
        "ann": 196,
        "bob": 3600,
    }
    assert logins_that_open(lab) == LOGINS
    assert not [*lab.folder.rglob("*.json*")]
    assert files_with_the_secret(lab) == {"1.command", "3.command", "5.command"}
    assert_goes_on(lab)


def test_it_opens_from_the_files_if_the_table_is_lost_at_the_upgrade(lab):
    delete(lab.folder / TABLE)
    assert_is_whole(lab)
    assert_goes_on(lab)


@pytest.mark.parametrize("cut", [(Opener, "count_commit"), (Journal, "copy_table")], ids=["before", "after"])
def test_an_upgrade_that_is_cut_off_before_or_after_its_commit_loses_nothing(lab, monkeypatch, cut):
    def fail(*_):
        raise OSError("The power is cut.")

    with monkeypatch.context() as meanwhile, pytest.raises(TableError):  # noqa: PT012
        meanwhile.setattr(*cut, fail)
        lab.table.live()
    assert (lab.folder / "jobs/5.json").exists()
    assert_is_whole(lab)


def test_damaged_files_beside_a_sound_table_hurt_no_job_and_no_home_and_are_not_quoted(lab, caplog):
    for path in lab.folder.rglob("*.json"):
        path.write_bytes(path.read_bytes()[:-9])
    assert (states(lab), lab.table.home_of(lab.account("ann"))) == (STATES, "ann--2")
    assert lab.table.jobs.whole_request(lab.job("5")).private.environment == {"PATH": "/venv/bin"}
    assert ("ann--2.json is damaged" in caplog.text, "host key" in caplog.text) == (True, False)
    assert_goes_on(lab)


def test_a_booking_that_failed_does_not_come_back_from_its_file(lab):
    path = lab.folder / "reservations.json"
    (booked,) = json.loads(path.read_text())["reservations"]
    path.write_text(json.dumps({"format": 1, "reservations": [booked, {**booked, "id": "failed"}]}))
    assert [each.id for each in lab.table.reservations.all()] == [booked["id"]]


def test_its_own_backup_on_an_empty_machine_runs_no_job_and_lets_no_key_in(lab):
    Backup(lab.folder.parent).restore(on_an_empty_machine=True)
    lab.machine.containers.clear()
    lab.wait(120)
    assert states(lab) == ["succeeded", "failed", "failed", "cancelled", "failed", "cancelled"]
    assert lab.job("5").workload.reason.code == "from_a_backup"
    assert (logins_that_open(lab), files_with_the_secret(lab)) == (set(), set())
    assert (lab.running(), len(lab.table.reservations.all())) == (["cy"], 1)
    assert int(lab.submit("bob", CPU)) > 1000


@pytest.mark.parametrize("is_restored", [True, False])
def test_keys_in_the_backup_of_a_hub_that_never_had_a_job_end_and_an_upgrade_keeps_them(lab, is_restored):
    shutil.rmtree(lab.folder / "jobs")
    with closing(sqlite3.connect(lab.folder / TABLE)) as table, table:
        table.execute("DELETE FROM jobs")
    if is_restored:
        for path in lab.folder.glob("ssh/*"):
            os.utime(path, (0, path.stat().st_mtime - 3600))
        Backup(lab.folder.parent).restore(on_an_empty_machine=True)
    assert logins_that_open(lab) == (set() if is_restored else LOGINS)


def test_its_own_backup_over_the_upgraded_hub_undoes_no_attempt_and_no_deletion(lab):
    backup = Backup(lab.folder.parent)
    lab.table.tickets.leave(lab.table.workspace(lab.account("cy"), ""))
    lab.wait(120)
    lab.table.ssh_logins.end("ann--2")
    lab.table.rename_user(lab.accounts.pop("di"), None)
    newer, held = lab.submit("bob", CPU), {run.id: run.grant for run in lab.table.live()}
    lab.close()
    backup.restore()
    assert held.items() <= {run.id: run.grant for run in lab.table.live()}.items()
    lab.wait(120)
    assert (lab.job("5").state, lab.machine.runs["5"], logins_that_open(lab)) == ("running", 1, set())
    assert lab.table.ensure_home(Account("a namesake's key", "di")) == "di--2"
    assert int(lab.submit("bob", CPU)) > int(newer)
    assert not (lab.folder / "owners.json").exists()


@pytest.mark.parametrize("has_file", [True, False])
def test_on_a_cluster_everyone_keeps_the_volume_that_they_had(lab, has_file):
    (lab.folder / "settings.json").write_text('{"policy": {}, "cluster": {"namespace": "lab"}}')
    if has_file:
        names = {"format": 1, "names": {"ann--2": "anna", "old": "heir"}, "deleted_earlier": ["ann"]}
        (lab.folder / "volume-names.json").write_text(json.dumps(names))
    volumes = [lab.table.volume_of(*each) for each in (("ann--2", "ann"), ("old", "heir"))]
    assert volumes == ["anna" if has_file else "ann", "heir"]
    # Its claim was deleted with its user, so it is offered to no namesake.
    assert lab.table.homes()[0].was_left


def test_a_home_that_waited_to_be_given_back_still_waits(lab):
    (lab.folder / "returns").mkdir()
    (lab.folder / "returns/ann--2.json").write_text('{"format": 1, "home": "ann", "interim": "ann--2"}')
    assert lab.table.waits_for_homes() == [("ann--2", "ann")]
    assert contents(lab.table.database.journal.file.path) == contents(lab.folder / TABLE)
