from benchmarks.chaos import FAULTS, run_chaos


def test_a_short_chaos_run_books_nothing_twice_and_loses_nothing(tmp_path):
    result = run_chaos(tmp_path, seed=1, cycles=24, faults=len(FAULTS))
    assert set(result["faults"]) == set(FAULTS)
    assert {name: count for name, count in result["failures"].items() if count} == {}
    assert result["queue"]["served"] >= 4, result
    assert result["jobs"] >= 2, result
    assert min(result["live workspaces"].get(each, 0) for each in ("programs on demand", "releases")), result


def test_it_finds_double_bookings_when_the_reservation_is_weakened(tmp_path):
    assert run_chaos(tmp_path, seed=1, cycles=12, faults=1, weakened=True)["failures"]["double bookings"] > 0
