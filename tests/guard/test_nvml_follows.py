"""A process with only NVML open takes no GPU, lets go of one when the host asks, and sees the next."""

import os
import pty
import select
import signal
import subprocess

from labpod_spawner.simulator.build import NVML

from ..conftest import lacks
from ..native import compile_program
from ..stack.harness import BIN, wait_for
from .conftest import CARD_MB, PROMISE

LOOK = "print(nvmlDeviceGetCount(), nvmlDeviceGetName(card), nvmlDeviceGetMemoryInfo(card).total // MB)"
WATCH = f"nvmlInit(); card = nvmlDeviceGetHandleByIndex(0); {LOOK}"
CAPABILITY = "print(len(nvmlDeviceGetCudaComputeCapability(card)))"


def test_a_loop_of_ones_own_sees_the_promise_and_then_each_card_by_one_handle(on_demand):
    process = on_demand.process()
    promised = f"1 GPU on demand {PROMISE.vram_mb}"
    assert process.run(WATCH) == promised
    assert process.run("print(nvmlDeviceGetUtilizationRates(card).gpu)") == "0"
    why, error = process.run(CAPABILITY).splitlines()
    assert "`labpod gpu take`" in why
    assert "NotSupported" in error
    for card in 1, 0:
        on_demand.give(card)
        assert process.run(LOOK) == f"1 Model {card} {CARD_MB[card]}"
        assert on_demand.nodes_of(process.pid) == [f"nvidia{card}", "nvidiactl"]
        assert on_demand.gate.monitoring_pids() == {process.pid}
        on_demand.take_away()
        assert on_demand.nodes_of(process.pid) == []
        on_demand.gate.clear()
        assert process.run(LOOK) == promised
    assert not on_demand.gate.is_wanted()
    assert process.run("nvmlShutdown(); nvmlDeviceGetCount()").startswith("NVMLError_Uninitialized")
    assert on_demand.nodes_of(process.pid) == []


def test_a_real_handle_outlasts_its_card_and_a_release_that_is_undone(cpu_only):
    process = cpu_only.process()
    assert process.run("nvmlInit(); print(nvmlDeviceGetCount())") == "0"
    cpu_only.give(0)
    assert process.run(WATCH) == f"1 Model 0 {CARD_MB[0]}"
    cpu_only.take_away()
    assert process.run(LOOK) == f"0 No GPU {CARD_MB[0]}"
    assert cpu_only.nodes_of(process.pid) == []
    cpu_only.give(1)
    assert process.run(LOOK) == f"1 Model 1 {CARD_MB[1]}"


def test_a_child_that_a_monitor_forked_holds_nothing_and_can_look_by_itself(on_demand):
    if not (on_demand.machine.folder / "dev/nvidiactl").is_char_device():
        lacks("root, to make device nodes")
    on_demand.give()
    process = on_demand.process()
    process.run(WATCH)
    child = int(process.run("fork_a_worker()"))
    wait_for(lambda: on_demand.nodes_of(child) == [])
    os.kill(child, signal.SIGKILL)
    forked = f"if not (child := os.fork()): {LOOK}; os._exit(0)\nos.waitpid(child, 0)\n{LOOK}"
    assert process.run(forked).splitlines() == [f"1 Model 0 {CARD_MB[0]}"] * 2


def test_threads_may_go_on_asking_through_many_releases(on_demand):
    process = on_demand.process()
    process.run(WATCH)
    process.run("""
def ask():
    while not stop: names.add(nvmlDeviceGetName(nvmlDeviceGetHandleByIndex(0)))
stop, names, threads = False, set(), [threading.Thread(target=ask) for _ in range(3)]
for each in threads: each.start()
""")
    for card in (0, 1) * 3:
        on_demand.give(card)
        wait_for(lambda: f"nvidia{card}" in on_demand.nodes_of(process.pid), every_s=0.002)  # noqa: B023
        on_demand.take_away()
        assert on_demand.nodes_of(process.pid) == []
        on_demand.gate.clear()
    assert process.run("stop = True; [each.join() for each in threads]; print(len(names) <= 3)") == "True"


def test_a_framework_that_asks_for_the_capability_first_gets_the_gpu_once(on_demand, tmp_path):
    runtime = compile_program("no_netlink.c", tmp_path / "libcudart.so.13", "-shared", "-fPIC", driver=None)
    process = on_demand.process()
    process.run(f"ctypes.CDLL({str(runtime)!r}); {WATCH}")
    assert not on_demand.gate.is_wanted()
    on_demand.waiting(CAPABILITY, process)
    on_demand.give()
    assert process.finish() == "2"
    assert [on_demand.gate.is_wanted(), on_demand.gate.is_wanted()] == [True, False]
    on_demand.release()
    assert "NotSupported" in process.run(CAPABILITY)


def test_a_script_that_runs_nvidia_smi_is_told_why_it_lists_nothing(on_demand):
    why, count = on_demand.process("nvidia-smi").run("nvmlInit(); print(nvmlDeviceGetCount())").splitlines()
    assert "when a program uses CUDA" in why
    assert count == "0"


def test_nvitop_takes_no_gpu_to_learn_which_devices_cuda_sees(on_demand):
    nvitop = on_demand.machine.popen(BIN / "nvitop", "--once", "--only-visible", **on_demand.environment)
    wait_for(lambda: nvitop.poll() is not None or on_demand.gate.is_wanted())
    assert nvitop.poll() == 0


def test_nvitop_that_is_left_open_takes_no_gpu_keeps_none_and_shows_the_next(on_demand):
    screen, terminal = pty.openpty()
    environment = {**os.environ, **on_demand.machine.environment, **on_demand.environment}
    nvitop = subprocess.Popen(
        [BIN / "nvitop", "--monitor=full", "--interval=0.25", "--no-unicode"],
        env={**environment, "TERM": "xterm", "LINES": "50", "COLUMNS": "250"},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    on_demand.machine.processes.append(nvitop)

    def shows(text):
        shown = b""
        while text.encode() not in shown:
            assert nvitop.poll() is None, shown.decode()
            if select.select([screen], [], [], 1)[0]:
                shown += os.read(screen, 65536)

    shows("GPU on demand")
    on_demand.give(1)
    shows("02:00.0")
    assert "nvidia1" in on_demand.nodes_of(nvitop.pid)
    on_demand.take_away()
    assert on_demand.nodes_of(nvitop.pid) == []
    on_demand.gate.clear()
    on_demand.give(0)
    assert not on_demand.gate.is_wanted()
    on_demand.process("train.py").run("use(); allocate(100)")
    shows("train.py")


def test_a_program_that_links_to_nvml_is_told_why_it_counts_no_card(on_demand, tmp_path):
    program = compile_program("counts_cards.c", tmp_path / "counts", driver=on_demand.machine.folder / NVML)
    environment = {**on_demand.machine.environment, **on_demand.environment}

    def run():
        ended = subprocess.run([program], env=environment, capture_output=True, text=True, check=True)
        return ended.stdout, "`labpod gpu take`" in ended.stderr

    assert run() == ("0\n", True)
    on_demand.give()
    assert run() == ("1\n", False)
