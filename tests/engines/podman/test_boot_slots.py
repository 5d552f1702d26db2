import threading

import pytest

from labpod_spawner.core.errors import Cancelled
from labpod_spawner.engines.podman import boot_slots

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
