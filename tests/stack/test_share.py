"""The compute share in real workspaces. The bounds are wide: benchmarks/sharing.py measures how exact it is."""

import json
import os
import signal
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from labpod_spawner.cli.selftest.loads import Load, idle, overlapped
from labpod_spawner.cli.selftest.priority import run_ahead_of_other_work
from labpod_spawner.cli.selftest.probe import LOAD_PROBE
from labpod_spawner.cli.selftest.rig import run_together, work_command

from .harness import wait_for

RUN_S = 3


class ProbeInside:
    def __init__(self, hub, user, load, *, guarded):
        # LD_PRELOAD comes before /etc/ld.so.preload, so this puts libc's own dlsym in front of the guard's.
        prefix = () if guarded else ("env", "LD_PRELOAD=libdl.so.2 libc.so.6")
        self._hub, self._user = hub, user
        self.process = hub.popen(user, *prefix, "python3", "-m", *work_command(load, 1e6))

    def hurry(self):
        self._hub.hurry(self._user, LOAD_PROBE)

    def say(self, value):
        print(json.dumps(value), file=self.process.stdin, flush=True)

    def hear(self):
        return json.loads(self.process.stdout.readline())


@pytest.fixture(scope="module")
def tenants(shared_demo):
    users = [shared_demo.add_tiny_user() for _ in range(2)]
    for user, percent in zip(users, (20, 80), strict=True):
        shared_demo.start(user, {"gpu_mode": "shared", "compute_percent": percent})

    # One of them is the pacer, and it needs the others to let go of Python's lock.
    threads = [thread.id for thread in psutil.Process(shared_demo.pid("service")).threads()]
    for thread in threads:
        run_ahead_of_other_work(thread, rank=2)

    def run(*loads, guarded=True):
        groups = [
            [ProbeInside(shared_demo, user, load, guarded=guarded) for _ in range(load.processes)]
            for user, load in zip(users, loads, strict=True)
        ]
        return [done.part for done in run_together(loads, groups, RUN_S)]

    run.users = users
    yield run
    for thread in threads:
        with suppress(ProcessLookupError):
            os.sched_setscheduler(thread, os.SCHED_OTHER, os.sched_param(0))
    shared_demo.stop_everything()


@pytest.mark.parametrize(
    "load",
    [Load(20, processes=3), Load(20, kernel_ms=20), Load(20, graph=True), Load(20, kernel_ms=20, queue=500)],
    ids=["more processes", "longer kernels", "a graph in a loop", "a deep queue"],
)
def test_a_workspace_keeps_to_its_share_and_does_not_without_the_guard(tenants, load):
    first, second = tenants(load, Load(80))
    assert first / (first + second) == pytest.approx(0.2, abs=0.1)
    first, second = tenants(replace(load, queue=8), Load(80), guarded=False)
    assert first / (first + second) > 0.4


def test_a_training_step_overlaps_beside_an_idle_neighbour(tenants):
    guarded, bare = (tenants(overlapped(20), idle(80), guarded=each)[0] for each in (True, False))
    assert guarded / bare > 0.8


def test_a_share_that_waits_for_each_short_kernel_gets_more_than_without_the_guard(tenants):
    guarded, bare = (tenants(Load(20, 0.05, step=1), Load(80), guarded=each)[0] for each in (True, False))
    assert guarded > bare


def test_whatever_a_neighbour_writes_in_the_cards_file_a_share_gets_its_part(tenants, shared_demo):
    code = """
import glob, os, struct, time
cards = [os.open(path, os.O_WRONLY) for path in glob.glob("/run/labpod-guard/card-*")]
end = time.monotonic() + 5
while time.monotonic() < end:
    assert [os.pwrite(card, struct.pack("8Q", *[time.monotonic_ns() + 10**8] * 8), 0) for card in cards]
    time.sleep(0.001)
"""
    vandal = shared_demo.popen(tenants.users[0], "python3", "-c", code)
    first, second = tenants(Load(20), Load(80))
    assert second / (first + second) > 0.7
    assert vandal.wait() == 0


def test_what_a_neighbour_leaves_goes_to_the_busy_one_and_shows_on_its_page(tenants, shared_demo):
    first, second = tenants(Load(20), Load(80, kernel_ms=1, queue=1, every_ms=20))
    assert first > 10 * second > 0

    probe = ProbeInside(shared_demo, tenants.users[0], Load(20), guarded=True)
    probe.hear()
    probe.say([0, 0, float("inf")])
    # Each figure covers the last second or two, so at first it still holds the run above.
    wait_for(lambda: shared_demo.workspace(tenants.users[1])["compute_used_percent"] == 0)
    wait_for(lambda: (shared_demo.workspace(tenants.users[0])["compute_used_percent"] or 0) > 60)
    assert shared_demo.workspace(tenants.users[1])["compute_used_percent"] == 0
    shared_demo.run(
        tenants.users[0], "bash", "-c", "kill $(grep -l load_prob[e] /proc/*/cmdline | sed 's/[^0-9]//g')"
    )
    probe.process.wait()


def test_stream_capture_is_never_broken(tenants, shared_demo):
    assert shared_demo.run(tenants.users[0], "python3", "/opt/programs/capture.py") == "SUCCESS"


def test_without_the_service_work_is_unthrottled_and_the_cap_holds(tenants, shared_demo):
    service = shared_demo.pid("service")
    os.kill(service, signal.SIGSTOP)
    try:
        first, second = tenants(Load(20), Load(80))
        said = shared_demo.python(
            tenants.users[0], "from gpu import *; use(); print(outcome(driver.cuMemAlloc, 2**35))"
        )
    finally:
        os.kill(service, signal.SIGCONT)
    assert first / (first + second) > 0.4
    assert said == "OUT_OF_MEMORY"


def test_a_new_compute_percentage_binds_at_once(tenants, shared_demo):
    first, second = tenants.users
    for user, percent in ((second, 25), (first, 75)):
        assert shared_demo.resize(user, compute_percent=percent).ok
    try:
        parts = tenants(Load(75), Load(25))
    finally:
        for user, percent in ((first, 20), (second, 80)):
            assert shared_demo.resize(user, compute_percent=percent).ok
    assert parts[0] / sum(parts) == pytest.approx(0.75, abs=0.1)
