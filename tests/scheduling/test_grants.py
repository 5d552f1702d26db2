"""A grant can begin and end inside a live run, and whatever fails when, no card is in two containers' reach."""

from contextlib import suppress
from functools import partial

import pytest
from sqlalchemy import select

from labpod_spawner.core.errors import Busy, Clash, InUse, LabPodError, Refused
from labpod_spawner.core.placement.grant import Defaults
from labpod_spawner.store.schema import grants

from .lab import CPU, SHARE, whole

ALL = whole(3)


def history(lab, run):
    """Returns each of a run's grants: its mode, and the seconds from the run's creation to its beginning and end."""
    with lab.table.database.reading() as connection:
        rows = connection.execute(select(grants).filter_by(run_id=run.id).order_by(grants.c.id)).all()
    return [
        (
            it.granted.mode,
            round(it.began_at - run.created_at),
            it.ended_at and round(it.ended_at - run.created_at),
        )
        for it in rows
    ]


def in_reach(lab):
    return [uuid for each in lab.machine.alive() for uuid in lab.machine.reach[each.id].devices]


def notice(lab, user, kind):
    return next((str(each) for each in lab.status(user).notices if each.kind == kind), None)


@pytest.fixture
def make_lab(make_lab):
    return partial(make_lab, gpus_move=True)


def test_a_workspace_takes_and_gives_back_in_one_container_and_is_charged_only_for_that_time(lab):
    run = lab.start("ann", CPU)
    lab.wait(600)
    assert lab.take("ann", whole(2))
    assert (lab.run_of("ann").id, in_reach(lab)) == (run.id, list(lab.status("ann").grant.devices))
    lab.wait(1200)
    lab.release("ann")
    assert (lab.status("ann").state, lab.status("ann").grant.devices, in_reach(lab)) == ("running", (), [])
    lab.wait(600)
    lab.take("ann", SHARE)
    lab.wait(600)
    lab.stop("ann")
    lab.tick()

    assert history(lab, run) == [("whole", 600, 1800), ("shared", 2400, 3000)]
    (day,) = lab.table.usage.since("", daily=False)
    assert day.seconds.granted_s == pytest.approx(2 * 1200 + 600 / 4, rel=0.01)
    assert (lab.machine.runs[None], lab.holds_nothing()) == (1, True)


def test_a_card_that_is_given_back_goes_to_the_next_in_line_and_comes_back_with_no_restart(lab):
    run = lab.start("ann", ALL)
    lab.join_queue("bob", ALL)
    lab.release("ann")
    lab.tick()
    assert (lab.running(), lab.take("ann", {}), lab.status("ann").place.position) == (
        ["ann", "bob"],
        False,
        1,
    )
    lab.stop("bob")
    lab.tick()
    assert (lab.run_of("ann").id, len(in_reach(lab)), lab.waiting()) == (run.id, 3, [])
    assert notice(lab, "ann", "ready").startswith("Your GPU is here: 3 whole GPUs")
    assert lab.notices == [("ann", "ready")]


def test_whoever_works_on_cpu_meanwhile_gets_the_gpu_in_their_turn_unless_it_needs_another_image(make_lab):
    lab = make_lab(images=("other",))
    lab.start("hog", ALL)
    for user, options in (("ann", whole()), ("bob", whole() | {"image": "other"})):
        lab.join_queue(user, options)
        lab.start(user, CPU)
    lab.start("cy", CPU)
    lab.stop("hog")
    assert not lab.take("cy", whole(2))
    lab.tick()
    assert (len(lab.run_of("ann").grant.devices), lab.status("bob").place.is_held) == (1, True)
    assert (lab.machine.runs[None], lab.waiting()) == (4, ["bob", "cy"])


@pytest.mark.parametrize("read", ["overview", "snapshot"])
def test_a_status_that_is_read_as_its_turn_comes_has_a_place_or_the_gpu(lab, monkeypatch, read):
    lab.start("hog", ALL)
    lab.start("ann", CPU)
    lab.take("ann", ALL)
    lab.stop("hog")
    earlier = getattr(lab.service.table, read)

    def then_its_turn_comes(*arguments):
        found = earlier(*arguments)
        lab.hub.dispatcher.look()
        return found

    monkeypatch.setattr(lab.service.table, read, then_its_turn_comes)
    status = lab.status("ann")
    assert status.grant.devices or status.place or status.gpu_access.is_arriving


def test_a_takes_ticket_ends_with_its_workspace_or_at_a_release(lab):
    lab.start("hog", ALL)
    for user in ("ann", "bob"):
        lab.start(user, CPU)
        assert not lab.take(user, whole())
    lab.stop("ann")
    lab.release("bob")
    lab.stop("hog")
    lab.tick()
    assert (lab.running(), lab.waiting(), in_reach(lab), lab.status("bob").message) == (["bob"], [], [], None)


def test_a_repeated_take_keeps_its_place_and_a_longer_or_larger_one_goes_to_the_back(lab):
    lab.start("hog", ALL)
    for user in ("ann", "bob"):
        lab.start(user, CPU)
        lab.take(user, whole() | {"time_limit": "1h"})
    lab.take("ann", {"time_limit": "1h"})
    assert lab.waiting() == ["ann", "bob"]
    lab.take("ann", {"time_limit": "2h"})
    assert lab.waiting() == ["bob", "ann"]
    lab.take("bob", whole(2) | {"time_limit": "1h"})
    assert lab.waiting() == ["ann", "bob"]


def test_a_take_with_another_time_sets_it_anew_but_cannot_lengthen_it_while_someone_waits(lab):
    def hours_left():
        lab.tick()
        return round((lab.status("ann").ends_at - lab.clock.now) / 3600)

    lab.start("ann", ALL)
    assert (lab.take("ann", {"time_limit": "1h"}), hours_left()) == (True, 1)
    lab.wait(2400, 600)
    assert (lab.take("ann", {"time_limit": "4h"}), hours_left()) == (True, 4)
    lab.join_queue("bob", whole())
    with pytest.raises(Clash, match="cannot grow while another waits"):
        lab.take("ann", {"time_limit": "5h"})
    assert (lab.take("ann", {"time_limit": "4h"}), hours_left()) == (True, 4)
    assert (lab.take("ann", {"time_limit": "2h"}), hours_left()) == (True, 2)
    lab.release("ann")
    with pytest.raises(Refused, match="no lease to renew"):
        lab.service.routes.keep("ann", "", renew=True)


def test_a_take_keeps_to_policy_and_is_refused_where_it_makes_no_sense(make_lab):
    lab = make_lab(max_gpu_count=1, max_lease=7200, images=("other",), max_cpus=8)
    lab.start("ann", CPU)
    lab.start("bob", whole())
    lab.start("cy", CPU)
    lab.stop("cy")
    lab.machine.gpus_move = False
    lab.start("dee", whole())
    for user, options, error, told in (
        ("ann", whole(2), Refused, "limit is 1"),
        ("ann", CPU, Refused, "Say which GPU"),
        ("ann", {}, Refused, "Say which GPU"),
        ("ann", whole() | {"time_limit": "3h"}, Refused, "longest allowed is 2 hours"),
        ("ann", whole() | {"time_limit": "soon"}, Refused, "cannot be 'soon'"),
        ("ann", whole() | {"time_limt": "1h"}, Refused, "time_limit"),
        ("ann", whole() | {"image": "other"}, Refused, "cannot change image"),
        ("ann", whole() | {"cpus": 1}, Refused, "cannot change cpus"),
        ("bob", SHARE, Clash, "has a GPU already: 1 whole GPU"),
        ("cy", SHARE, Clash, "not running"),
        ("dee", SHARE, Refused, "cannot take or give back"),
    ):
        with pytest.raises(error, match=told):
            lab.take(user, options)
    with pytest.raises(Refused, match="cannot take or give back"):
        lab.release("dee", force=True)
    lab.tick()
    assert lab.take("bob", {" GPU-Mode": "Whole"})
    assert (lab.running(), len(in_reach(lab)), lab.waiting()) == (["ann", "bob", "dee"], 2, [])


@pytest.mark.parametrize(("started_with", "ram_gb"), [({}, 12.8), ({"memory_gb": 2}, 2)])
def test_a_take_raises_default_ram_and_a_release_keeps_it(make_lab, started_with, ram_gb):
    lab = make_lab(max_memory_gb=64)
    lab.own_defaults["ann"] = Defaults("image", 64 * 1024)
    run = lab.start("ann", CPU | started_with)
    lab.take("ann", whole())
    lab.release("ann")
    lab.take("ann", SHARE)
    limits = lab.run_of("ann").limits
    assert limits.memory_mb == lab.machine.shares[run.id].ram_mb == pytest.approx(ram_gb * 1024, abs=2)
    assert limits.shm_mb == limits.memory_mb // 2


def test_a_take_that_the_container_refuses_holds_nothing_and_says_why(lab):
    lab.start("ann", CPU)
    lab.machine.takes_devices = False
    with pytest.raises(Refused, match="takes no device"):
        lab.take("ann", ALL)
    lab.join_queue("ann", ALL)
    lab.tick()
    assert (lab.running(), lab.status("ann").grant.devices, lab.waiting()) == (["ann"], (), [])
    assert "takes no device" in lab.status("ann").message


def test_a_release_names_what_holds_the_gpu_and_ends_it_only_when_forced(lab):
    lab.start("ann", ALL, grace_s=7)
    kernel, script = lab.call_cuda("ann", "work/train.ipynb"), lab.call_cuda("ann")
    with pytest.raises(InUse, match=f"kernel of work/train.ipynb, python .PID {script.pid}") as refusal:
        lab.release("ann")
    assert refusal.value.figures["holders"][0] == {
        "pid": kernel.pid,
        "name": "python",
        "notebook": kernel.notebook,
    }
    assert (kernel.state, lab.machine.is_open(lab.run_of("ann").id)) == ("computes", True)
    lab.release("ann", force=True)
    assert (kernel.state, lab.machine.graces_s[script.pid], in_reach(lab)) == ("ended", 7, [])
    assert (lab.running(), notice(lab, "ann", "gpu_taken")) == (["ann"], None)


def test_an_admins_plain_release_ends_no_work_and_is_told_to_the_owner(lab):
    lab.start("ann", ALL)
    script = lab.call_cuda("ann")
    with pytest.raises(InUse):
        lab.release("ann", by="admin")
    script.end()
    lab.release("ann", by="admin")
    assert notice(lab, "ann", "gpu_taken") == "The GPU was taken back by admin. All else runs on."


def test_a_program_that_begins_at_any_step_of_a_plain_release_is_never_ended(make_lab):
    states = set()
    for number in range(9):
        lab, begun = make_lab(), []
        run = lab.start("ann", ALL)
        with (
            lab.at(number, lambda _, it=(lab, run, begun): it[2].append(it[0].machine.call_cuda(it[1]))),
            suppress(InUse),
        ):
            lab.release("ann")
        assert bool(in_reach(lab)) == (begun[0].state == "computes") == lab.machine.is_open(run.id)
        states.add(begun[0].state)
    assert states == {"computes", "gave up"}


def test_a_card_that_stays_in_reach_is_kept_at_a_release_and_freed_by_a_stop_at_a_reclaim(lab):
    run = lab.start("ann", ALL)
    lab.machine.clinging.add(run.id)
    lab.join_queue("bob", ALL)
    for force in (False, True):
        with pytest.raises(InUse, match="still has it"):
            lab.release("ann", force=force)
        lab.tick()
        assert (lab.running(), lab.machine.is_open(run.id), lab.run_of("ann").is_half_way) == (
            ["ann"],
            True,
            False,
        )
    lab.release("ann", force=True, by="admin")
    lab.tick()
    assert lab.running() == ["bob"]
    assert "its GPU could not be taken from it" in lab.status("ann").message


def test_a_kernel_that_gave_up_on_cuda_is_named_until_it_ends(lab):
    lab.start("ann", CPU)
    kernel = lab.call_cuda("ann", "early.ipynb")
    lab.take("ann", SHARE)
    assert notice(lab, "ann", "gpu_missed").startswith("Restart the kernel of early.ipynb: it looked")
    kernel.end()
    lab.tick()
    assert notice(lab, "ann", "gpu_missed") is None


@pytest.mark.parametrize(
    ("policy", "options", "why"),
    [
        ({"idle_gpu_timeout": 3600}, ALL, "it was idle for 1 hour"),
        ({"max_lease": 3600}, ALL, "its time of 1 hour ended"),
        (
            {"max_lease": 7200, "lease_only_when_waiting": True},
            ALL | {"time_limit": "1h"},
            "its time of 1 hour ended",
        ),
        ({}, ALL, 'for the reservation "ML"'),
    ],
)
def test_a_reclaim_warns_and_then_ends_only_what_holds_the_gpu(make_lab, policy, options, why):
    lab = make_lab(**policy)
    run = lab.start("ann", CPU)
    other = lab.call_cuda("ann", "cpu.ipynb")
    lab.take("ann", options)
    kernel = lab.call_cuda("ann", "gpu.ipynb")
    if not policy:
        lab.book(3700, 3600, group="class", options=whole(), count=3)
    lab.wait(3500)
    assert (kernel.state, "will be taken back" in str(lab.status("ann").notices[0])) == ("computes", True)
    lab.wait(300)
    assert (kernel.state, lab.machine.graces_s[kernel.pid], other.state) == ("ended", 60, "gave up")
    assert (lab.run_of("ann").id, in_reach(lab), lab.notices[1:]) == (run.id, [], [("ann", "gpu_taken")])
    assert f"{why}. That ended the kernel of gpu.ipynb. All else runs on." in notice(lab, "ann", "gpu_taken")
    lab.wait(3600)
    assert (lab.take("ann", {}), len(in_reach(lab)), notice(lab, "ann", "gpu_taken")) == (True, 3, None)
    lab.wait(600)
    assert len(in_reach(lab)) == 3


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_resize_is_no_sign_of_use(make_lab, is_taken):
    lab = make_lab(idle_gpu_timeout=3600)
    lab.start("ann", CPU if is_taken else SHARE)
    if is_taken:
        lab.take("ann", SHARE)
    for change in ("+1GB", "-1GB"):
        lab.wait(1500)
        lab.resize("ann", gpu_memory_mb=change)
    lab.wait(900)
    assert "it was idle for 1 hour" in notice(lab, "ann", "gpu_taken")


def test_a_take_with_a_time_gives_those_behind_it_theirs(lab):
    lab.start("ann", CPU)
    lab.take("ann", ALL | {"time_limit": "2h"})
    lab.join_queue("bob", ALL)
    lab.tick()
    assert lab.status("ann").ends_at == pytest.approx(lab.clock.now + 7200, abs=10)
    assert lab.status("bob").place.starts_by == pytest.approx(lab.clock.now + 7200, abs=180)


@pytest.mark.parametrize("is_there", [False, True])
def test_a_gpu_that_arrives_after_its_owner_has_left_goes_on_to_the_next(lab, is_there):
    lab.start("hog", ALL)
    run = lab.start("ann", CPU)
    lab.take("ann", ALL)
    lab.wait(3600)
    lab.join_queue("bob", ALL)
    lab.stop("hog")
    lab.wait(2, 1)
    lab.wait(120)
    lab.machine.servers[run.id].used_at = lab.clock.now * is_there
    lab.wait(3600)
    assert (lab.running(), bool(lab.run_of("ann").grant.devices)) == (
        ["ann", "bob"][: 2 - is_there],
        is_there,
    )


def test_each_take_has_a_lease_of_its_own_and_a_resize_carries_it_over(make_lab):
    lab = make_lab(max_lease=7200)
    run = lab.start("ann", CPU)
    lab.wait(3 * 3600, 600)
    lab.take("ann", SHARE | {"time_limit": "1h"})
    taken = lab.run_of("ann")
    lab.wait(600)
    lab.resize("ann", gpu_memory_mb="+1GB")
    grown = lab.table.run(run.id)
    lab.wait(600)
    lab.resize("ann", gpu_memory_mb="-1GB")
    shrunk = lab.table.run(run.id)

    assert (
        taken.leased_at
        == grown.leased_at
        == shrunk.leased_at
        == pytest.approx(run.created_at + 3 * 3600, abs=1)
    )
    assert (taken.granted_at + 600, shrunk.terms) == (grown.granted_at, taken.terms)
    assert shrunk.granted_at == grown.granted_at
    assert history(lab, run) == [("shared", 10800, 11400), ("shared", 11400, 12000), ("shared", 12000, None)]


@pytest.mark.parametrize(
    ("began_with", "took"),
    [(CPU, SHARE), (whole(), None), (whole(), SHARE), (whole(3), whole()), (SHARE, ALL)],
)
def test_a_table_from_a_backup_follows_the_container(lab, began_with, took):
    run = lab.start("ann", began_with)
    restore = lab.back_up()
    lab.release("ann")
    if took:
        lab.take("ann", took)
    has = lab.run_of("ann").grant
    lab.lose_table_and_journal()
    restore()
    lab.tick()
    assert (lab.run_of("ann").grant, lab.machine.reach[run.id], lab.run_of("ann").is_half_way) == (
        has,
        has,
        False,
    )


@pytest.mark.parametrize("fault", ["crash", "outage", "lost table", "lost journal too", "nothing"])
@pytest.mark.parametrize("change", ["take", "release", "forced release"])
def test_with_a_fault_and_a_rival_at_any_step_no_card_is_in_two_containers_and_none_leaks(
    make_lab, change, fault
):
    def prepared():
        lab = make_lab()
        lab.start("ann", CPU if change == "take" else ALL)
        lab.steps.clear()
        return lab

    def act(lab):
        lab.take("ann", ALL) if change == "take" else lab.release("ann", force=change != "release")

    act(sample := prepared())
    assert len(sample.steps) >= 4
    for number in range(len(sample.steps)):
        lab = prepared()

        def happen(process, lab=lab):
            process.is_dead = fault == "crash"
            if fault == "lost table":
                lab.table.database.path.unlink()
            if fault == "lost journal too":
                lab.lose_table_and_journal()
            with suppress(Busy):
                lab.start("bob", ALL)
            lab.machine.is_down = fault == "outage"

        with lab.at(number, happen), suppress(LabPodError):
            act(lab)
        assert len(in_reach(lab)) <= 3, number
        lab.machine.is_down = False
        lab.tick()
        assert "ann" in lab.running(), number
        assert {run.id: (run.grant, run.grant_state) for run in lab.table.live()} == {
            each.id: (lab.machine.reach[each.id], "held") for each in lab.machine.alive()
        }, number
        assert all(lab.machine.is_open(run.id) == bool(run.grant.devices) for run in lab.table.live()), number
