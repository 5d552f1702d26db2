"""A program starts CUDA only while its workspace has a GPU, follows that grant, and on demand asks for one."""

import os
import signal
import time
from types import SimpleNamespace

import pytest

from labpod_spawner.engines.podman.gpu_monitor import GpuMonitor
from labpod_spawner.guard.bell import Bell

from ..stack.harness import wait_for
from .conftest import CARD_MB

NO_DEVICE = "CudaError CUDA_ERROR_NO_DEVICE"
FORK = "fork_a_worker()"


def test_running_processes_follow_whichever_grant_has_come(cpu_only):
    first, second, third = (cpu_only.process() for _ in range(3))
    for process in first, second, third:
        assert process.run("print(outcome(driver.cuMemAlloc, 1))") == "NOT_INITIALIZED"
    for process, card, cap_mb in (first, 0, 2048), (second, 1, None), (third, 1, 1024):
        cpu_only.give(card, cap_mb)
        said = process.run("use(); print(free_and_total_mb()[1], outcome(driver.cuMemAlloc, 3000 * MB))")
        total_mb, outcome = said.split()
        if cap_mb:
            assert (int(total_mb), outcome) == (cap_mb, "OUT_OF_MEMORY")
        else:
            assert int(total_mb) > 0.9 * CARD_MB[card]
            assert outcome == "SUCCESS"
        assert cpu_only.gate.computing_pids() == {process.pid}
        process.popen.kill(), process.popen.wait()
        cpu_only.release()


LAUNCH = """
kernel = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, b"any"), b"spin")
call(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, 0, ((1000,), (ctypes.c_uint64,)), 0)
"""


def pace(workspace, *, held):
    until_ns = time.monotonic_ns() + 600 * 10**9
    workspace.files.write_rank(until_ns, 0)
    workspace.files.write_deadlines(until_ns, until_ns if held else 0)


def test_a_share_that_comes_later_is_paced_on_its_own_card(cpu_only):
    process = cpu_only.process()
    process.run("pass")
    cpu_only.give(1, 2048)
    pace(cpu_only, held=True)
    process.start(f"use()\n{LAUNCH}")
    wait_for(lambda: any(slot.waited_ns for slot in cpu_only.files.read().slots))
    pace(cpu_only, held=False)
    assert process.finish() == ""
    assert [bool((cpu_only.cards_dir / card).read_bytes()) for card in ("first", "second")] == [False, True]


def test_a_whole_card_is_neither_paced_nor_counted_whatever_a_share_left_behind(cpu_only):
    pace(cpu_only, held=True)
    (cpu_only.folder / "ledger").write_bytes(b"")
    cpu_only.give(0)
    assert cpu_only.process().run(f"use(); allocate(30000)\n{LAUNCH}") == ""
    assert (cpu_only.cards_dir / "first").read_bytes() == b""


def test_with_no_gpu_a_process_is_noted_and_is_told_only_if_there_has_been_one(cpu_only):
    early, late, on_purpose = (
        cpu_only.process(),
        cpu_only.process(),
        cpu_only.process(CUDA_VISIBLE_DEVICES=""),
    )
    assert early.run("use()") == NO_DEVICE
    cpu_only.give()
    cpu_only.release()
    assert "`labpod gpu take`" in late.run("use()")
    assert on_purpose.run("use()") == NO_DEVICE
    assert cpu_only.gate.gave_up_pids() == {early.pid, late.pid}
    cpu_only.give()
    assert early.run("use()") == ""
    assert cpu_only.gate.gave_up_pids() == {late.pid}


def test_a_gpu_that_comes_at_once_makes_no_noise_and_is_wanted_until_the_last_child_ends(on_demand):
    gate, bell = on_demand.gate, Bell(on_demand.cards_dir)
    gate.tell("Left over from an earlier wait.")
    process = on_demand.process()
    process.run("pass")
    assert not gate.is_wanted()
    process.start("use(); allocate(10)")
    bell.wait(3600)
    assert gate.is_waited_for()
    assert gate.is_wanted()
    assert (gate.computing_pids(), on_demand.nodes_of(process.pid)) == (set(), [])
    on_demand.give()
    assert process.finish() == ""
    child = int(process.run(FORK))
    process.popen.kill(), process.popen.wait()
    wait_for(lambda: gate.computing_pids() == {child})
    assert [gate.is_wanted(), gate.is_wanted(), gate.is_waited_for()] == [True, True, False]
    os.kill(child, signal.SIGKILL)
    wait_for(lambda: not gate.is_wanted())


def test_a_program_that_is_over_between_two_looks_is_seen_once(on_demand):
    on_demand.give()
    on_demand.machine.python("import gpu; gpu.use()", **on_demand.environment)
    assert [on_demand.gate.is_wanted(), on_demand.gate.is_wanted()] == [True, False]


def test_a_waiting_program_prints_each_new_text_once_and_outlasts_other_signals(on_demand):
    process = on_demand.process()
    process.run(
        "for each in signal.SIGCHLD, signal.SIGWINCH, signal.SIGALRM: signal.signal(each, lambda *_: 0)"
    )
    on_demand.waiting("signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001); use()", process)
    on_demand.gate.tell("You are 2nd.")
    assert process.line() == "labpod: You are 2nd."
    for number in (signal.SIGCHLD, signal.SIGWINCH) * 10:
        on_demand.gate.tell("You are 2nd.")
        process.popen.send_signal(number)
        time.sleep(0.003)
    on_demand.gate.tell("You are next, 100% sure.")
    assert process.line() == "labpod: You are next, 100% sure."
    on_demand.give()
    assert process.finish() == "labpod: The GPU is here."


def test_a_program_says_that_the_service_is_silent(on_demand):
    assert "has not answered" in on_demand.waiting().line()


def test_a_refusal_ends_only_the_waits_of_that_moment(on_demand):
    refused = on_demand.waiting()
    refused.popen.send_signal(signal.SIGSTOP)
    on_demand.gate.refuse("Your week's hours are used up.")
    assert not on_demand.gate.is_waited_for()
    later = on_demand.waiting()
    refused.popen.send_signal(signal.SIGCONT)
    reason, way_out, error = refused.finish().splitlines()
    assert (reason, error) == ("labpod: Your week's hours are used up.", NO_DEVICE)
    assert "has no GPU" in way_out
    assert "Run it anew" in way_out
    assert refused.run("use()") == NO_DEVICE
    assert on_demand.gate.gave_up_pids() == {refused.pid}
    on_demand.give()
    assert later.finish() == ""


TRAINS = "def train(): ctypes.CDLL('libcuda.so.1').cuInit(0); print('on the CPU')\n"
IN_A_THREAD = """
threading.excepthook = lambda failure: (print(failure.exc_type.__name__), ended.set())
ended = threading.Event()
try:
    threading.Thread(target=lambda: (train(), ended.set())).start()
    time.sleep(600)
except KeyboardInterrupt:
    ended.wait()
"""


@pytest.mark.parametrize("code", ["train()", IN_A_THREAD], ids=["main", "thread"])
def test_ctrl_c_ends_the_wait_and_the_work(on_demand, code):
    process = on_demand.waiting(TRAINS + code)
    process.popen.send_signal(signal.SIGINT)
    interrupted, way_out, error = process.finish().splitlines()
    assert ("interrupted" in interrupted, "has no GPU" in way_out, error) == (True, True, "KeyboardInterrupt")
    assert not on_demand.gate.is_wanted()
    process.start("print('asleep'); time.sleep(600)")
    assert process.line() == "asleep"
    process.popen.send_signal(signal.SIGINT)
    assert process.finish() == "KeyboardInterrupt"


def test_sigterm_ends_a_waiting_program_or_reaches_its_handler(on_demand):
    plain = on_demand.waiting()
    plain.popen.terminate()
    assert plain.popen.wait() == -signal.SIGTERM
    assert not on_demand.gate.is_wanted()
    handles = on_demand.waiting("signal.signal(signal.SIGTERM, lambda *_: sys.exit('saved')); use()")
    handles.popen.terminate()
    assert handles.finish().endswith("SystemExit saved")


def test_once_the_gate_is_closed_a_new_program_waits_and_an_old_one_goes_on(on_demand):
    on_demand.give()
    old = on_demand.process()
    old.run("use()")
    on_demand.gate.close()
    new = on_demand.waiting()
    assert old.run("use(); allocate(1)") == ""
    assert (on_demand.gate.computing_pids(), on_demand.nodes_of(new.pid)) == ({old.pid}, [])
    on_demand.gate.open()
    assert new.finish() == ""


@pytest.mark.parametrize(
    ("name", "environment"),
    [("jupyterhub-singleuser", {}), ("nvitop", {}), (None, {"CUDA_VISIBLE_DEVICES": "-1"})],
)
def test_the_server_a_monitor_and_a_program_for_the_cpu_never_ask(on_demand, name, environment):
    assert on_demand.process(name, **environment).run("use()").endswith(NO_DEVICE)
    assert not on_demand.gate.is_wanted()


def test_whatever_a_workspace_locks_the_host_reads_few_pids(on_demand):
    code = f"import fcntl; turn = open({str(on_demand.folder / 'turn')!r}); fcntl.lockf(turn, fcntl.LOCK_SH)"
    process = on_demand.process()
    assert process.run(code) == ""
    assert len(on_demand.gate.computing_pids()) == 1024


def test_the_pacer_follows_a_run_to_the_card_of_its_next_share(cpu_only):
    paced = []
    engine = SimpleNamespace(host=SimpleNamespace(guard_dir=cpu_only.folder.parent))
    allocator = SimpleNamespace(table=None, policy=SimpleNamespace(exclude_gpus=()))
    monitor = GpuMonitor(engine, allocator, None, SimpleNamespace(set_shares=paced.extend))
    for card, percent in ("first", 25), ("second", 50):
        grant = SimpleNamespace(cards=(card,), compute_percent=percent)
        monitor._follow_shares({cpu_only.folder.name: SimpleNamespace(grant=grant, location=True)})
        assert (paced[-1].card, paced[-1].percent) == (card, percent)
