"""Our NVML reader and real pynvml, over the simulated driver."""

import pickle
from pathlib import Path

import pytest

from labpod_spawner.simulator.hostfile import read_host

from .. import hosts
from ..stack.harness import PROGRAMS, wait_for


@pytest.fixture
def machine(simulate):
    machine = simulate()
    reader = machine.popen(PROGRAMS / "inventory.py")

    def read():
        print(file=reader.stdin, flush=True)
        return pickle.loads(bytes.fromhex(reader.stdout.readline()))

    machine.read = read
    return machine


def test_every_bundled_host_reads_as_its_file_says(machine):
    for name in hosts.NAMES:
        machine.set_devices(read_host(Path(name)))
        found, wanted = machine.read(), hosts.host(name)
        assert [(card.uuid, card.name, card.mig, card.slices, card.nvlink_peers) for card in found.cards] == [
            (card.uuid, card.name, card.mig, card.slices, card.nvlink_peers) for card in wanted.cards
        ]
        assert [card for card in found.cards if not card.mig] == [
            card for card in wanted.cards if not card.mig
        ]


def test_a_process_shows_on_its_device_until_it_is_killed(machine):
    holders = [machine.popen(PROGRAMS / "gpu.py", "1000", device) for device in ("1", "4")]
    assert [holder.stdout.readline() for holder in holders] == ["holding\n"] * 2
    cards = machine.read().cards
    for device, holder in zip((cards[1], cards[3].slices[1]), holders, strict=True):
        assert [(process.pid, process.used_mb) for process in device.processes] == [(holder.pid, 1200)]
    assert [card.used_mb for card in cards] == [0, 1200, 0, 1200]

    holders[0].kill()
    holders[0].wait()
    assert machine.read().cards[1] == hosts.host("lab").cards[1]


def test_a_lost_card_keeps_its_uuid_and_the_others_work(machine):
    before = machine.read().cards
    machine.lose(before[1].uuid)
    after = machine.read().cards
    assert [(card.uuid, card.healthy) for card in after] == [(card.uuid, card.index != 1) for card in before]
    assert after[1].used_mb is None


@pytest.mark.parametrize(("fault", "told"), [("fails", "NVML failed"), ("hangs", "NVML gave no answer")])
def test_a_broken_driver_is_reported_and_recovers(machine, fault, told):
    healthy = machine.read()
    machine.set_fault(fault)
    broken = machine.read()
    assert told in broken.fault
    assert [card.healthy for card in broken.cards] == [False] * 4
    machine.set_fault("none")
    wait_for(lambda: machine.read() == healthy)
