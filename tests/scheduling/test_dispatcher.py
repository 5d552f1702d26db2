"""The queue, from a ticket to its start."""

from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Busy, NoRoom, StartFailed
from labpod_spawner.core.inventory import Inventory

from .lab import CPU, DEFAULTS, SHARE, SLICE, whole


def test_waiters_start_in_order_and_a_direct_start_cannot_jump_the_queue(lab):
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


def test_a_hold_that_is_not_taken_passes_to_the_next(lab):
    on_cpu = lab.start("ann", CPU)
    lab.join_queue("ann", whole(3))
    lab.join_queue("bob", whole())
    lab.wait(lab.policy.queue_hold)
    assert (lab.notices, lab.waiting()) == ([("ann", "ready")], ["ann", "bob"])
    lab.wait(180)
    assert "went to the next in line" in lab.status("ann").message
    assert (lab.running(), lab.machine.containers[on_cpu.id].is_alive) == (["ann", "bob"], True)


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


@pytest.mark.parametrize(
    ("failure", "waiting"),
    [(NoRoom("The node has no RAM."), ["ann", "bob"]), (StartFailed("Broken."), ["bob"])],
)
def test_a_waiter_keeps_its_place_only_if_its_start_lacked_room(lab, failure, waiting):
    def fail(process, step):
        if step == "created":
            raise failure

    for user in ("ann", "bob"):
        lab.join_queue(user, whole(3))
    lab.at_step = fail
    lab.tick()
    assert (lab.waiting(), lab.holds_nothing()) == (waiting, True)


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
