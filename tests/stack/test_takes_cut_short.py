"""A take or a release that dies at any step leaves the table and the containers' devices in agreement."""

import json
import os
import signal
from contextlib import suppress
from functools import partial, wraps
from itertools import count

import pytest

from labpod_spawner.core.requests.request import parse_request
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.engines.podman.container_dev import ContainerDev
from labpod_spawner.engines.podman.engine import PodmanEngine
from labpod_spawner.guard.gate import Gate
from labpod_spawner.hub.service_settings import ServiceSettings
from labpod_spawner.scheduling.choice import Choice
from labpod_spawner.scheduling.lifecycle import Lifecycle
from labpod_spawner.store.runs import Runs

from ..scheduling.lab import Crash
from .harness import Demo, wait_for
from .test_gpu_comes_and_goes import ONE_CARD, SCRIPT

HEAVY = {"size": "heavy"}
IGNORES_SIGTERM = """
import ctypes, signal, time
signal.signal(signal.SIGTERM, lambda *_: print("asked to end", flush=True))
print(ctypes.CDLL("libcuda.so.1").cuInit(0), flush=True)
time.sleep(600)
"""
STEPS = {
    Runs: ("begin_take", "hold_grant", "begin_release", "end_grant"),
    ContainerDev: ("write", "_discard"),
    Gate: ("set_whole", "open", "close", "let_go", "clear"),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-card")
    (folder / "host.json").write_text(json.dumps(ONE_CARD))
    with Demo(folder, folder / "host.json", "c.LabPodSpawner.stop_grace = 10") as demo:
        yield demo


def cut_short(change, number, at_its_end):
    """Makes a change in this process, up to the step with this number. Returns whether it has such a step."""
    steps = count()

    def counted(step):
        @wraps(step)
        def unless_last(*arguments):
            if next(steps) == number:
                at_its_end()
                raise Crash
            return step(*arguments)

        return unless_last

    with pytest.MonkeyPatch.context() as patched, suppress(Crash):
        for owner, names in STEPS.items():
            for name in names:
                patched.setattr(owner, name, counted(getattr(owner, name)))
        change()
    return next(steps) > number


@pytest.mark.slow
@pytest.mark.parametrize("loses_the_table", [False, True])
@pytest.mark.parametrize("change", ["take", "release", "reclaim"])
def test_the_service_finishes_or_undoes_it(hub, monkeypatch, change, loses_the_table):
    settings = ServiceSettings.model_validate_json((hub.folder / "labpod-state/settings.json").read_text())
    allocator, user = settings.allocator(PodmanEngine(settings)), hub.add_tiny_user()
    lifecycle, gpu = Lifecycle(allocator), partial(hub.request, path=f"/services/labpod/api/gpu/{user}")
    hub.start(user, HEAVY)
    container, (first,) = hub.container(user), hub.table.live()
    # This process has no driver to read the card with.
    monkeypatch.setattr(Choice, "with_fresh_devices", lambda _: lambda *_: (first.grant, first.limits))
    assert gpu("DELETE").ok

    def act():
        (run,) = allocator.table.live()
        if change == "take":
            lifecycle.take(run.workload, parse_request(HEAVY), allocator.defaults)
            return
        with lifecycle._locks.hold(run.workload):  # The service would carry the order out first.
            if change == "reclaim":
                allocator.table.runs.order_release(run, because("gpu_unopened"))
            lifecycle._live_grants.give_back(allocator.table.run(run.id))

    for number in count():
        script = None
        if change != "take":
            assert gpu("PUT", json=HEAVY).status_code == 200
        if change == "reclaim":
            script = hub.popen(user, *SCRIPT)
            assert script.stdout.readline() == "holding\n"
        if not cut_short(act, number, hub.lose_table_and_journal if loses_the_table else lambda: None):
            break
        wait_for(lambda: not any(run.is_half_way for run in hub.table.live()))
        hub.wait_to_agree()
        probe = hub.popen(user, *SCRIPT).communicate("")[0]
        assert ("holding" in probe) == bool(hub.workspace(user)["devices"]), (number, probe)
        assert (gpu("DELETE", params={"force": "true"}).ok, hub.container(user)) == (True, container), number
        if script:
            script.communicate()
    assert number > 4


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["container", "service", "podman"])
def test_a_kill_within_a_reclaims_grace_time_frees_the_card(hub, victim):
    user, waiter = hub.add_tiny_user(), hub.add_tiny_user()
    hub.start(user, HEAVY)
    (run,) = hub.table.live()
    hub.start(waiter, {"gpu_mode": "none"})
    assert hub.request("PUT", f"/services/labpod/api/gpu/{waiter}", json=HEAVY).status_code == 202
    program = hub.popen(user, "python3", "-c", IGNORES_SIGTERM)
    assert program.stdout.readline() == "0\n"
    hub.table.runs.order_release(run, because("gpu_unopened"))
    assert program.stdout.readline() == "asked to end\n"

    os.kill(run.location.pid, signal.SIGKILL) if victim == "container" else hub.restart(victim)
    wait_for(
        lambda: [it.workload.account.name for it in hub.table.live() if it.grant.devices] == [waiter], 180
    )
    hub.wait_to_agree()
    assert hub.is_stopped(user) == (victim == "container")
    assert "could not be taken" not in str(hub.workspace(user)["message"])
    program.communicate()
