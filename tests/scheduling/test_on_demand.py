"""A workspace on demand has its GPU only while a program needs it."""

from functools import partial

import pytest

from labpod_spawner.core.errors import InUse, Refused
from labpod_spawner.core.placement.grant import Defaults

from .lab import SHARE, Process, whole

ALL = whole(3) | {"on_demand": True}


@pytest.fixture
def make_lab(make_lab):
    return partial(make_lab, gpus_move=True)


def holders(lab):
    return [run.workload.account.name for run in lab.table.live() if run.grant.devices]


def test_it_opens_on_a_full_machine_with_its_sizes_ram_and_no_device(lab):
    lab.own_defaults = dict.fromkeys(("hog", "ann"), Defaults("image", 64 * 1024))
    held = lab.start("hog", whole(3))
    run = lab.start("ann", ALL)
    assert (run.grant.devices, run.limits, lab.waiting()) == ((), held.limits, [])
    assert run.limits.memory_mb > 32 * 1024


def test_it_is_refused_where_its_gpu_could_never_come(lab):
    with pytest.raises(Refused, match="9 whole GPUs"):
        lab.start("ann", ALL | {"gpu_count": 9})
    lab.machine.gpus_move = False
    with pytest.raises(Refused, match=r"on_demand is not offered.*cannot change the devices"):
        lab.start("ann", ALL)
    assert lab.holds_nothing()


def test_a_job_sent_with_its_workspaces_options_has_its_gpu_from_the_start(lab):
    job = lab.submit("ann", ALL)
    lab.tick()
    assert len(lab.job(job).attempt.grant.devices) == 3


def test_three_scripts_get_the_card_in_turn_and_each_says_where_it_stands(lab):
    users = "ann", "bob", "cy"
    for user in users:
        lab.start(user, ALL)
    scripts = [lab.call_cuda(user) for user in users]
    for number, user in enumerate(users):
        lab.wait(300, 10)
        assert (holders(lab), scripts[number].state) == ([user], "computes")
        scripts[number].end()
        lab.wait(50, 10)
        assert holders(lab) == [user]
        lab.wait(20, 10)
    assert (holders(lab), lab.machine.runs[None], lab.notices, scripts[0].output) == ([], 3, [], [])
    assert [line.split(". ")[0] for line in scripts[2].output[-2:]] == [
        f"Waiting for a GPU (3 whole GPUs): number {number} in the queue" for number in (2, 1)
    ]


def test_a_wait_says_when_it_is_expected_to_end_or_how_long_programs_usually_take(lab):
    for user in ("ann", "bob"):
        lab.start(user, ALL)
    for _ in range(5):
        script = lab.call_cuda("ann")
        lab.wait(240)
        script.end()
        lab.wait(120)
    first, second = lab.call_cuda("ann"), lab.call_cuda("bob")
    lab.wait(10, 5)
    assert "usually keep one for 5 minutes" in second.output[-1]
    assert lab.take("ann", {})
    lab.wait(10, 5)
    assert "has no time limit" in str(lab.status("bob").notices[0])
    assert lab.take("ann", {"time_limit": "1h"})
    lab.wait(10, 5)
    assert ("It is expected at " in second.output[-1], first.state) == (True, "computes")
    (shown,) = lab.status("bob").notices
    assert (shown.kind, shown.figures["starts_at"]) == ("gpu_wait", lab.status("bob").place.starts_by)


def test_the_next_script_within_the_linger_has_the_same_grant(lab):
    lab.start("ann", ALL)
    for _ in range(3):
        script = lab.call_cuda("ann")
        assert script.state == "computes"
        lab.tick()
        script.end()
        lab.wait(50, 10)
    assert lab.clock.now - lab.run_of("ann").leased_at > 150


def test_a_program_that_stops_waiting_leaves_the_queue(lab):
    lab.start("hog", whole(3))
    lab.start("ann", ALL)
    lab.call_cuda("ann").end()
    assert lab.waiting() == ["ann"]
    lab.tick()
    assert (lab.waiting(), lab.status("ann").notices, lab.status("ann").message) == ([], (), None)


@pytest.mark.parametrize(
    ("end_it", "why"),
    [
        (lambda lab: lab.release("ann"), "You cancelled the wait"),
        (lambda lab: lab.service.routes.leave_queue("ann", ""), "You cancelled the wait"),
        (lambda lab: lab.release("ann", by="admin"), "taken out of the queue by admin"),
        (lambda lab: lab.wait(7200, 3600), "left the queue after waiting 1 hour"),
    ],
)
def test_a_program_is_told_why_its_wait_ended_and_the_next_asks_anew(make_lab, end_it, why):
    lab = make_lab(queue_timeout=3600)
    lab.start("hog", whole(3))
    lab.start("ann", ALL)
    script = lab.call_cuda("ann")
    end_it(lab)
    lab.wait(10, 5)
    assert (script.state, lab.waiting()) == ("gave up", [])
    assert script.output[-1].startswith("This program gets no GPU.")
    assert why in script.output[-1]
    later = lab.call_cuda("ann")
    lab.wait(10, 5)
    assert (later.state, lab.waiting()) == ("waits", ["ann"])


def test_a_kernel_that_gave_up_its_wait_is_named_though_no_gpu_comes(lab):
    lab.start("hog", whole(3))
    lab.start("ann", ALL)
    kernel = lab.call_cuda("ann", "study.ipynb")
    lab.release("ann")
    lab.wait(10, 5)
    (shown,) = lab.status("ann").notices
    assert (shown.kind, shown.figures["notebooks"]) == ("gpu_missed", ("study.ipynb",))
    kernel.end()
    lab.wait(10, 5)
    assert lab.status("ann").notices == ()


def test_a_program_is_told_when_its_request_is_refused(make_lab):
    lab = make_lab(max_queued=0)
    lab.start("hog", whole(3))
    lab.start("ann", ALL)
    assert "You may have 0 in the queue" in lab.call_cuda("ann").output[0]


def test_a_wait_outlives_the_service_and_a_lost_table(lab):
    for user in ("ann", "bob"):
        lab.start(user, ALL)
    first, second = lab.call_cuda("ann"), lab.call_cuda("bob")
    lab.service.table.database.close()
    lab.service = Process(lab)
    lab.tick()
    lab.lose_table_and_journal()
    lab.wait(20, 5)
    assert (first.state, second.state, lab.waiting()) == ("computes", "waits", ["bob"])
    first.end()
    lab.wait(80, 10)
    assert (holders(lab), second.state) == (["bob"], "computes")


def test_a_take_makes_the_gpu_stay_or_changes_it_for_another_once_it_is_unused(lab):
    lab.start("ann", ALL)
    script = lab.call_cuda("ann")
    with pytest.raises(InUse):
        lab.take("ann", SHARE)
    script.end()
    assert lab.take("ann", SHARE)
    lab.wait(600)
    assert lab.run_of("ann").grant.mode == "shared"
    lab.release("ann")
    script = lab.call_cuda("ann")
    assert (lab.run_of("ann").grant.mode, lab.take("ann", {})) == ("whole", True)
    script.end()
    lab.wait(600)
    assert holders(lab) == ["ann"]


@pytest.mark.parametrize("case", ["unused", "types", "nobody waits", "computes", "kept"])
def test_a_kernel_that_does_no_gpu_work_while_someone_waits_is_warned_and_then_ended(lab, case):
    run = lab.start("ann", ALL)
    lab.start("bob", ALL)
    kernel = lab.call_cuda("ann", "idle.ipynb")
    lab.cpus_used["ann"] = 1  # Its owner is at work on something else.
    if case == "computes":
        lab.machine.computing.add(run.id)
    if case != "nobody waits":
        lab.call_cuda("bob")
    lab.wait(1740)
    assert lab.notices == []
    if case == "types":  # As JupyterLab reports it.
        lab.service.routes.keep("ann", "", renew=False)
    lab.wait(180)
    assert lab.notices == [("ann", "idle")] * (case in ("unused", "types", "kept"))
    if case == "kept":
        lab.service.routes.keep("ann", "", renew=False, length="1h")
    lab.wait(1020)
    is_lost = case in ("unused", "types")
    assert (holders(lab), kernel.state) == ((["bob"], "ended") if is_lost else (["ann"], "computes"))
    assert lab.running() == ["ann", "bob"]


def test_a_workspace_whose_program_waits_is_reported_as_active(lab):
    lab.start("hog", whole(3))
    lab.start("ann", ALL)
    lab.call_cuda("ann")
    lab.wait(600)
    lab.clock.now += 10
    lab.service.sampler.sample({})
    assert [it.workload.account.name for it in lab.service.reclaimer.look()] == ["ann"]
