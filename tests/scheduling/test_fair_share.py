"""The order by GPU time, budgets, and the exceptions that admins give."""

from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Busy, Refused
from labpod_spawner.core.wording.reasons import because, in_words

from .lab import CPU, SHARE, SLICE, Process, whole

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400


def has(lab, user, options, hours):
    lab.start(user, options)
    lab.clock.now += hours * HOUR
    lab.stop(user)


def hours_of(lab, user):
    return round(lab.standing(user).use.week_s / HOUR, 2)


def order_of(lab, *users):
    """Has each ask for all cards while someone else holds one."""
    lab.start("holder", whole())
    for user in users:
        lab.submit(user, whole(3))
    return order(lab)


def order(lab):
    return [ticket.waiter.user for ticket, _ in lab.service.allocator.current().schedule().turns]


def said(lab, job_id):
    lab.tick()
    return lab.service.jobs.find(lab.job(job_id).workload.account.name, job_id).message


def test_whoever_has_had_the_least_goes_first_though_their_turn_was_the_latest_and_each_can_read_why(lab):
    for user, hours in (("ann", 61), ("bob", 12), ("cy", 4)):
        has(lab, user, whole(), hours)
    assert order_of(lab, "ann", "bob", "cy") == ["cy", "bob", "ann"]
    assert [(it.user, it.waits) for it in lab.service.fairness.ranking()] == [
        ("cy", True),
        ("bob", True),
        ("ann", True),
    ]
    assert "You have had 61 GPU-hours this week, and the others who wait have had 4 to 12." in said(lab, "1")
    assert "You have had 4 GPU-hours this week, and the others who wait have had 12 to 61." in said(lab, "3")


def test_what_someone_holds_counts_as_it_runs(lab):
    has(lab, "bob", whole(), 2)
    lab.start("ann", whole(2))
    assert order_of(lab, "bob", "ann") == ["ann", "bob"]
    lab.clock.now += 1.1 * HOUR
    assert order(lab) == ["bob", "ann"]


def test_hours_fade_and_count_less_for_a_greater_weight(make_lab):
    lab = make_lab(fair_share_half_life=DAY, group_policies={"staff": {"weight": 4}})
    lab.account("staff", ("staff",))
    has(lab, "long ago", whole(), 20)
    lab.clock.now += 4 * DAY
    has(lab, "staff", whole(), 7)
    has(lab, "lately", whole(), 2)
    assert order_of(lab, "lately", "staff", "long ago") == ["long ago", "staff", "lately"]


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        (whole(2), 16),
        (SHARE, 2),
        ({**SHARE, "gpu_memory_mb": 2000, "compute_percent": 50}, 4),
        (SLICE, 0.95),
        (CPU, 0),
    ],
)
def test_a_grant_counts_as_its_part_of_a_card(lab, options, hours):
    has(lab, "ann", options, 8)
    assert hours_of(lab, "ann") == hours


def test_a_resized_share_counts_at_each_size_and_a_take_only_while_it_lasts(make_lab):
    lab = make_lab(gpus_move=True)
    lab.start("ann", CPU)
    lab.clock.now += 9 * HOUR
    lab.take("ann", SHARE)
    lab.clock.now += 4 * HOUR
    lab.resize("ann", compute_percent=75)
    lab.clock.now += 4 * HOUR
    lab.release("ann")
    lab.clock.now += 9 * HOUR
    assert hours_of(lab, "ann") == 1 + 3


def test_a_seat_counts_nothing_and_needs_no_budget(make_lab):
    lab = make_lab(max_gpu_hours=0)
    lab.account("ann", ("class",))
    lab.book(600, 3 * HOUR, group="class", count=1, options=whole())
    lab.wait(660)
    has(lab, "ann", whole(), 2)
    assert hours_of(lab, "ann") == 0


def test_a_start_that_fails_counts_nothing(lab):
    with (
        lab.at_each_step(lambda *step: setattr(lab.clock, "now", lab.clock.now + 60)),
        pytest.raises(Refused),
    ):
        lab.start("ann", whole(), "crash")
    assert (lab.table.live_since(0)[0].grant.mode, hours_of(lab, "ann")) == ("whole", 0)


def test_the_time_that_the_machine_was_off_does_not_count(lab):
    run = lab.start("ann", whole())
    lab.table.runs.note(run, active_at=lab.clock.now + HOUR)
    lab.clock.now += 3 * DAY
    lab.hub.lifecycle.stop(run.workload, because("machine_restarted"))
    assert hours_of(lab, "ann") == 1


def test_two_sweeps_share_the_free_cards_though_one_owner_has_had_more(lab):
    has(lab, "ann", whole(), 2)
    for user in ("bob", "ann"):
        lab.submit(user, whole(), array="0-9")
    for _ in range(5):
        for command in lab.service.dispatcher.look()[:1]:
            lab.start_job(command.workload)
    assert sorted(run.workload.account.name for run in lab.table.live()) == ["ann", "bob", "bob"]


def test_the_order_survives_a_restart_a_lost_table_and_a_rename_and_passes_to_no_namesake(lab):
    has(lab, "ann", whole(), 9)
    has(lab, "bob", whole(), 1)
    lab.give_exception("ann", DAY, max_job_time="3d")
    assert order_of(lab, "ann", "bob") == ["bob", "ann"]
    lab.accounts["anne"] = replace(account := lab.accounts.pop("ann"), name="anne")
    lab.hub.table.rename_user(account, "anne")
    lab.table.database.path.unlink()
    lab.service.table.database.close()
    lab.service = Process(lab)
    assert (order(lab), hours_of(lab, "anne"), len(lab.standing("anne").exceptions)) == (
        ["bob", "anne"],
        9,
        1,
    )
    lab.hub.table.rename_user(lab.accounts.pop("anne"), None)
    lab.start("anne", CPU)
    assert (hours_of(lab, "anne"), lab.standing("anne").exceptions) == (0, ())


# Budgets


def test_past_a_budget_new_gpu_work_waits_until_there_is_some_again_and_all_else_goes_on(make_lab):
    lab = make_lab(max_gpu_hours=10)
    began = lab.clock.now
    lab.start("ann", whole())
    lab.tick(7 * HOUR)
    assert (in_words(lab.standing("ann").budget)[:35], lab.notices) == (
        "3 GPU-hours are left of your budget",
        [],
    )
    lab.tick(1.5 * HOUR), lab.tick()
    assert in_words(lab.status("ann").notices).startswith("Only 1.5 GPU-hours are left of your budget of 10")
    lab.tick(3.5 * HOUR), lab.tick()
    lab.service.table.database.close()
    lab.service = Process(lab)
    on_gpu, on_cpu = lab.submit("ann", whole()), lab.submit("ann", CPU)
    assert "Your budget of 10 GPU-hours a week is used up until" in said(lab, on_gpu)
    assert "With `--preemptible`, it could borrow" in said(lab, on_gpu)
    assert (lab.running(), lab.running_jobs(), lab.notices) == (["ann"], [on_cpu], [("ann", "budget")] * 2)
    lab.stop("ann")
    with pytest.raises(Busy, match="budget"):
        lab.start("ann", SHARE)
    lab.start("ann", CPU), lab.start("bob", whole(3)), lab.stop("bob"), lab.tick()
    back_at = began + WEEK + 2 * HOUR
    assert lab.service.jobs.find("ann", on_gpu).place.starts_by == pytest.approx(back_at, abs=300)
    lab.tick(back_at - 600 - lab.clock.now)
    assert lab.job(on_gpu).state == "queued"
    lab.tick(1200)
    assert lab.job(on_gpu).state == "running"


def test_past_a_budget_a_workspace_opens_on_demand_and_its_programs_wait(make_lab):
    lab = make_lab(gpus_move=True, max_gpu_hours=1)
    has(lab, "ann", whole(), 2)
    lab.start("ann", whole() | {"on_demand": True})
    program = lab.call_cuda("ann")
    lab.tick(), lab.tick()
    assert (program.state, "budget of 1 GPU-hours" in program.output[-1]) == ("waits", True)


# Exceptions


def test_an_exception_gives_one_user_more_until_it_ends_and_then_nothing_is_stopped(make_lab):
    lab = make_lab(max_gpu_count=1, max_lease=2 * HOUR, max_job_time=HOUR)
    lab.give_exception("ann", HOUR, max_gpu_count=3, max_lease="1 day", max_job_time="2 days")
    assert "you may have 3 whole GPUs and jobs of 2 days and leases of 1 day" in in_words(
        lab.standing("ann").said
    )
    with pytest.raises(Refused, match="your limit is 1"):
        lab.start("bob", whole(2))
    lab.start("ann", whole(2))
    running, waiting = (lab.submit("ann", whole(), time_limit="2d") for _ in range(2))
    lab.wait(6 * HOUR, 900)
    assert (lab.running(), lab.running_jobs(), lab.standing("ann").exceptions) == (["ann"], [running], ())
    lab.stop("ann")
    assert "you already hold 1 of your limit of 1" in said(lab, waiting)
    with pytest.raises(Refused, match="your limit is 1"):
        lab.start("ann", whole(2))


def test_more_budget_starts_what_waited_and_an_exception_can_be_ended_early(make_lab):
    lab = make_lab(max_gpu_hours=1)
    has(lab, "ann", whole(), 2)
    first = lab.submit("ann", whole())
    given, again = (lab.give_exception("ann", DAY, max_gpu_hours="none") for _ in range(2))
    lab.tick(1)
    assert (lab.running_jobs(), again) == ([first], given)
    assert lab.service.fairness.end_exception(given.id)[0] == "ann"
    assert lab.service.fairness.end_exception(given.id) is None
    assert ("budget" in said(lab, lab.submit("ann", whole())), lab.running_jobs()) == (True, [first])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"max_gpu_count": ""}, "needs a limit to raise"),
        ({"max_gpu_count": 2}, "only raises a limit, and this user may have 2 whole GPUs already"),
        ({"max_gpu_hours": 5}, "may have no limit on GPU-hours already"),
        ({"max_gpu_count": "many"}, "max_gpu_count cannot be 'many'. It must be a whole number"),
        ({"max_job_time": None}, "max_job_time cannot be None"),
        ({"max_gpus": 4}, "Did you mean max_gpu"),
        ({"reason": " "}, "needs 'reason'"),
        ({"reason": "x" * 201}, "at most 200 characters"),
        ({"until": "2001-01-01"}, "in the past"),
        ({"until": "2099-01-01"}, "366 days ahead"),
        ({"until": "soon"}, "a time such as"),
        ({"timezone": "Mars"}, "a time zone's name"),
    ],
)
def test_a_wrong_exception_is_refused_with_its_cause(make_lab, change, problem):
    lab = make_lab(max_gpu_count=2)
    with pytest.raises(Refused, match=problem):
        lab.give_exception("ann", DAY, **{"max_gpu_count": 3, **change})
    assert lab.standing("ann").exceptions == ()


def test_a_workspace_that_waits_for_budget_is_told_when_there_is_some_again(make_lab):
    lab = make_lab(max_gpu_hours=1, queue_timeout=2 * WEEK)
    began = lab.clock.now
    has(lab, "ann", whole(), 2)
    lab.join_queue("ann", whole())
    lab.tick()
    assert lab.status("ann").place.starts_by == pytest.approx(began + WEEK + HOUR, abs=300)
