"""Preemptible jobs borrow what nobody wants, and give it back."""

import pytest

from labpod_spawner.core.errors import Busy, Cancelled, Clash, Refused
from labpod_spawner.core.requests.request import parse_request
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.scheduling.engine import Abort, Start

from .lab import CPU, DEFAULTS, SHARE, whole
from .test_fair_share import DAY, HOUR, hours_of, said

HALF = {**SHARE, "gpu_memory_mb": 40000, "compute_percent": 50}


@pytest.fixture
def lab(make_lab):
    return make_lab(gpus_move=True, max_gpu_count=1, group_policies={"staff": {"max_gpu_count": 3}})


def borrow(lab, options, user="ann", ticks=1, **body):
    job_id = lab.submit(user, options, preemptible=True, **body)
    lab.wait(ticks * 5, 5)
    return job_id


@pytest.fixture
def full(lab):
    """Ann's sweep has all three cards: 1_0 as her own, and then 1_1 and 1_2 on loan."""
    borrow(lab, whole(), array="0-4", ticks=4)
    assert (lab.running_jobs(), lab.borrowing()) == (["1_0", "1_1", "1_2"], ["1_1", "1_2"])
    lab.account("boss", ("staff",))
    return lab


def gave_way(lab):
    with_reasons = (it for it in lab.table.live_since(0) if it.reason and it.reason.code == "gave_way")
    return sorted(run.workload.job_id for run in with_reasons)


def test_only_a_preemptible_job_passes_its_owners_cap_and_another_is_told_that_it_could(lab):
    _, held_up = (lab.submit("ann", whole()) for _ in range(2))
    assert "your limit of 1. With `--preemptible`, it could borrow an idle GPU now." in said(lab, held_up)
    lent = borrow(lab, whole())
    assert (lab.borrowing(), said(lab, lent)) == (
        [lent],
        "It borrows its GPU, and gives way if anyone needs that.",
    )
    lab.start("bob", whole())
    assert "--preemptible" not in said(lab, held_up)


def test_a_start_waits_for_the_newest_borrower_which_waits_again_with_its_attempts_and_the_sweep_ends_whole(
    full,
):
    offers = full.hub.allocator.current().offers(full.account("bob"), None, DEFAULTS, None)
    assert (offers.sizes["heavy"].borrowed, offers.sizes["heavy"].free) == (True, 2)
    steps = []
    run = full.start("bob", whole(), report=lambda percent, text: steps.append(text))
    assert "The GPU is yours in about a minute: 1 job that borrowed it is giving way." in steps
    assert (gave_way(full), run.from_queue, full.waiting().count("bob")) == (["1_2"], False, 0)
    assert said(full, "1_2").startswith("It gave way, and waits again with its attempts intact.")
    full.stop("bob"), full.tick()
    assert full.running_jobs() == ["1_0", "1_1", "1_2"]
    while running := full.running_jobs():
        full.end_job(running[0])
        full.wait(15, 5)
    assert (full.job("1").state, full.machine.runs["1_2"], gave_way(full)) == ("succeeded", 2, ["1_2"])


def test_giving_way_uses_up_none_of_the_attempts_that_requeue_gives(lab):
    lab.start("ann", whole()), lab.start("cy", whole())
    job = borrow(lab, whole(), requeue=1, time_limit=600)
    for _ in range(3):
        lab.start("bob", whole()), lab.stop("bob"), lab.tick()
    lab.wait(1500)
    assert [run.reason.code for run in lab.job(job).attempts] == ["gave_way"] * 3 + ["time_limit"] * 2
    assert lab.job(job).state == "failed"


@pytest.mark.parametrize("how", ["job", "queue", "take", "on demand"])
def test_every_way_to_ask_gets_a_borrowed_card(full, how):
    if how == "job":
        full.submit("bob", whole())
    elif how == "queue":
        full.join_queue("bob", whole())
    elif how == "take":
        full.start("bob", CPU)
        assert not full.take("bob", whole())
        assert "yours in about a minute" in str(full.status("bob").place.reason)
    else:
        full.start("bob", whole() | {"on_demand": True})
        full.call_cuda("bob")
    full.wait(10, 5)
    holders = sorted(run.workload.account.name for run in full.table.live() if run.grant.devices)
    assert (holders, gave_way(full)) == (["ann", "ann", "bob"], ["1_2"])


def test_nobody_is_stopped_for_a_request_that_would_still_not_fit_until_it_would(full):
    with pytest.raises(Busy, match="3 whole GPUs and 2 are free"):
        full.start("boss", whole(3))
    large = full.submit("boss", whole(3))
    full.wait(600)
    assert (gave_way(full), full.borrowing()) == ([], ["1_1", "1_2"])
    full.end_job("1_1"), full.wait(10, 5)
    assert full.borrowing() == ["1_2", "1_3"], "What is kept for it is lent meanwhile."
    full.end_job("1_0"), full.wait(15, 5)
    assert (full.running_jobs(), gave_way(full)) == ([large], ["1_2", "1_3"])


def test_nobody_is_stopped_for_a_job_that_would_then_run_into_a_reservation(full):
    full.book(2 * HOUR, HOUR)
    allocations = full.service.allocator.current()
    room_s = allocations.calendar.occurrences[0].start - allocations.calendar.now
    full.submit("bob", whole(), time_limit=room_s - 170)
    full.service.dispatcher.look()
    assert gave_way(full) == []
    full.submit("cy", whole(), time_limit=room_s - 220)
    full.service.dispatcher.look()
    assert gave_way(full) == ["1_2"]


@pytest.mark.parametrize(
    ("asked", "stopped"), [(SHARE, ["3"]), (HALF, ["3"]), (whole(), ["4"]), (whole(2), ["2", "3", "4"])]
)
def test_as_little_is_stopped_as_will_do(make_lab, asked, stopped):
    lab = make_lab(group_policies={"no budget": {"max_gpu_hours": 0}})
    lab.account("ann", ("no budget",))
    lab.submit("cy", whole()), lab.tick()
    for options in (HALF, HALF, whole()):
        borrow(lab, options)
    lab.start("bob", asked)
    assert gave_way(lab) == stopped


def test_one_whole_job_is_stopped_in_place_of_two_newer_shares_and_a_free_card_in_place_of_either(make_lab):
    lab = make_lab(group_policies={"no budget": {"max_gpu_hours": 0}})
    lab.account("ann", ("no budget",))
    for options in (whole(), HALF, HALF):
        borrow(lab, options)
    lab.start("cy", whole())
    assert gave_way(lab) == []
    lab.start("bob", whole())
    assert gave_way(lab) == ["1"]


def test_a_job_that_lacks_only_a_borrowers_ram_gets_that(make_lab):
    lab = make_lab(max_gpu_count=1, max_memory_gb=64)
    lab.submit("ann", whole()), lab.tick()
    lent = borrow(lab, whole() | {"memory_gb": 40})
    needy = lab.submit("bob", whole() | {"memory_gb": 40})
    lab.wait(10, 5)
    assert (gave_way(lab), lab.job(needy).state) == ([lent], "running")


def test_a_share_grows_into_borrowed_room(make_lab):
    lab = make_lab(group_policies={"no budget": {"max_gpu_hours": 0}})
    lab.account("ann", ("no budget",))
    lab.start("bob", HALF)
    lent = borrow(lab, HALF)
    with pytest.raises(Refused):
        lab.resize("bob", gpu_memory_mb=90000)
    assert gave_way(lab) == []
    lab.stop_borrowers, stop = lambda: setattr(lab.clock, "now", lab.clock.now + 5), lab.stop_borrowers
    with pytest.raises(Clash, match="still saving"):
        lab.resize("bob", gpu_memory_mb=60000)
    lab.stop_borrowers = stop
    lab.resize("bob", gpu_memory_mb=60000)
    assert (lab.run_of("bob").grant.vram_limit_mb, gave_way(lab)) == (60000, [lent])


def test_it_borrows_a_reservations_cards_until_that_begins_and_goes_on_afterwards(lab):
    lab.book(HOUR, HOUR)
    plain, lent = lab.submit("bob", whole()), borrow(lab, whole())
    assert (lab.borrowing(), lab.job(plain).state) == ([lent], "queued")
    lab.wait(HOUR - 20, 20)
    assert (lab.table.live(), str(lab.job(lent).attempt.reason)) == (
        [],
        'It gave way to the maintenance "ML".',
    )
    lab.wait(HOUR + 120)
    assert (lab.running_jobs(), lab.borrowing(), len(lab.job(lent).attempts)) == ([plain, lent], [], 2)


def test_borrowed_time_leaves_the_standing_and_the_budget_alone(full):
    full.tick(10 * HOUR)
    full.cancel("1"), full.tick()
    use = full.standing("ann").use
    assert (round(hours_of(full, "ann")), round(use.recent_s / HOUR), round(use.borrowed_s / HOUR)) == (
        10,
        10,
        20,
    )


def test_the_borrower_who_has_borrowed_less_gets_the_next_idle_card(make_lab):
    lab = make_lab(max_gpu_hours=0)
    borrow(lab, whole(), array="0-9", ticks=3)
    lab.tick(HOUR)
    borrow(lab, whole(), "bob", array="0-9")
    assert gave_way(lab) == []
    for task in ("1_0", "1_1"):
        lab.end_job(task), lab.wait(60, 20)
    assert lab.borrowing() == ["1_2", "2_0", "2_1"]


def test_the_oldest_loan_becomes_its_owners_own_once_their_cap_has_room(full):
    full.end_job("1_0"), full.wait(15, 5)
    assert (full.running_jobs(), full.borrowing(), gave_way(full)) == (
        ["1_1", "1_2", "1_3"],
        ["1_2", "1_3"],
        [],
    )
    full.start("boss", whole(2))
    assert (full.running_jobs(), full.machine.runs["1_1"]) == (["1_1"], 1)


def test_a_job_larger_than_the_cap_only_borrows_and_a_cap_of_nothing_still_forbids(make_lab):
    lab = make_lab(max_gpu_count=1, max_mig_slices=0)
    for user in ("bob", "cy"):
        lab.start(user, whole())
    with pytest.raises(Refused, match="your limit is 1"):
        lab.submit("ann", whole(2))
    with pytest.raises(Refused, match="0 MIG slices"):
        borrow(lab, {"gpu_mode": "mig", "mig_profile": "1g.10gb"})
    large = borrow(lab, whole(2))
    lab.wait(2 * DAY, DAY)
    assert "waits until it can borrow that much. " in said(lab, large)
    lab.stop("bob"), lab.tick()
    assert lab.borrowing() == [large]


def test_a_start_that_is_cancelled_or_never_gets_its_room_leaves_no_ticket(full):
    abort = Abort()
    full.stop_borrowers = abort.set
    with pytest.raises(Cancelled):
        full.start("bob", whole(), abort=abort)
    full.stop_borrowers = lambda: setattr(full.clock, "now", full.clock.now + 5)
    with pytest.raises(Busy, match="saved"):
        full.start("bob", whole())
    assert ("bob" in full.waiting(), full.status("bob").waiting) == (False, True)


def test_a_borrower_that_only_its_labels_know_is_not_stopped_since_it_could_not_run_again(full):
    full.lose_table_and_journal()
    full.tick(), full.tick()
    with pytest.raises(Busy):
        full.start("bob", whole())
    assert len(full.machine.alive()) == 3


def test_a_preemptible_job_within_its_caps_waits_again_after_a_reservation_that_was_booked_later(lab):
    job = borrow(lab, whole())
    assert (lab.borrowing(), lab.book(600, 600)[1]) == ([], [])
    lab.wait(1500)
    assert (lab.job(job).state, len(lab.job(job).attempts)) == ("running", 2)


def test_a_borrower_that_must_give_way_again_and_again_before_it_has_begun_keeps_its_ticket(lab):
    lab.start("ann", whole())
    job = lab.job(lab.submit("ann", whole(), preemptible=True))
    for _ in range(4):
        abort, ticket = Abort(), lab.table.tickets.of(job.workload)

        def give_way(process, step, abort=abort):
            if step == "created":
                lab.table.runs.order_return(lab.table.run_of(job.workload), because("gave_way"))
                abort.set()

        start = Start(
            job.workload.account, "", parse_request(whole()), DEFAULTS, "works", job=job.workload, abort=abort
        )
        with lab.at_each_step(give_way), pytest.raises(Cancelled):
            lab.hub.lifecycle.start(start)
        lab.service.dispatcher.start_failed(ticket, "Its start was cancelled.")
    lab.tick()
    assert lab.borrowing() == [job.id]
