"""A GPU that comes and goes, while something else fails, ends or happens at the same moment."""

import threading
from contextlib import suppress
from functools import partial

import pytest

from labpod_spawner.core.errors import InUse, Refused, Unavailable
from labpod_spawner.core.placement.grant import Defaults
from labpod_spawner.core.wording.reasons import because, in_words
from labpod_spawner.service.outbox import news_in

from .lab import CPU, SHARE, whole
from .test_grants import ALL, in_reach

ON_DEMAND = ALL | {"on_demand": True}
BY_SIZE = Defaults("image", 64 * 1024)


@pytest.fixture
def make_lab(make_lab):
    return partial(make_lab, gpus_move=True)


def crash(process):
    process.is_dead = True


def test_a_release_that_fails_does_not_put_off_the_end_of_a_lease(make_lab):
    lab = make_lab(max_lease=3600)
    run = lab.start("ann", ALL)
    lab.machine.clinging.add(run.id)
    lab.wait(3540)
    looks_meanwhile = lambda process, name: name == "devices taken" and process.reclaimer.look()  # noqa: E731
    with lab.at_each_step(looks_meanwhile), pytest.raises(InUse):
        lab.release("ann")
    lab.wait(180)
    assert in_reach(lab) == []


def test_a_reclaim_stops_a_container_whose_devices_cannot_be_read(make_lab):
    lab = make_lab(max_lease=3600)
    lab.machine.unreadable.add(lab.start("ann", ALL).id)
    lab.join_queue("bob", ALL)
    lab.wait(3800)
    assert lab.running() == ["bob"]
    assert "its GPU could not be taken from it" in lab.status("ann").message


@pytest.mark.parametrize("by", [None, "admin"])
def test_a_container_that_ends_during_a_release_is_known_by_its_own_end(make_lab, by):
    for number in range(7):
        lab = make_lab()
        run = lab.start("ann", ALL)
        with lab.at(number, lambda _, it=(lab, run): it[0].machine.end(it[1].id, 3)), suppress(Refused):
            lab.release("ann", force=True, by=by)
        lab.tick()
        assert (lab.holds_nothing(), lab.table.run(run.id).exit_code) == (True, 3), number
        assert "could not be taken" not in lab.status("ann").message, number


@pytest.mark.parametrize("change", ["take", "release"])
def test_a_step_that_was_under_way_at_a_backup_is_not_taken_again(lab, change):
    run = lab.start("ann", CPU if change == "take" else ALL)
    backups = []
    with lab.at_each_step(
        lambda _, name: name in ("added", "devices taken") and backups.append(lab.back_up())
    ):
        lab.take("ann", ALL) if change == "take" else lab.release("ann", force=True)
    if change == "take":
        lab.release("ann")
        lab.start("bob", ALL)
    else:
        lab.take("ann", ALL)
        lab.call_cuda("ann")
    lab.lose_table_and_journal()
    backups[0]()
    lab.tick()
    assert len(in_reach(lab)) == 3
    assert len(lab.machine.programs_in(run.id, "computes")) == (change == "release")


def test_a_release_that_was_cut_short_is_undone_with_a_backup_from_before_it(lab):
    run = lab.start("ann", ALL)
    restore = lab.back_up()
    with lab.at_each_step(lambda process, name: name == "devices taken" and crash(process)):
        lab.release("ann")
    lab.lose_table_and_journal()
    restore()
    lab.tick()
    assert (bool(lab.run_of("ann").grant.devices), lab.machine.is_open(run.id)) == (True, True)


def test_a_workspace_is_on_demand_though_a_backup_has_its_earlier_request(lab):
    lab.start("ann", CPU)
    restore = lab.back_up()
    lab.stop("ann")
    run = lab.start("ann", ON_DEMAND)
    lab.lose_table_and_journal()
    restore()
    program = lab.machine.call_cuda(run)
    lab.tick()
    assert (program.state, lab.status("ann").request.on_demand) == ("computes", True)


def test_a_take_at_the_end_of_the_linger_has_its_gpu(lab):
    lab.start("ann", ON_DEMAND)
    lab.call_cuda("ann").end()
    taker = threading.Thread(target=lab.take, args=("ann", {}))
    lab.clock.now += 61
    # It must wait for the release, so this only gives it the chance not to.
    with lab.at(0, lambda _: (taker.start(), taker.join(0.2))):
        lab.service.on_demand.look()
    taker.join()
    lab.wait(120)
    assert len(in_reach(lab)) == 3


def test_a_take_does_not_wait_for_ram_that_it_would_not_get(make_lab):
    lab = make_lab(memory_overcommit=0.5, max_memory_gb=64)
    lab.own_defaults["ann"] = BY_SIZE
    lab.start("hog", ALL)
    lab.start("ann", CPU | {"memory_gb": 2})
    assert not lab.take("ann", ALL)
    lab.stop("hog")
    lab.tick()
    assert (len(in_reach(lab)), lab.run_of("ann").limits.memory_mb) == (3, 2048)


def test_a_take_with_no_options_goes_on_waiting_for_the_same(lab):
    lab.start("hog", ALL)
    for user in ("ann", "bob"):
        lab.start(user, CPU)
        lab.take(user, whole() | {"time_limit": "1h"})
    lab.take("ann", {})
    assert [(it.workload.account.name, it.terms.time_limit_s) for it in lab.table.tickets.all()] == [
        ("ann", 3600),
        ("bob", 3600),
    ]


def test_a_resize_leaves_the_ram_that_an_earlier_gpu_brought(lab):
    lab.own_defaults["ann"] = BY_SIZE
    run = lab.start("ann", ALL)
    lab.release("ann")
    lab.take("ann", SHARE)
    lab.resize("ann", gpu_memory_mb="+40GB")
    assert lab.machine.shares[run.id].ram_mb == lab.run_of("ann").limits.memory_mb == run.limits.memory_mb


def test_on_a_full_disk_a_release_works_and_a_take_says_why_it_must_wait(lab, monkeypatch):
    lab.start("ann", ALL)
    lab.start("bob", ON_DEMAND)
    with monkeypatch.context() as patched:
        patched.setattr(lab.service.table.database.spare, "_room", lambda: (True, True))
        lab.release("ann")
        with pytest.raises(Unavailable):
            lab.take("ann", ALL)
        program = lab.call_cuda("bob")
        assert (in_reach(lab), "table cannot be used" in program.output[0]) == ([], True)
    lab.tick()
    assert program.state == "computes"


def test_a_program_that_begins_during_a_reclaim_is_told_why_it_waits(lab):
    lab.start("ann", ON_DEMAND)
    lab.call_cuda("ann")
    later = []
    with lab.at_each_step(
        lambda _, name: name == "before ending holders" and later.append(lab.call_cuda("ann"))
    ):
        lab.release("ann", force=True)
    lab.tick()
    assert ("is being given back" in later[0].output[0], later[0].state) == (True, "computes")


def test_a_notice_stays_short_whatever_a_notebook_is_called(lab):
    lab.start("ann", ALL)
    lab.call_cuda("ann", "x" * 100_000 + ".ipynb")
    lab.release("ann", force=True, by="admin")
    (told,) = map(str, lab.status("ann").notices)
    assert ("x.ipynb" in told, len(told) < 1000) == (True, True)


def test_what_leaves_the_hub_names_an_ended_program_without_its_arguments(lab):
    run = lab.start("ann", ALL)
    program = because("program", name="python train.py --token hf_secret", pid=7, is_server=False)
    lab.table.runs.end_grant(run, because("gpu_taken", why=because("gpu_unopened"), ended=(program,)))
    _, said = news_in(lab.table.events.new()[-1], lab.table)
    assert "That ended python (PID 7)." in in_words(said)
