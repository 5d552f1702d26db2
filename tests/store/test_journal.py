"""The table and the journal each bring the other back."""

import fcntl
import logging
import sqlite3
import traceback
from contextlib import closing

import pytest
from sqlalchemy import event

from labpod_spawner.core.errors import Unavailable
from labpod_spawner.store import database, formats
from labpod_spawner.store.database import TableError
from labpod_spawner.store.journal import Journal
from labpod_spawner.store.records import Account
from labpod_spawner.store.schema import metadata
from labpod_spawner.store.sqlite_file import SqliteFile
from labpod_spawner.store.ssh_logins import SshLogin

from .conftest import account
from .files import DAMAGES, contents, delete


def rows(path):
    return contents(path) | {"position": None}


@pytest.mark.parametrize("is_open", [True, False], ids=["in use", "closed"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_lost_table_comes_back_whole_with_its_times_and_usage(stores, damage, is_open):
    stores.fill()
    stores.submit("bob", after=[stores.submit("bob").id])
    before, live, other = rows(stores.path), stores.table.live(), stores.open()
    assert all(before[name] for name in metadata.tables.keys() - {"position"})
    assert other.live() == live
    if not is_open:
        stores.close()
    DAMAGES[damage](stores.path)
    stores.engine_is_up = False
    assert stores.table.live() == live
    assert rows(stores.path) == before
    stores.book("next")
    assert len(other.reservations.all()) == 2


def test_a_damaged_table_is_kept_beside_the_new_one(stores):
    stores.fill()
    DAMAGES["overwritten"](stores.path)
    stores.table.live()
    assert any(path.read_bytes().startswith(b"y\n") for path in stores.state_dir.glob("*.damaged-*"))


def test_a_table_that_has_lost_only_its_log_is_not_taken_for_a_backup(stores):
    stores.fill()
    before, other = rows(stores.path), stores.open()
    for suffix in ("-wal", "-shm"):
        stores.path.with_name(stores.path.name + suffix).unlink()
    assert len(other.reservations.all()) == 1
    assert rows(stores.path) == before


@pytest.mark.parametrize("is_open", [True, False], ids=["in use", "closed"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_sound_table_repairs_its_journal_and_hurts_no_job_login_or_home(stores, damage, is_open):
    stores.fill()
    before = rows(stores.path)
    if not is_open:
        stores.close()
    DAMAGES[damage](stores.journal)
    assert [job.state for job in stores.table.jobs.listed(None)] == ["running", "queued"]
    assert rows(stores.path) == rows(stores.journal) == before
    delete(stores.path)
    assert stores.table.ensure_home(Account("another", "gone")) == "gone--2"


def test_the_journal_repeats_commits_and_is_not_copied_for_each(stores, monkeypatch):
    stores.table.live()
    monkeypatch.delattr(Journal, "copy_table")
    stores.fill()
    assert contents(stores.journal) == contents(stores.path)


def test_a_booking_whose_commit_failed_does_not_come_back(stores):
    def fail(connection):
        connection.connection.rollback()
        raise sqlite3.OperationalError("database or disk is full")

    stores.book("class")
    event.listen(stores.table.database._engine, "commit", fail, once=True)
    with pytest.raises(TableError):
        stores.book("failed")
    delete(stores.path)
    assert [each.id for each in stores.table.reservations.all()] == ["class"]


def test_a_commit_that_a_killed_process_kept_from_the_journal_gets_there_with_the_next(stores, monkeypatch):
    other = stores.open()
    other.live()
    with monkeypatch.context() as killed:
        killed.setattr(Journal, "follow", lambda *_, **__: None)
        stores.book("class")
    other.ensure_home(account("ann"))
    assert contents(stores.journal) == contents(stores.path)


@pytest.fixture
def break_journal(stores, monkeypatch):
    """From its call on, the journal cannot be used."""

    def full(*_):
        raise sqlite3.OperationalError("disk I/O error")

    def begin():
        stores.table.database.journal._connection.execute("PRAGMA query_only=ON")
        monkeypatch.setattr(stores.table.database.journal.file, "connect", full)
        monkeypatch.setattr(stores.table.database.journal.file, "replace_with", full)

    return begin


def test_a_journal_that_cannot_be_written_fails_no_commit_and_catches_up(
    stores, break_journal, monkeypatch, caplog
):
    stores.fill()
    break_journal()
    stores.table.ssh_logins.end("ann")
    stores.book("second")
    assert [each.levelno for each in caplog.records] == [logging.ERROR]
    monkeypatch.undo()
    stores.book("third")
    assert contents(stores.journal) == contents(stores.path)


def test_a_journal_that_fell_behind_brings_back_no_login_and_no_job(stores, break_journal, monkeypatch):
    stores.fill()
    break_journal()
    stores.table.ssh_logins.end("ann")
    stores.end(stores.start(stores.table.jobs.get("2").workload, "GPU-2"))
    monkeypatch.undo()
    delete(stores.path)
    assert (stores.logins("ann"), stores.table.jobs.get("2").state) == (set(), "failed")


def test_with_both_lost_nothing_is_granted_until_the_containers_are_known(stores):
    stores.fill()
    held = {run.id: run.grant for run in stores.table.live()}
    for path in (stores.path, stores.journal):
        delete(path)
    stores.engine_is_up = False
    with pytest.raises(Unavailable, match="engine is down"):
        stores.table.live()
    stores.engine_is_up = True
    assert {run.id: run.grant for run in stores.table.live()} == held
    assert stores.submit("ann").number > 2


def test_no_lock_is_held_while_the_engine_is_asked(stores):
    stores.fill()
    asked, ours = [], stores.table.database

    def in_containers():
        with (
            stores.path.with_suffix(".lock").open() as lock,
            closing(sqlite3.connect(stores.path, timeout=0)) as table,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            table.execute("BEGIN IMMEDIATE")
            asked.append(ours._one_writer.locked())
        return []

    ours._opener.in_containers = in_containers
    for lost in ([stores.journal], [stores.journal, stores.path]):
        stores.close()
        list(map(delete, lost))
        stores.book("next")
    assert asked == [False, False]


def test_a_writer_gives_up_on_a_process_that_keeps_the_lock_and_readers_go_on(stores, monkeypatch):
    stores.fill()
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.01)
    with stores.open().database.writing():
        assert len(stores.table.live()) == 2
        with pytest.raises(TableError) as error:
            stores.book("next")
    assert "stayed locked" in error.value.detail


def test_a_table_that_is_lost_at_an_upgrade_comes_back_from_the_older_journal(stores, monkeypatch):
    stores.fill()
    stores.close()
    delete(stores.path)

    def next_release(config, _):
        config.attributes["connection"].exec_driver_sql("ALTER TABLE owners RENAME COLUMN volume TO claim")
        config.attributes["connection"].exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, "9999"])
    monkeypatch.setattr("alembic.command.upgrade", next_release)
    assert len(stores.table.live()) == 2
    assert contents(stores.journal) == contents(stores.path)
    assert contents(stores.journal)["alembic_version"] == {("9999",)}


def test_no_error_quotes_a_tokens_hash(stores):
    stores.add_login("ann", "laptop")
    stores.workspace("bob")
    login = SshLogin("laptop", "", "the token's hash", "", "", "", 1)
    with pytest.raises(TableError) as error:
        stores.table.ssh_logins.add("bob", login, "the host's key")
    said = "".join([*traceback.format_exception(error.value), error.value.detail, repr(login)])
    assert ("UNIQUE" in said, login.token_hash in said) == (True, False)


def test_only_the_hubs_user_can_read_either(stores):
    stores.fill()
    files = [*stores.state_dir.glob("allocations.sqlite*"), *stores.state_dir.glob("jobs/journal*")]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    assert SqliteFile(stores.journal).position() == SqliteFile(stores.path).position()
