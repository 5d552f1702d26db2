"""The queue, from a ticket to its start."""

from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Busy, Cancelled, NoRoom, Outage, Refused, StartFailed, Unavailable
from labpod_spawner.core.placement.inventory import Inventory
from labpod_spawner.core.requests.request import Request
from labpod_spawner.scheduling.estimator import for_the_form

from .lab import CPU, DEFAULTS, SHARE, SLICE, whole


def test_waiters_start_in_order_and_a_direct_start_does_not_pass_the_first(lab):
    lab.start("holder", whole())
    for user, options in (("ann", whole(3)), ("bob", SHARE), ("cy", SLICE)):
        lab.join_queue(user, options)
    with pytest.raises(Busy):
        lab.start("late", whole())
    lab.tick()
    assert (lab.running(), lab.waiting()) == (["cy", "holder"], ["ann", "bob"])
    lab.stop("holder")
    lab.tick()
    assert (lab.running(), lab.waiting()) == (["ann", "cy"], ["bob"])


def test_a_hold_that_is_not_taken_pauses_the_ticket_until_it_is_resumed(lab):
    on_cpu = lab.start("ann", CPU)
    lab.join_queue("ann", whole(3))
    lab.join_queue("bob", whole())
    lab.wait(lab.policy.queue_hold)
    assert (lab.notices, lab.waiting()) == ([("ann", "ready")], ["ann", "bob"])
    lab.wait(180)
    assert ("is paused" in lab.status("ann").message, lab.notices[-1]) == (True, ("ann", "paused"))
    assert (lab.running(), lab.machine.containers[on_cpu.id].is_alive) == (["ann", "bob"], True)
    lab.start("direct", whole())
    lab.join_queue("cy", whole(3))
    assert (lab.status("ann").place.position, lab.status("cy").place.position) == (None, 1)
    lab.join_queue("ann", whole(3))
    assert (lab.waiting(), lab.status("ann").message) == (["ann", "cy"], None)


def test_a_ticket_outlives_missing_cards_and_then_expires(lab):
    lab.machine.inventory = Inventory()
    lab.join_queue("ann", {"size": "heavy"})
    lab.tick(lab.policy.queue_timeout - 1)
    assert lab.waiting() == ["ann"]
    lab.tick()
    assert (lab.waiting(), lab.status("ann").message) == ([], "It left the queue after waiting 1 day.")


def test_a_ticket_waits_for_a_drained_card(lab):
    card = lab.machine.inventory.cards[0].uuid
    lab.service.routes.drain(card, True)
    lab.join_queue("ann", whole(3))
    lab.wait(600)
    assert lab.waiting() == ["ann"]
    lab.service.routes.drain(card, False)
    lab.tick()
    assert lab.running() == ["ann"]


def fail_at(step_name, failure):
    def fail(process, step):
        if step == step_name:
            raise failure

    return fail


@pytest.mark.parametrize(
    "failure", [NoRoom("No RAM."), Unavailable("Podman is down."), Outage("The disk is full."), Cancelled()]
)
def test_a_start_that_fails_through_no_fault_of_its_own_never_ends_a_ticket(lab, failure):
    for user in ("ann", "bob"):
        lab.join_queue(user, whole(3))
    with lab.at_each_step(fail_at("created", failure)):
        lab.wait(600)
    assert (lab.waiting(), lab.holds_nothing()) == (["ann", "bob"], True)
    assert f"will be tried again. {failure}" in lab.status("ann").message
    lab.tick()
    assert (lab.running(), lab.status("ann").message) == (["ann"], None)


def test_a_failure_while_the_engine_is_down_is_not_the_tickets(lab):
    lab.join_queue("ann", whole())
    lab.machine.is_down = True
    for _ in range(5):
        lab.service.dispatcher.start_failed(lab.table.tickets.all()[0], "It died.")
    assert lab.waiting() == ["ann"]


def test_a_start_that_fails_three_times_ends_its_ticket_and_says_why(lab):
    for user in ("ann", "bob"):
        lab.join_queue(user, whole(3))
    with lab.at_each_step(fail_at("created", StartFailed("Broken."))):
        lab.wait(120)
        assert lab.waiting() == ["ann", "bob"]
        lab.tick()
    assert (lab.waiting(), lab.notices, lab.holds_nothing()) == (["bob"], [("ann", "left")], True)
    assert lab.status("ann").message == "It left the queue, because its start failed 3 times. Broken."


@pytest.mark.parametrize("fault", ["crash", "lost table"])
def test_a_ticket_outlives_a_fault_at_any_step_of_its_start(make_lab, fault):
    def happen(process):
        if fault == "crash":
            process.is_dead = True
        else:
            process.table.database.path.unlink()

    whole_run = make_lab()
    whole_run.join_queue("ann", whole(3))
    whole_run.steps.clear()
    whole_run.tick()
    for number in range(len(whole_run.steps)):
        lab = make_lab()
        for user in ("ann", "bob"):
            lab.join_queue(user, whole(3))
        with lab.at(number, happen):
            lab.tick()
        lab.wait(180)
        assert (lab.running(), lab.waiting()) == (["ann"], ["bob"]), whole_run.steps[: number + 1]


def places(lab):
    found = [each for each in lab.service.routes.workspaces() if each.place]
    return [each.user + each.server for each in sorted(found, key=lambda each: each.place.position)]


def test_people_with_as_little_gpu_time_take_turns(lab):
    lab.join_queue("cy", whole(3))
    lab.tick()
    for server in "123":
        lab.join_queue("ann", whole(3), server)
    lab.join_queue("cy", whole(3), "1")
    for server in "12":
        lab.join_queue("bob", whole(3), server)
    assert places(lab) == ["ann1", "bob1", "cy1", "ann2", "bob2", "ann3"]
    lab.tick(), lab.stop("cy")
    lab.start("ann", whole(3), server="1")
    lab.tick(600)
    assert places(lab) == ["bob1", "cy1", "ann2", "bob2", "ann3"]


def test_max_queued_bounds_one_user_and_a_group_may_set_it(make_lab):
    lab = make_lab(max_queued=2, group_policies={"staff": {"max_queued": 3}})
    lab.account("bob", ("staff",))
    for user, servers in (("ann", "121"), ("bob", "123")):
        for server in servers:
            lab.join_queue(user, whole(), server)
    with pytest.raises(Refused, match="You may have 2 in the queue"):
        lab.join_queue("ann", whole(), "3")
    assert len(places(lab)) == 5


@pytest.mark.parametrize(
    ("first", "then", "keeps"),
    [
        (whole(3), whole(2), True),
        (whole(), {"size": "heavy"}, True),
        (whole(), SHARE, True),
        (whole(), SLICE, True),
        (whole(), whole(2), False),
        (SHARE, whole(), False),
        (SHARE, {**SHARE, "compute_percent": 90}, False),
        (whole(2), {**whole(), "memory_gb": 8}, False),
        (whole(), CPU, False),
    ],
)
def test_only_a_request_that_is_no_larger_keeps_its_place(make_lab, first, then, keeps):
    lab = make_lab(max_memory_gb=32)
    for user, options in (("ann", first), ("bob", whole()), ("ann", then)):
        lab.join_queue(user, options)
    assert lab.waiting() == (["ann", "bob"] if keeps else ["bob", "ann"])


def test_a_busy_start_changes_a_ticket_only_if_it_is_smaller(lab):
    lab.start("holder", whole(3))
    lab.join_queue("ann", whole(2))
    lab.join_queue("bob", whole(3))
    for asked, waits_for, is_asked in ((3, 2, True), (1, 1, False)):
        with pytest.raises(Busy):
            lab.start("ann", whole(asked))
        status = lab.status("ann")
        assert (status.place.position, status.place.request.gpu_count, status.waiting) == (
            1,
            waits_for,
            is_asked,
        )


def test_an_admin_moves_a_ticket_to_the_front_but_not_past_a_held_gpu(lab):
    lab.start("held", CPU)
    for user in ("held", "ann", "bob", "cy"):
        lab.join_queue(user, whole(3))
    lab.tick()
    for user in ("bob", "cy"):
        lab.clock.now += 1
        lab.service.routes.move_to_front(user, "")
    assert places(lab) == ["held", "cy", "bob", "ann"]


@pytest.mark.parametrize("options", [whole(), SHARE, {"size": "medium"}])
def test_the_reason_for_a_card_that_looks_free_is_the_real_one(lab, options):
    lab.start("holder", whole())
    lab.service.routes.drain(lab.machine.inventory.cards[2].uuid, True)
    lab.join_queue("ann", whole(2))
    lab.join_queue("bob", options)
    told = "1 GPU is kept for someone ahead in the queue, and 1 GPU is taken out of service by an admin."
    assert str(lab.status("bob").place.reason).endswith(told)
    with pytest.raises(Busy, match=told):
        lab.start("cy", options)


def test_the_estimates_are_worked_out_again_only_when_they_could_change(lab):
    run = lab.start("holder", whole(3))
    lab.join_queue("ann", whole())
    lab.tick()
    before = lab.service.routes.estimates()
    lab.machine.computing.add(run.id)
    lab.wait(120)
    assert lab.service.routes.estimates() is before
    lab.service.routes.drain(run.grant.cards[0], True)
    lab.tick()
    assert lab.service.routes.estimates() is not before


def test_a_request_works_out_no_estimate_and_the_form_reads_the_services(lab):
    lab.submit("ann", whole(3), time_limit="1h")
    lab.tick()
    job_id = lab.submit("bob", whole(3), time_limit="2h")
    assert lab.service.jobs.find("bob", job_id).held.place.starts_by is None
    lab.tick(1)
    newcomer = for_the_form(lab.hub.allocator)[Request(size="heavy")].start
    hours = [lab.service.jobs.find("bob", job_id).held.place.starts_by, newcomer]
    assert [round((at - lab.clock.now) / 3600, 1) for at in hours] == [1.0, 3.1]


def test_the_queue_counts_a_waiters_own_lower_limit(make_lab):
    """The machine offers 1.5 GB, and the hub's own limit is 1 GB."""
    lab = make_lab(memory_overcommit=1.5 / 64)
    lab.start("holder", CPU)
    lab.own_defaults["student"] = replace(DEFAULTS, memory_mb=512)
    for user in ("student", "ann"):
        lab.join_queue(user, whole())
    lab.tick()
    assert (lab.status("student").limits.memory_mb, lab.waiting()) == (512, ["ann"])


def test_a_start_that_needs_more_than_the_queue_knew_corrects_its_ticket(make_lab):
    lab = make_lab(memory_overcommit=2.5 / 64)
    lab.start("holder", CPU)
    lab.join_queue("ann", whole())
    lab.own_defaults["ann"] = replace(DEFAULTS, memory_mb=2048)
    lab.tick()
    assert (lab.waiting(), lab.service.dispatcher.look()) == (["ann"], [])
    lab.stop("holder")
    lab.tick()
    assert lab.status("ann").limits.memory_mb == 2048
