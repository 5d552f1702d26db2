import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from labpod_spawner.core.errors import Busy
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.devices import take_whole
from labpod_spawner.core.placement.grant import Grant, Limits
from labpod_spawner.core.placement.pool import Pool
from labpod_spawner.core.status.usage import Seconds
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.store.locks import WorkloadLocks
from labpod_spawner.store.owners import home_name
from labpod_spawner.store.records import Account, ContainerLocation, Outcome
from labpod_spawner.store.schema import metadata
from labpod_spawner.store.table import AllocationTable

from ..hosts import host
from .conftest import account

ANN = Account("1", "ann")
WHY = because("told", text="Why.")
LIMITS = Limits(8192, None, "image")


@pytest.fixture
def table(tmp_path):
    return AllocationTable(tmp_path / "allocations.sqlite")


def test_the_migrations_make_the_schema(table):
    with table.database.reading() as connection:
        # That column of JSON was one of text, and SQLite stores both alike.
        differs = {"compare_type": lambda _, found, *rest: False if found.name == "reason" else None}
        assert compare_metadata(MigrationContext.configure(connection, opts=differs), metadata) == []


def test_twenty_connections_at_once_reserve_three_cards_once_each(table):
    lab = host("lab")

    def choose(live, tickets):
        return take_whole(Pool(lab, Policy(), [run.grant for run in live]), 1), LIMITS

    def reserve(number):
        own = AllocationTable(table.database.path)
        try:
            return own.runs.create(
                own.save_request(Account(str(number), f"u{number}"), "", {}), choose
            ).grant.devices
        except Busy:
            return None

    with ThreadPoolExecutor(20) as threads:
        granted = list(filter(None, threads.map(reserve, range(20))))
    assert sorted(granted) == sorted((card.uuid,) for card in lab.cards[:3])


def test_a_run_that_has_ended_does_not_come_up(table):
    run = table.runs.create(table.save_request(ANN, "", {}), lambda live, tickets: (Grant("none"), LIMITS))
    assert table.live() == [run]
    table.runs.end(run, Outcome(reason=WHY))
    assert table.runs.locate(run, ContainerLocation("c", 1, 2), is_up=True) is None
    assert (table.live(), table.workspace(ANN, "").reason) == ([], WHY)


def test_a_home_follows_a_rename_and_never_passes_to_a_new_user(table):
    home = table.save_request(ANN, "", {}).home
    table.rename_user(ANN, "anna")
    assert table.save_request(Account("1", "anna"), "", {}).home == home
    newcomer = Account("2", "ann")
    second = table.save_request(newcomer, "", {}).home
    table.rename_user(newcomer, None)
    assert len({home, second, table.save_request(Account("3", "ann"), "", {}).home}) == 3


@given(st.lists(st.text(min_size=1) | st.text("aA.-_/", min_size=1), unique=True))
def test_any_names_get_valid_and_distinct_homes(names):
    homes = set(map(home_name, names))
    assert len(homes) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,62}", home) for home in homes)


def test_a_lock_keeps_others_off_one_workspace_only(table, tmp_path):
    locks = WorkloadLocks(tmp_path / "claims")
    first, second = (table.save_request(ANN, server, {}) for server in "ab")
    with (
        locks.hold(first),
        locks.hold(first, wait=False) as again,
        locks.hold(second, wait=False) as other,
    ):
        assert (again, other) == (False, True)
    with locks.hold(first, wait=False) as later:
        assert later


def test_a_ticket_that_has_left_and_joined_again_is_not_ended_for_the_old_one(table):
    workspace = table.save_request(ANN, "", {})
    table.tickets.join(workspace, {})
    (old,) = table.tickets.all()
    table.tickets.leave(workspace)
    table.tickets.join(workspace, {})
    assert [table.tickets.count_failure(old, WHY) for _ in range(3)] == [None] * 3
    assert (table.tickets.end(old, WHY), len(table.tickets.all())) == (False, 1)


def test_a_lost_table_gets_back_the_tickets_that_stood_and_no_other(table):
    bob = Account("bob's key", "bob")
    for owner, server in (
        (ANN, "first"),
        (bob, ""),
        (ANN, "left"),
        (ANN, "deleted"),
        (ANN, "old"),
    ):
        table.tickets.join(table.save_request(owner, server, {"size": "heavy"}), {"size": "heavy"})
    table.tickets.leave(table.workspace(ANN, "left"))
    table.rename_server(ANN, "deleted", None)
    table.rename_server(ANN, "old", "new")
    table.rename_user(bob, None)
    table.tickets.change(table.tickets.all()[0], paused=True)
    table.database.path.unlink()
    found = [(each.workload.names, each.options, each.paused) for each in table.tickets.all()]
    assert found == [(("ann", "first"), {"size": "heavy"}, True), (("ann", "new"), {"size": "heavy"}, False)]


def test_a_deleted_users_hours_are_not_a_namesakes(table):
    table.usage.add([(table.save_request(ANN, "", {}), Seconds(60))], {})
    table.rename_user(ANN, None)
    assert [day.user for day in table.usage.since("")] == ["ann/deleted"]


def test_everyones_totals_join_past_days_and_today_and_follow_a_rename(table, monkeypatch):
    def totals():
        return [(each.user, each.seconds.granted_s) for each in table.usage.since("", daily=False)]

    workspace, now = table.save_request(ANN, "", {}), time.time()
    for days_ago, total in ((3, 60), (1, 120), (0, 180), (0, 240)):
        with monkeypatch.context() as then:
            then.setattr(time, "time", lambda back=days_ago: now - back * 86400)
            table.usage.add([(workspace, Seconds(60))], {})
        assert totals() == [("ann", total)]
    table.rename_user(ANN, "anna")
    assert totals() == [("anna", 240)]


def test_usage_and_jobs_stay_with_the_person_when_a_home_is_given(stores):
    for user, spent_s in (("ann", 60), ("bob", 7)):
        stores.table.usage.add([(stores.workspace(user, size=user), Seconds(spent_s))], {})
        stores.end(stores.start(stores.submit(user).workload, "GPU-0"))
    stores.table.rename_user(account("ann"), None)
    assert stores.table.give_home("ann", "bob") == "bob"
    spent = {day.user: day.seconds.granted_s for day in stores.table.usage.since("")}
    assert spent == {"ann/deleted": 60, "bob": 7}
    assert [job.id for job in stores.table.jobs.listed("bob")] == ["2"]
    assert stores.table.workspace(account("bob"), "").options == {"size": "bob"}
    homes = [(home.name, home.user, home.is_detached) for home in stores.table.homes()]
    assert homes == [("ann", "bob", False), ("bob", "bob", True)]


def test_a_user_whose_deletion_was_begun_keeps_their_home_and_no_namesake_gets_it(table):
    for user in ("ann", "bob"):
        table.ensure_home(account(user))
        table.rename_server(account(user), "", None)
    assert table.ensure_home(account("ann")) == "ann"
    assert table.ensure_home(Account("a namesake's key", "bob")) == "bob--2"


def test_a_homes_volume_follows_a_rename_and_never_passes_to_a_namesake(table):
    def volume(key, user):
        return table.volume_of(table.ensure_home(Account(key, user)), user)

    assert [volume("1", "bo"), volume("2", "di@x.edu")] == ["bo", "di@x.edu"]
    table.rename_user(Account("1", "bo"), "robert")
    assert [volume("1", "robert"), volume("3", "bo")] == ["bo", "bo--2"]
