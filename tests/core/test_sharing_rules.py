"""The pure rules behind the share, the watchdog and the history."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labpod_spawner.cli.selftest.checks import Checks
from labpod_spawner.cli.selftest.command import _outcome
from labpod_spawner.cli.selftest.rig import Done
from labpod_spawner.core.history import STEP_S, History
from labpod_spawner.core.inventory import Inventory
from labpod_spawner.core.shares import Demand, Shares
from labpod_spawner.core.watchdog import Usage, Watchdog

STEP = 0.005


def play(shares, tenants, length_s):
    """Each tenant is (percent, processes), and always has work. Returns each one's part of the time."""
    got, held = [0.0] * len(tenants), set()
    for _ in range(round(length_s / STEP)):
        running = [0 if str(index) in held else count for index, (_, count) in enumerate(tenants)]
        assert sum(running), "The card idled while there was work."
        got = [
            part + count / sum(running) * STEP / length_s for part, count in zip(got, running, strict=True)
        ]
        demands = {
            str(index): Demand(percent, [1.0] * running[index], bool(count) and str(index) in held)
            for index, (percent, count) in enumerate(tenants)
        }
        held = shares.step(demands, STEP)
    return got


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 100), st.integers(0, 4)), min_size=1, max_size=5))
def test_busy_tenants_get_time_in_proportion_and_idle_ones_leave_theirs(others):
    tenants = [(10, 1), *others]
    busy = sum(percent for percent, count in tenants if count)
    wanted = [percent / busy if count else 0 for percent, count in tenants]
    assert play(Shares(), tenants, 5) == pytest.approx(wanted, abs=0.025)


def test_an_overrun_is_repaid_and_idle_time_earns_nothing():
    shares = Shares()
    play(shares, [(50, 1), (50, 0)], 5)
    assert play(shares, [(50, 1), (50, 1)], 1) == pytest.approx([0.5, 0.5])
    for _ in range(200):  # For a second, the first has three processes whose work cannot be recalled.
        shares.step({"0": Demand(50, [1.0] * 3), "1": Demand(50, [1.0])}, STEP)
    assert play(shares, [(50, 1), (50, 1)], 1) == pytest.approx([0.25, 0.75], abs=0.01)


@pytest.mark.parametrize(
    ("used_mb", "neighbour", "ended_at"),
    [
        (1256, Usage("card", 1000, 500), []),
        (1257, Usage("card", 1000, 500), [3.0]),
        (1001, Usage("card", 1000, 500, starved=True), [0.5, 4.0]),
        (1000, Usage("card", 1000, 500, starved=True), []),
        (1001, Usage("another card", 1000, 500, starved=True), []),
        (1001, Usage("card", 1000, 1001, starved=True), []),
    ],
)
def test_the_watchdog_waits_out_its_grace_unless_a_neighbour_is_harmed(used_mb, neighbour, ended_at):
    watchdog, usages = Watchdog(), {"one": Usage("card", 1000, used_mb), "neighbour": neighbour}
    named = [(look / 2, watchdog.offenders(usages, look / 2)) for look in range(10)]
    assert [(now_s, names) for now_s, names in named if names] == [(now_s, ["one"]) for now_s in ended_at]


def test_history_keeps_peaks_and_leaves_gaps_unknown():
    history = History()
    for now_s, used_mb in ((0, 10), (1, 30), (2, 20), (STEP_S, None), (3 * STEP_S, 50), (3 * STEP_S, 80)):
        history.add(now_s, used_mb, 100)
    assert (history.peaks_mb, history.jumped_to_full) == ((30, None, None, 80), False)


@pytest.mark.parametrize(
    ("parts", "late_part", "status"),
    [((0.3, 0.7), 0.5, "passed"), ((0.5, 0.5), 0.01, "failed"), ((0.5, 0.5), 0.2, "skipped")],
)
def test_selftest_does_not_take_a_busy_machine_for_a_missed_share(parts, late_part, status):
    rig = SimpleNamespace(card="", late_part=late_part, run=lambda *_: [Done(part, 0) for part in parts])
    checks = dict(Checks(rig, SimpleNamespace(inventory=lambda _: Inventory()), []).all())
    assert _outcome(checks["share: 30/70, long kernels against short"])[0] == status
