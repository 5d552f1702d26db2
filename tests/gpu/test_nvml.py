"""Our NVML reader and real pynvml, over the simulated driver."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

from labpod_spawner.gpu.contexts import ContextSizes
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


def test_a_card_that_was_lost_at_first_has_its_xids_collected_once_it_is_back(simulate):
    machine = simulate()
    sound, lost = (device.uuid for device in machine.devices[:2])
    machine.lose(lost)
    collector = machine.popen(PROGRAMS / "xids.py")

    def collect():
        print(file=collector.stdin, flush=True)
        return json.loads(collector.stdout.readline())

    assert collect() == {}
    machine.raise_xid(sound, 13)
    machine.set_devices(machine.devices)
    assert collect() == {sound: 13}
    machine.raise_xid(lost, 79)
    assert collect() == {lost: 79}


@pytest.mark.parametrize(("fault", "told"), [("fails", "NVML failed"), ("hangs", "NVML gave no answer")])
def test_a_broken_driver_is_reported_and_recovers(machine, fault, told):
    healthy = machine.read()
    machine.set_fault(fault)
    broken = machine.read()
    assert told in broken.fault
    assert [card.healthy for card in broken.cards] == [False] * 4
    machine.set_fault("none")
    wait_for(lambda: machine.read() == healthy)


def test_only_opening_nvml_may_be_slow_and_it_stays_open(simulate):
    machine = simulate("workstation")
    machine.set_devices([replace(each, wake_s=1) for each in machine.devices])
    code = """
import pynvml
from labpod_spawner.gpu.reader import GpuReader
opened, init = [], pynvml.nvmlInit
pynvml.nvmlInit = lambda: opened.append(init())
gpus = GpuReader(timeout_s=0.5)
print([gpus.inventory(0).fault for _ in range(3)], len(opened))
"""
    assert machine.python(code) == "[None, None, None] 1"
    assert "no answer in 0.5 s" in machine.python(code.replace("timeout_s", "open_timeout_s"))


def test_a_context_is_measured_for_each_model_and_a_card_that_takes_none_says_why(simulate):
    machine = simulate()
    first, second, third, *rest = machine.devices
    changed = (
        replace(first, context_mb=120),
        replace(second, context_mb=560),
        replace(third, compute_mode="prohibited"),
    )
    machine.set_devices([*changed, *rest])
    code = """
from labpod_spawner.gpu.contexts import NotMeasured, measure_context_mb
from labpod_spawner.gpu.reader import GpuReader
gpus = GpuReader()
for card in gpus.inventory(0).cards[:3]:
    try:
        print(measure_context_mb(card, gpus))
    except NotMeasured as error:
        print(card.compute_mode, error)
"""
    assert machine.python(code).splitlines() == ["120", "560", "prohibited CUDA error 46"]


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"A100": 5}', b"\xff"])
def test_damaged_context_sizes_are_measured_again(tmp_path, damage):
    (tmp_path / "contexts.json").write_bytes(damage)
    sizes = ContextSizes(tmp_path / "contexts.json")
    assert sizes.by_model() == {}
    sizes.record("A100", 420, "570")
    assert (sizes.by_model(), sizes.measured_with("570"), sizes.measured_with("580")) == (
        {"A100": 420},
        {"A100"},
        set(),
    )
