import threading
from concurrent.futures import Future

import pytest

from labpod_spawner.core.errors import Cancelled
from labpod_spawner.engines.podman import boot_slots

from ...stack.harness import wait_for

GIVEN_UP = threading.Event()
GIVEN_UP.set()


def test_a_boot_waits_for_a_slot_unless_the_one_before_takes_too_long(monkeypatch):
    slots = boot_slots.BootSlots(1)
    slots.take("first", GIVEN_UP)
    with pytest.raises(Cancelled):
        slots.take("second", GIVEN_UP)
    slots.give_back("first")
    slots.take("second", GIVEN_UP)
    monkeypatch.setattr(boot_slots, "HOLD_AT_MOST_S", 0)
    slots.take("third", GIVEN_UP)
    assert len(slots) == 2


def join_line(slots, name):
    """What gives up the wait, and its outcome."""
    abort, outcome, before = threading.Event(), Future(), len(slots._waiting)

    def take():
        try:
            outcome.set_result(slots.take(name, abort))
        except Cancelled as error:
            outcome.set_exception(error)

    threading.Thread(target=take, daemon=True).start()
    wait_for(lambda: len(slots._waiting) > before)
    return abort, outcome


@pytest.mark.parametrize("leaver", ["a", "b", "c"])
def test_whoever_gives_up_leaves_at_once_and_the_others_boot_in_order(monkeypatch, leaver):
    monkeypatch.setattr(boot_slots, "HOLD_AT_MOST_S", 3600)
    slots = boot_slots.BootSlots(1)
    slots.take(booting := "first", GIVEN_UP)
    line = {name: join_line(slots, name) for name in "abc"}
    abort, outcome = line.pop(leaver)
    abort.set()
    assert isinstance(outcome.exception(60), Cancelled)
    for name, (_, outcome) in line.items():
        assert not outcome.done()
        slots.give_back(booting)
        outcome.result(60)
        booting = name
    assert len(slots) == 1


def test_the_whole_line_moves_on_when_boots_take_too_long(monkeypatch):
    monkeypatch.setattr(boot_slots, "HOLD_AT_MOST_S", 3600)
    slots = boot_slots.BootSlots(1)
    slots.take("first", GIVEN_UP)
    line = [join_line(slots, name) for name in "abc"]
    monkeypatch.setattr(boot_slots, "HOLD_AT_MOST_S", 0)
    for _, outcome in line:
        outcome.result(60)
    assert len(slots) == 4


def test_only_starts_in_a_crowd_pause_for_the_hub(monkeypatch):
    monkeypatch.setattr(boot_slots, "HOLD_AT_MOST_S", 3600)
    pauses = []
    monkeypatch.setattr(GIVEN_UP, "wait", pauses.append)
    slots = boot_slots.BootSlots(1)
    slots.take("alone", GIVEN_UP)
    slots.breathe(GIVEN_UP)
    assert pauses == []
    abort, outcome = join_line(slots, "behind")
    monkeypatch.setattr(abort, "wait", pauses.append)
    slots.breathe(GIVEN_UP)
    slots.give_back("alone")
    outcome.result(60)
    assert pauses == [boot_slots.BREATH_S] * 2
