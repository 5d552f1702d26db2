"""The simulated CUDA driver under NVIDIA's cuda-bindings, and the host files that it reads."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from labpod_spawner.simulator.hostfile import HostFileError, read_host

from ..stack.harness import PROGRAMS, wait_for


def test_memory_runs_out_across_processes_and_returns_when_one_dies(simulate):
    machine = simulate("workstation")
    holder = machine.popen(PROGRAMS / "gpu.py", "20000")
    assert holder.stdout.readline() == "holding\n"
    ask = "from gpu import *; use(); print(outcome(driver.cuMemAlloc, 5000 * MB), free_and_total_mb())"
    assert machine.python(ask) == "OUT_OF_MEMORY [3816, 24216]"
    holder.kill()
    holder.wait()
    assert machine.python(ask) == "SUCCESS [19016, 24216]"


def test_contexts_own_their_memory_and_a_fork_has_none(simulate):
    code = """
from gpu import *
import os
print(outcome(driver.cuMemAlloc, MB))
call(driver.cuInit, 0)
print(outcome(driver.cuMemAlloc, MB))
primary, before = use(), free_and_total_mb()
other = call(driver.cuCtxCreate, None, 0, 0)
block, copy = allocate(100), bytearray(5)
call(driver.cuMemcpyHtoD, int(block) + 7, b"hello", 5)
call(driver.cuMemcpyDtoH, copy, int(block) + 7, 5)
print(copy.decode(), before[0] - free_and_total_mb()[0])
call(driver.cuCtxDestroy, other)
print(free_and_total_mb() == before, outcome(driver.cuMemFree, block), flush=True)
if os.fork() == 0:
    print(outcome(driver.cuMemAlloc, MB))
"""
    said = ["NOT_INITIALIZED", "INVALID_CONTEXT", "hello 300", "True INVALID_VALUE", "NOT_INITIALIZED"]
    assert simulate().python(code).splitlines() == said


def test_a_forked_child_keeps_its_dead_parents_memory_until_it_ends(simulate):
    machine = simulate("workstation")
    parent = machine.popen("-c", "from gpu import *; use(); allocate(20000); fork_a_worker()")
    child = int(parent.stdout.readline())
    parent.wait()
    ask = "from gpu import *; use(); print(outcome(driver.cuMemAlloc, 5000 * MB))"
    assert machine.python(ask) == "OUT_OF_MEMORY"
    os.kill(child, signal.SIGKILL)
    wait_for(lambda: machine.python(ask) == "SUCCESS")


def test_an_exclusive_card_takes_one_process(simulate):
    machine = simulate("workstation")
    machine.set_devices([replace(each, compute_mode="exclusive") for each in machine.devices])
    assert machine.popen(PROGRAMS / "gpu.py", "1").stdout.readline() == "holding\n"
    assert "CUDA_ERROR_DEVICE_UNAVAILABLE" in machine.popen(PROGRAMS / "gpu.py", "1").stdout.read()


def test_cuda_visible_devices_takes_indices_and_uuids_up_to_the_first_wrong_one(simulate):
    machine = simulate()
    uuids = [device.uuid for device in machine.devices]
    seen = machine.python("import gpu; print(*gpu.uuids())", CUDA_VISIBLE_DEVICES=f"2,{uuids[0][:12]},99,1")
    assert seen.split() == [uuids[2][4:], uuids[0][4:]]


def test_uuids_are_the_same_on_every_run():
    assert read_host(Path("lab"))[0].uuid == "GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"


CARD = {"name": "A100", "memory_mb": 40960}


def test_cuda_and_nvml_give_a_cards_compute_capability(simulate, tmp_path):
    (tmp_path / "host.json").write_text(json.dumps({"gpus": [{**CARD, "compute_capability": "7.5"}, CARD]}))
    code = """
from gpu import *; from pynvml import *
use(); nvmlInit()
for card in (0, 1):
    print(*(call(driver.cuDeviceGetAttribute, driver.CUdevice_attribute(each), card) for each in (75, 76)))
    print(*nvmlDeviceGetCudaComputeCapability(nvmlDeviceGetHandleByIndex(card)))
"""
    assert simulate(tmp_path / "host.json").python(code).splitlines() == ["7 5", "7 5", "8 0", "8 0"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_host_file_may_come_from_any_editor(tmp_path, encoding):
    clean, typed = tmp_path / "clean.json", tmp_path / "typed.json"
    clean.write_text(json.dumps({"gpus": [CARD]}))
    typed.write_text('{"gpus":\r\n[{"name": " A100 ", "memory_mb": "40 GB", "count": "1"}]}', encoding)
    assert read_host(typed) == read_host(clean)


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("{", "is not valid JSON"),
        ("[" * 60000, "is not valid JSON"),
        (" " * 70000, "over 64 KB"),
        ([], "the file must be an object"),
        ({"gpus": [{"name": "A100"}]}, "gpus[0] needs the key memory_mb"),
        ({"gpus": [{**CARD, "cuont": 2}]}, "Did you mean count?"),
        ({"gpus": [{**CARD, "count": -1}]}, "count in gpus[0] cannot be -1"),
        ({"gpus": [{**CARD, "count": 9}] * 2}, "18 cards, and the most is 16"),
        ({"gpus": [{**CARD, "mig": [{"profile": "1g.5gb", "memory_mb": 4864, "count": 8}]}]}, "more than 7"),
        (
            {"gpus": [{**CARD, "mig": [{"profile": "7g.80gb", "memory_mb": 80000}]}]},
            "more than its memory_mb",
        ),
    ],
    ids=range(10),
)
def test_a_wrong_host_file_is_refused_with_its_cause(tmp_path, content, told):
    path = tmp_path / "host.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(HostFileError) as error:
        read_host(path)
    assert told in str(error.value)
    assert str(path) in str(error.value)
