"""The simulated driver finds cards by the nodes that it can open, and keeps those open."""

import json
import os
import sys
from pathlib import Path

import pytest

from ..stack.harness import PROGRAMS

START = """
import os, subprocess, sys
from pathlib import Path
from gpu import *
from pynvml import *
dev = Path(os.environ["LD_LIBRARY_PATH"].split(":")[0], "dev")
def held(pid="self"):
    files = (Path(os.path.realpath(each)) for each in Path(f"/proc/{pid}/fd").iterdir())
    return " ".join(sorted(each.name for each in files if dev in each.parents)) or "nothing"
def hide(name): (dev / name).rename(dev / f"{name}.hidden")
def show(name): (dev / f"{name}.hidden").rename(dev / name)
"""


@pytest.fixture
def run(simulate, tmp_path):
    (tmp_path / "host.json").write_text('{"gpus": [{"name": "A100", "memory_mb": 40960, "count": 2}]}')
    return lambda code: simulate(tmp_path / "host.json").python(START + code).splitlines()


def test_cuda_has_the_cards_of_its_first_good_init_and_keeps_their_nodes_until_exec(run):
    code = """
hide("nvidia0"), hide("nvidia1")
print(outcome(driver.cuInit, 0), held())
show("nvidia1")
print(len(uuids()), held())
show("nvidia0"), hide("nvidia1")
use(), allocate(10)
print(len(uuids()), held(), flush=True)
if os.fork() == 0:
    print(held(), flush=True)
    os.execvp("sh", ["sh", "-c", "ls -l /proc/self/fd | grep -c nvidia"])
os.wait()
"""
    kept = "nvidia-uvm nvidia1.hidden nvidiactl"
    assert run(code) == ["NO_DEVICE nothing", "1 nvidia-uvm nvidia1 nvidiactl", f"1 {kept}", kept, "0"]


def test_nvml_has_the_cards_of_its_first_init_until_its_last_shutdown(run):
    code = """
hide("nvidia0"), hide("nvidia1")
nvmlInit(), show("nvidia1"), nvmlInit()
print(nvmlDeviceGetCount(), held())
nvmlShutdown(), nvmlShutdown(), nvmlInit(), nvmlInit(), nvmlShutdown()
print(nvmlDeviceGetCount(), nvmlDeviceGetMinorNumber(nvmlDeviceGetHandleByIndex(0)), held())
nvmlShutdown()
print(held())
"""
    assert run(code) == ["0 nvidiactl", "1 1 nvidia1 nvidiactl", "nothing"]


def test_what_each_says_without_a_control_node(run):
    code = """
hide("nvidia-uvm"), nvmlInit(), nvmlShutdown()
print(outcome(driver.cuInit, 0))
hide("nvidiactl")
print(outcome(driver.cuInit, 0))
try: nvmlInit()
except NVMLError_DriverNotLoaded: print(held())
"""
    assert run(code) == ["UNKNOWN", "NO_DEVICE", "nothing"]


@pytest.mark.parametrize("lacking", range(3))
def test_a_slice_needs_its_cards_node_and_those_of_both_its_instances(simulate, lacking):
    machine = simulate()
    piece = next(each for each in machine.devices if each.card)
    assert piece.uuid[4:] in machine.python("import gpu; print(*gpu.uuids())")
    (machine.folder / piece.nodes[lacking].lstrip("/")).unlink()
    assert piece.uuid[4:] not in machine.python("import gpu; print(*gpu.uuids())")


def test_the_cdi_spec_has_the_shape_of_the_toolkits(simulate, tmp_path):
    gpus = [{"name": "A100", "memory_mb": 40960} for _ in range(2)]
    gpus[1]["mig"] = [{"profile": "1g.5gb", "memory_mb": 4864}]
    (tmp_path / "host.json").write_text(json.dumps({"gpus": gpus}))
    machine = simulate(tmp_path / "host.json")
    spec = json.loads(machine.write_cdi_spec(machine.devices, tmp_path).read_text())

    def nodes(owner):
        return {
            each["path"]: os.stat(each["hostPath"]).st_rdev for each in owner["containerEdits"]["deviceNodes"]
        }

    named = {each["name"]: nodes(each) for each in spec["devices"]}
    assert list(named) == ["0", machine.devices[0].uuid, "1:0", machine.devices[2].uuid, "all"]
    assert [Path(each).name for each in named["1:0"]] == ["nvidia1", "nvidia-cap138", "nvidia-cap139"]
    assert named["all"] == named["0"] | named["1:0"]
    card, _, capability, _ = map(os.major, named["all"].values())
    assert os.major(nodes(spec)["/dev/nvidiactl"]) == card != capability
    assert "/dev/nvidia-uvm" in nodes(spec)


@pytest.mark.parametrize(
    "monitor", [["nvitop", "--once"], ["gpustat", "--show-pid"]], ids=lambda each: each[0]
)
def test_real_monitors_show_the_cards_and_who_uses_them(simulate, monitor):
    machine = simulate()
    holder = machine.popen(PROGRAMS / "gpu.py", "1000")
    assert holder.stdout.readline() == "holding\n"
    process = machine.popen(Path(sys.executable).with_name(monitor[0]), *monitor[1:], COLUMNS="120")
    shown = process.communicate(timeout=60)[0]
    assert process.returncode == 0, shown
    assert all(each in shown for each in ("A100", str(holder.pid), "1200")), shown
    assert "ERROR" not in shown.upper(), shown


def test_pytorch_can_count_the_cards_through_nvml(run):
    """Without a call that it needs, it would ask CUDA in silence."""
    assert run("import torch; hide('nvidia0'); print(torch.cuda._device_count_nvml())") == ["1"]
