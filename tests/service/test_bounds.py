"""What callers with no login can make the service keep and write."""

import logging

from labpod_spawner.hub import log_limit
from labpod_spawner.service.logins import LONGEST_NEXT_URL, MOST_BEGUN, Logins
from labpod_spawner.store import database
from labpod_spawner.store.table import AllocationTable


def test_logins_that_are_never_finished_are_forgotten_oldest_first():
    logins = Logins(dict, base_url="/services/labpod/")
    first, second, *_ = [logins.generate_state(f"/page/{number}") for number in range(MOST_BEGUN + 1)]
    assert (logins.get_next_url(first), logins.get_next_url(second)) == ("/services/labpod/", "/page/1")
    assert logins.get_next_url(logins.generate_state("/" * (LONGEST_NEXT_URL + 1))) == "/services/labpod/"


def test_the_table_keeps_nothing_for_a_name_and_only_so_many_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MOST_REMEMBERED", 20)
    table = AllocationTable(tmp_path / "allocations.sqlite")
    for number in range(50):
        assert table.owner_named(f"nobody-{number}") is None
    assert "nobody" not in repr(table.database._remembered)
    for number in range(50):
        assert table.jobs.get(str(number)) is None
    assert len(table.database._remembered[1]) <= 22
    table.database.close()


def test_a_flood_of_refusals_is_cut_short_and_hides_no_error(caplog, monkeypatch):
    clock = [0]
    monkeypatch.setattr(log_limit, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    log = logging.getLogger("flooded")
    log.addFilter(log_limit.LogLimit("/ours/"))
    for _ in range(100):
        log.warning("403 /ours/%s", "%s" * 9000)
    log.error("500 /ours/")
    log.warning("403 /theirs/")
    clock[0] = 60
    log.warning("403 /ours/later")
    *flood, error, theirs, later = caplog.messages
    assert (error, theirs, later) == ("500 /ours/", "403 /theirs/", "403 /ours/later")
    assert (len(flood), len(flood[0])) == (log_limit.LINES_A_MINUTE, log_limit.LONGEST_LINE)
    assert "left out" in flood[-1]
