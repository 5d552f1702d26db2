"""`selftest` on the simulator: on a bare machine, and with each thing that it checks broken."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pynvml
import pytest

from labpod_spawner.cli.selftest.memory_probe import STEP_MB
from labpod_spawner.guard.build import HERE as GUARD

from .. import checkout
from ..conftest import Simulated, real_packages
from ..native import compile_guard
from .as_nobody import NOBODY
from .harness import PROGRAMS, wait_for
from .test_cap import hold
from .test_install import run

NEED_A_CARD = ("PyTorch", "JAX", "TensorFlow", "driver: ")
# A guard with one fault each: the file, the right text, and the wrong one.
FAULTY_GUARDS = {
    "refuses nothing": ("ledger.c", "if (!bytes || try_take(bytes)) return true;", "if (own) return true;"),
    "keeps its first cap": (
        "ledger.c",
        "return used < turn->cap_bytes ? turn->cap_bytes - used : 0;",
        "static uint64_t cap; if (!cap) cap = turn->cap_bytes; return used < cap ? cap - used : 0;",
    ),
    "reports its first cap": (
        "hook_memory.c",
        "lower(total_bytes, turn->cap_bytes);",
        "static uint64_t cap; if (!cap) cap = turn->cap_bytes; lower(total_bytes, cap);",
    ),
    "refuses nothing after a resize": (
        "ledger.c",
        "if (!bytes || try_take(bytes)) return true;",
        "static uint64_t cap; if (!cap) cap = turn->cap_bytes; "
        "if (!bytes || try_take(bytes) || cap != turn->cap_bytes) return true;",
    ),
    "forgets no dead process": ("ledger.c", "slot->allocated_bytes = slot->managed_bytes = 0;", ""),
    "forgets a parent whose child lives": (
        "ledger.c",
        "slot != joined && lock_slot(descriptor, slot)",
        "slot != joined && getpgid(slot->pid) < 0",
    ),
    "takes the call to a stub": (
        "gate.c",
        "UNEXPORTED_HOOK(cuInit, unsigned flags) {",
        '__attribute__((visibility("default"))) int cuInit(void) { return CUDA_NOT_FOUND; }\n'
        "UNEXPORTED_HOOK(cuInit, unsigned flags) {",
    ),
    "queues only 10 ms": ("pace.c", "{{100 * MS, 500 * MS},", "{{10 * MS, 10 * MS},"),
    "is slow": ("pace.c", "    if (now >= turn->contended_until_ns && ", "    sleep_ns(MS / 100);\n    if ("),
}
# With each fault, the checks that have this text in their names must fail.
BROKEN = [
    ("everything_is_capped", "control"),
    *(("refuses nothing", f"cap: {family}") for family in ("linear", "pitched", "managed", "pooled")),
    *(("refuses nothing", f"cap: {family}") for family in ("virtual", "array", "graph", "a kernel's stacks")),
    ("the_cap_is_never_written", "cap: grow"),
    ("keeps its first cap", "cap: grow"),
    ("reports its first cap", "cap: grow"),
    ("refuses nothing", "cap: grow"),
    ("refuses nothing after a resize", "cap: grow"),
    ("nothing_is_measured", "a context's size"),
    ("the_watchdog_sleeps", "unannounced"),
    ("the_watchdog_sleeps", "watchdog"),
    ("forgets no dead process", "after SIGKILL"),
    ("forgets a parent whose child lives", "a forked child"),
    ("nobody_gives_way", "0/"),
    ("shares_are_held_on_a_quiet_card", "share: idle neighbour"),
    ("shares_are_held_on_a_quiet_card", "overlapped steps, alone"),
    ("queues only 10 ms", "overlapped steps, idle neighbour"),
    ("is slow", "a launch's cost"),
]
# These run where the driver finds its nodes in /dev.
BROKEN_TAKES = [
    ("no_node_is_removed", "only while its node is there"),
    ("a_take_sets_no_cap", "a cap that came later"),
    ("the_gate_is_always_open", "waits in cuInit"),
    ("no_monitor_lets_go", "a monitor lets go"),
    ("the_cap_is_never_written", "a second take works"),
    ("every_node_seems_gone", "a second take works"),
]
# As on a real machine, and as in a container, the simulated nodes are in /dev.
WITH_NODES = """
set -e; mount -t tmpfs run /run; mkdir /run/dev /run/nvidia-sim; ln -s "$0/state" /run/nvidia-sim
cp -a /dev/null /dev/zero /dev/full /dev/*random "$0"/dev/* /run/dev; mount --bind /run/dev /dev; exec "$@"
"""


def report_of(process):
    said = process.communicate()[0]
    assert said.startswith("{"), said
    # Otherwise a check that crashes would pass for one that has seen a fault.
    assert "the check itself broke" not in said, said
    report = json.loads(said)
    assert process.returncode == (not report["ok"])
    return report


def measured(machine, *command):
    """Its checks' statuses, from a run in which this machine was not too busy for any."""

    def attempt():
        statuses = [check["status"] for check in report_of(machine.popen(*command))["checks"]]
        return "skipped" not in statuses and set(statuses)

    return wait_for(attempt, 200)


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_it_passes_from_the_wheel_with_only_pynvml_and_no_root_or_other_program(open_folder, tmp_path):
    checkout.copy_to(tmp_path)
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", open_folder, tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", open_folder / "bare")
    shutil.copy(pynvml.__file__, next(open_folder.glob("bare/lib/*/site-packages")))
    machine = Simulated(open_folder / "machine", "workstation")
    subprocess.run(["chmod", "-R", "a+rwX", machine.folder], check=True)
    command = "-m", "labpod_spawner", "selftest", "--json"
    as_nobody = (
        "import os, sys; from tests.stack.as_nobody import *; open_the_way_to([Path(sys.executable).resolve()]); "
        f"os.chdir('/'); os.setuid({NOBODY}); os.execve(sys.argv[2], sys.argv[2:], eval(sys.argv[1]))"
    )
    environment = {**machine.environment, "PYTHONPATH": str(next(open_folder.glob("*.whl"))), "PATH": ""}
    bare = repr(environment), open_folder / "bare/bin/python", *command
    report = report_of(
        subprocess.Popen(
            ["unshare", "--mount", sys.executable, "-c", as_nobody, *bare],
            cwd=checkout.REPO,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    )

    checks = {check["name"]: check for check in report["checks"]}
    assert (report["ok"], report["driver"], report["gpu"]["memory_mb"]) == (True, "simulated", 24564), checks
    assert report["passed"] == sum(check["status"] == "passed" for check in checks.values())
    assert checks["cap: a context's size"]["figures"] == {"context_mb": 200, "charged_mb": 200}
    assert checks["cap: a forked child keeps memory until it ends"]["figures"]["kept_mb"] == 1736
    assert checks["cap: linear memory"]["figures"]["held_mb"] >= 3072 - 400 - STEP_MB
    grown = checks["cap: grow, then allocate"]
    assert grown["status"] == "passed"
    assert grown["figures"] == {"block_mb": 2048, "raised_mb": 4352, "told_mb": 4352}
    assert checks["driver: memory limits"]["figures"] == {"available": False}
    assert checks["driver: parking a process"]["detail"] == "this driver has no cuCheckpointProcessLock"
    for name, check in checks.items():
        if name in (
            "take: a card is in reach only while its node is there",
            "driver: a card that comes late",
        ):
            assert (check["status"], "needs root" in check["detail"]) == ("skipped", True)
            continue
        if name.startswith(("take: ", "release: ")):
            assert (check["status"], "only the guard's part" in check["detail"]) == ("passed", True)
        if name.startswith(NEED_A_CARD):
            assert check["status"] == ("reported" if name.startswith("driver") else "skipped")
            continue
        assert any(only in name for _, only in BROKEN + BROKEN_TAKES), f"Nothing shows that {name} can fail."
        if check["status"] != "passed":
            # Root can go ahead of the other tests.
            assert "waiting for a CPU" in check["detail"]
            assert measured(machine, *command, "--only", name) == {"passed"}


@pytest.fixture(scope="module")
def faulty_guard(tmp_path_factory):
    built = {}

    def build(fault):
        if fault not in built:
            name, right, wrong = FAULTY_GUARDS[fault]
            library = shutil.copytree(GUARD / "library", tmp_path_factory.mktemp("guard") / "library")
            source = (library / name).read_text()
            assert source.count(right) == 1
            (library / name).write_text(source.replace(right, wrong))
            built[fault] = compile_guard(library, library / "guard.so")
        return built[fault]

    return build


@pytest.mark.parametrize(("fault", "only"), BROKEN)
def test_a_check_fails_when_what_it_checks_is_broken(simulate, faulty_guard, fault, only):
    what = faulty_guard(fault) if fault in FAULTY_GUARDS else fault
    machine = simulate("workstation")
    assert measured(machine, PROGRAMS / "broken_selftest.py", what, "--only", only) == {"failed"}


def checks_with_nodes(machine, *arguments):
    command = "unshare", "--mount", "sh", "-c", WITH_NODES, machine.folder, sys.executable, *arguments
    launch = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    return report_of(machine.popen("-Sc", launch, *command))["checks"]


def test_as_root_it_takes_and_releases_a_cards_node_among_others(simulate):
    machine, command = simulate(), ("-m", "labpod_spawner", "selftest", "--json", "--gpu", "1", "--only")
    checks = [it for only in ("take: ", "release: ") for it in checks_with_nodes(machine, *command, only)]
    assert [(it["status"], "guard's part" in it["detail"]) for it in checks] == [("passed", False)] * 5, (
        checks
    )
    (late,) = checks_with_nodes(machine, *command, "comes late")
    assert late["detail"] == (
        "with no card, cuInit gives 100 and keeps no node, and NVML gives 0 and counts 0. With one, a second "
        "cuInit gives 0, and NVML reads 0 at once and 1 after a restart"
    )


@pytest.mark.parametrize(("fault", "only"), BROKEN_TAKES)
def test_a_check_of_takes_fails_when_what_it_checks_is_broken(simulate, fault, only):
    (check,) = checks_with_nodes(
        simulate("workstation"), PROGRAMS / "broken_selftest.py", fault, "--only", only
    )
    assert check["status"] == "failed"


def test_a_framework_that_falls_to_the_cpu_is_not_taken_for_right():
    code = "from labpod_spawner.cli.selftest.framework_probe import *; main('choose', 'torch')"
    said = subprocess.check_output([sys.executable, "-c", code], input="\n", text=True)
    assert json.loads(said.splitlines()[-1]) == {"count": 0, "right": False}


@pytest.mark.slow
def test_tensorflows_check_fails_if_the_guard_hides_the_driver(simulate, faulty_guard):
    """The simulator stops TensorFlow before it lists a GPU, so with a sound guard the check proves nothing."""
    machine, only = simulate("workstation"), ("--only", "TensorFlow: finds")
    path = f"{real_packages('tensorflow')}:{checkout.REPO}"

    def check(*command):
        (found,) = report_of(machine.popen(*command, *only, PYTHONPATH=path))["checks"]
        return found["status"], found["detail"]

    status, detail = check("-m", "labpod_spawner", "selftest", "--json")
    assert status == "skipped"
    assert "CUDA_ERROR_NOT_SUPPORTED" in detail
    status, detail = check(PROGRAMS / "broken_selftest.py", faulty_guard("takes the call to a stub"))
    assert status == "failed"
    assert detail.startswith("it finds no GPU in a share")


@pytest.mark.slow
def test_the_tensorflow_probe_fills_memory_and_outlives_a_refusal():
    """On the CPU, where the third block is one that no machine has room for."""
    code = f"""
import sys; sys.path.insert(0, {str(real_packages("tensorflow"))!r})
import tensorflow as tf
from labpod_spawner.cli.selftest import framework_probe
framework_probe.tensorflow_allocator.__defaults__ = ("CPU",)
sizes, fill, held = iter([1, 1, 2**30, 1]), tf.fill, []
tf.fill = lambda shape, value: fill([shape[0] * next(sizes)], value)
print(framework_probe.fill("tensorflow", held, 1024), held[-1].numpy().nbytes >> 20)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'held_mb': 128} 64\n"


def test_the_training_probe_learns_and_gives_the_same_loss_twice():
    """On the CPU, since the simulator cannot run PyTorch."""
    code = """
import json, torch
from labpod_spawner.cli.selftest import framework_probe
framework_probe.TRAINING_STEPS = 100
torch.set_num_threads(1)
print(json.dumps([framework_probe.train(torch, 1, "cpu") for _ in range(2)]))
"""
    first, second = json.loads(run(sys.executable, "-c", code))
    assert first["loss"] == second["loss"] < first["first_loss"]


def test_the_growing_pytorch_probe_outlives_a_refusal_and_notices_lost_data():
    """On the CPU, with a stand-in for the cap. The last allocation spoils the first tensor."""
    code = """
import torch
from labpod_spawner.cli.selftest import framework_probe
made = []
def ones(size, real=torch.ones, **options):
    if size > 2 * 2**20:
        raise torch.cuda.OutOfMemoryError
    made.append(real(size, **options))
    if len(made) == 3:
        made[0][-1] = 0
    return made[-1]
torch.ones = ones
torch.cuda.mem_get_info = lambda: (0, 8 * 2**20)
framework_probe.grow.__defaults__ = ("cpu",)
framework_probe.main("grow", "1")
"""
    said = subprocess.check_output([sys.executable, "-c", code], input="3\n2\n1\n", text=True)
    assert [json.loads(line) for line in said.splitlines()] == [
        {"refused": True, "intact": True, "total_mb": 8},
        {"refused": False, "intact": True, "total_mb": 8},
        {"refused": False, "intact": False, "total_mb": 8},
    ]


def test_it_refuses_a_card_in_use(hub):
    user = hub.add_tiny_user()
    hub.start(user, {"gpu_mode": "whole"})
    hold(hub, user, "pass")
    refused = hub.popen(user, "python3", "-m", "labpod_spawner", "selftest")
    assert "Card 0 is in use by process" in refused.communicate()[0]
    assert refused.returncode == 1
