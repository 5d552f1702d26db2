"""Doctor's trials go through the table, and are in no list of users."""

import pytest

from labpod_spawner.cli.doctor.trial_start import DOCTOR
from labpod_spawner.core.errors import Refused
from labpod_spawner.core.status.usage import Seconds
from labpod_spawner.store.records import Account
from labpod_spawner.store.table import AllocationTable


def test_a_trial_is_not_in_the_workspaces_the_usage_or_the_homes(tmp_path):
    table = AllocationTable(tmp_path / "allocations.sqlite")
    trial, own = (table.save_request(account, "", {}) for account in (DOCTOR, Account("1", "ann")))
    table.usage.add([(trial, Seconds(5)), (own, Seconds(5))], {})

    assert [workspace.account.name for workspace, _ in table.overview()] == ["ann"]
    for daily in (True, False):
        assert [day.user for day in table.usage.since("2000-01-01", daily=daily)] == ["ann"]
    assert [home.user for home in table.homes()] == ["ann"]
    with pytest.raises(Refused, match="There is no home"):
        table.give_home(trial.home, "ann")


def test_the_end_of_a_trial_is_not_taken_for_a_users_deletion_which_would_stop_the_next_trial(tmp_path):
    table = AllocationTable(tmp_path / "allocations.sqlite")
    for account in (DOCTOR, Account("1", "ann")):
        table.save_request(account, "", {})
        table.rename_server(account, "", None)
    assert [name for name, owner in table.owners_by_name().items() if owner.is_leaving] == ["ann"]
