"""What each format stored opens whole. Add a folder to stored/ with each migration, and never change an old one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from labpod_spawner.core.jobs.private import JobPrivate
from labpod_spawner.core.placement.grant import Defaults, Grant, Limits
from labpod_spawner.core.requests.take import Terms
from labpod_spawner.core.wording.reasons import in_words
from labpod_spawner.scheduling.engine import Container
from labpod_spawner.scheduling.labels import run_in
from labpod_spawner.store import database
from labpod_spawner.store.job_files import JobFiles
from labpod_spawner.store.records import Account, ContainerLocation
from labpod_spawner.store.ssh_logins import SshLogin
from labpod_spawner.store.table import AllocationTable

from .files import contents

# These ran in one transaction with the next, so no table ever had them.
NEVER_STORED = {"0007", "0008", "0010"}
FORMATS = sorted(Path(__file__).with_name("stored").iterdir())
SHARE = Grant("shared", ("GPU-1",), ("GPU-1",), "NVIDIA A100", None, 8192, 25, 0.025)
LIMITS = Limits(8192, 2, "localhost/lab")


def stored_table(folder, path, change="", name="allocations.sql"):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((folder / name).read_text() + change)
    path.with_name("jobs").mkdir(exist_ok=True)
    return AllocationTable(path)


def test_every_format_is_stored():
    migrations = Path(database.__file__).with_name("migrations").glob("versions/*.py")
    assert [folder.name for folder in FORMATS] == sorted(
        {path.name[:4] for path in migrations} - NEVER_STORED
    )


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_table_opens_whole(folder, tmp_path):
    table = stored_table(folder, tmp_path / "allocations.sqlite")
    (ann, held), (zoe, nothing) = table.overview()
    assert (ann.home, ann.server, ann.options) == (
        "ann--2",
        "thesis",
        {"gpu_mode": "shared", "gpu_memory_mb": 8192},
    )
    assert (held.state, held.grant, held.limits) == ("running", SHARE, LIMITS)
    assert held.location == ContainerLocation("c" * 64, 4321, 40001, ("cpu",), 12.5)
    assert (zoe.account.name, in_words(zoe.reason), zoe.waiting, nothing) == ("zoë", "Saved.", True, None)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_labels_and_owners_rebuild_a_table(folder, tmp_path):
    shutil.copy(FORMATS[0] / "owners.json", tmp_path)
    container = Container(
        "c" * 64,
        json.loads((folder / "labels.json").read_text()),
        True,
        None,
        ContainerLocation("c" * 64, 4321, 40001),
    )
    table = AllocationTable(tmp_path / "allocations.sqlite", lambda: [run_in(container)])
    (held,) = table.live()
    assert (held.workload.home, held.workload.server, held.grant, held.limits) == (
        "ann--2",
        "thesis",
        SHARE,
        LIMITS,
    )
    table.rename_user(held.workload.account, None)
    assert table.save_request(Account("9", "ann"), "", {}).home == "ann--3"


def test_a_newer_table_is_refused_and_left_as_it_is(tmp_path):
    table = stored_table(
        FORMATS[0], tmp_path / "new.sqlite", "UPDATE alembic_version SET version_num = '9999';"
    )
    with pytest.raises(database.TableError) as error:
        table.live()
    assert "has format 9999, from a newer labpod-spawner" in error.value.detail
    with closing(sqlite3.connect(table.database.path)) as connection:
        assert connection.execute("SELECT count(*) FROM grants").fetchone() == (2,)


@pytest.mark.parametrize("folder", FORMATS[1:], ids=lambda folder: folder.name)
def test_stored_tickets_groups_and_usage_open_whole(folder, tmp_path):
    table = stored_table(folder, tmp_path / "allocations.sqlite")
    (held,), (ticket,) = table.snapshot()
    assert held.workload.account.groups == ("vision",)
    assert (ticket.workload.account.name, ticket.options) == ("zoë", {"gpu_mode": "whole", "gpu_count": 3})
    assert [(day.user, day.groups, day.seconds) for day in table.usage.since("")] == [
        ("ann", ("vision",), (900, 450, 0))
    ]


@pytest.mark.parametrize(("name", "defaults"), [("0002", None), ("0003", Defaults("lab", 65536, 4096, 2))])
def test_a_stored_ticket_has_its_own_limits_or_follows_the_hubs(name, defaults, tmp_path):
    (ticket,) = stored_table(FORMATS[0].with_name(name), tmp_path / "allocations.sqlite").tickets.all()
    assert ticket.defaults == defaults


def test_a_stored_copy_of_a_ticket_rebuilds_it(tmp_path):
    folder = FORMATS[0].with_name("0004")
    shutil.copy(folder / "owners.json", tmp_path)
    shutil.copytree(folder / "tickets", tmp_path / "tickets")
    (rebuilt,) = AllocationTable(tmp_path / "allocations.sqlite").tickets.all()
    (stored,) = stored_table(folder, tmp_path / "stored/allocations.sqlite").tickets.all()
    for ticket in (rebuilt, stored):
        found = (
            ticket.workload.names,
            ticket.options["gpu_count"],
            ticket.failures,
            ticket.paused,
            ticket.first_at,
        )
        assert found == (("zoë", ""), 3, 1, True, 1798195400)


def test_a_stored_job_opens_from_its_row_and_from_its_file(tmp_path):
    folder = FORMATS[0].with_name("0005")
    (stored,) = stored_table(folder, tmp_path / "stored.sqlite").jobs.listed("ann")
    shutil.copytree(folder, tmp_path / "lost")
    (rebuilt,) = AllocationTable(tmp_path / "lost/allocations.sqlite").jobs.listed("ann")
    for job in (stored, rebuilt):
        found = job.number, job.request.command, job.state, job.attempt.exit_code, job.attempt.grant
        assert found == (1, ("python", "a.py"), "failed", 3, SHARE)


def test_a_jobs_stored_private_part_opens():
    variables = {"SEED": "7", "GONE": None, "PATH": ["/a", None]}
    stored = JobFiles(Path(__file__).with_name("stored_jobs") / "2").private("1")
    assert stored == JobPrivate(("python", "--token", "abc"), variables, 0o027, b"print(1)\n")


def test_a_stored_reservation_opens_from_its_row_and_from_its_copy(tmp_path):
    folder = FORMATS[0].with_name("0006")
    (stored,) = stored_table(folder, tmp_path / "stored.sqlite").reservations.all()
    shutil.copytree(folder, tmp_path / "lost")
    assert AllocationTable(tmp_path / "lost/allocations.sqlite").reservations.all() == [stored]
    assert (stored.name, stored.group, stored.seats, len(stored.periods)) == ("ML 101", "vision", (SHARE,), 3)


@pytest.mark.parametrize("folder", FORMATS[6:], ids=lambda folder: folder.name)
def test_stored_jobs_keeps_reservations_and_events_open_from_their_rows(folder, tmp_path):
    table = stored_table(folder, tmp_path / "allocations.sqlite")
    (job,), (held,), (reservation,) = table.jobs.listed("ann"), table.live(), table.reservations.all()
    assert (job.request.command, job.attempt.exit_code) == (("python", "a.py"), 3)
    assert (held.kept_until, reservation.seats) == (1800003600.5, (SHARE,))
    assert [in_words(each) for each in held.workload.remarks] == ["Its card was warm."]
    assert ["remark" in row for row in contents(table.database.path)["events"]] == [True]


@pytest.mark.parametrize("folder", FORMATS[5:], ids=lambda folder: folder.name)
def test_stored_ssh_logins_open(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    logins = stored_table(folder, tmp_path / "allocations.sqlite").ssh_logins
    assert logins.host_key("ann--2") == "the host's key, as text"
    assert logins.of("ann--2") == [
        SshLogin(
            id="00112233aabbccdd",
            server="thesis",
            token_hash="ab" * 32,
            public_key="ssh-ed25519 AAAA",
            title="zoë@laptop",
            fingerprint="SHA256:abc",
            expires_at=1800000000.5,
        )
    ]


def test_a_stored_sweep_opens_with_its_attempts_figures_and_follower(tmp_path):
    folder = FORMATS[0].with_name("0011")
    table = stored_table(folder, tmp_path / "allocations.sqlite", name="sweep.sql")
    shutil.copy(folder / "1_0.course", tmp_path / "jobs")
    (sweep, follower), task = table.jobs.listed("ann"), table.jobs.get("1_1")
    assert (sweep.counts["succeeded"], sweep.counts["queued"], follower.waits_for) == (1, 3, ("1",))
    assert (sweep.needs.peak_vram_mb, sweep.needs.enough_mb, task.attempt_number) == (9216, 12288, 2)
    assert table.jobs.files.course("1_0").points[-1].vram_mb == 9216
    assert table.notifications.of(sweep.workload.account.key).unwanted == ["ready"]


def test_stored_takes_open_with_their_terms_orders_and_notices(tmp_path):
    table = stored_table(FORMATS[0].with_name("0012"), tmp_path / "allocations.sqlite", name="takes.sql")
    (_, ann), (_, bob), (_, cy) = table.overview()
    assert (ann.takes_gpus, ann.terms, ann.last_request.gpu_count) == (True, Terms(7200), 3)
    assert in_words(ann.release_reason) == "The GPU was taken back, because its time of 2 hours ended."
    assert (bob.is_on_demand, table.tickets.of(bob.workload).terms) == (True, Terms(by_program=True))
    assert in_words(cy.gpu_notices).startswith(
        "The GPU was taken back by admin. That ended the kernel of a.ipynb."
    )


def test_stored_gpu_time_loans_and_exceptions_open(tmp_path):
    table = stored_table(FORMATS[0].with_name("0013"), tmp_path / "allocations.sqlite", name="loans.sql")
    past, (exception,) = table.past_use()["ann"], table.owner_named("bob").exceptions
    assert (past.own.totals[-1], round(past.borrowed.totals[-1], -2)) == (pytest.approx(3600), 1800)
    assert (exception.limits, exception.reason) == (
        {"max_gpu_count": None, "max_job_time": 172800},
        "A deadline",
    )
    own, lent, stopped = (table.jobs.get(f"1_{task}") for task in range(3))
    assert (own.attempt.grant.borrowed, lent.attempt.grant.borrowed) == (False, True)
    assert (stopped.waits, stopped.workload.preemptible, stopped.most_attempts) == (True, True, 2)


@pytest.mark.parametrize(
    ("began_at", "had_s"), [("2e9", 900), ("strftime('%s', day) + 21600", 225), ("1", 0)]
)
def test_an_upgrade_counts_past_gpu_time_but_for_what_a_live_grant_will(began_at, had_s, tmp_path):
    change = (
        f"UPDATE usage SET day = '2026-03-01'; UPDATE grants SET began_at = (SELECT {began_at} FROM usage);"
    )
    table = stored_table(FORMATS[0].with_name("0012"), tmp_path / "allocations.sqlite", change)
    assert sum(each.own.total_at(3e9) for each in table.past_use().values()) == had_s
