"""Random work with crashes, outages and lost tables at any step. Three promises must hold through all of it."""

import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from labpod_spawner.core.errors import LabPodError, Unavailable
from labpod_spawner.scheduling.labels import record_of

from .lab import CPU, SHARE, SLICE, Clock, Lab, whole

USERS = st.sampled_from(["ann", "bob", "cy", "di"])
OPTIONS = st.sampled_from([whole(), whole(2), whole(3), {**SHARE, "gpu_memory_mb": 50000}, SHARE, SLICE, CPU])
FAULTS = st.tuples(
    st.integers(0, 14),
    st.sampled_from(
        ["none", "crash", "outage", "lose table", "container dies", "service looks", "rival starts"]
    ),
)


def assert_no_device_is_granted_twice(grants, inventory):
    alone = Counter(uuid for each in grants if each.mode != "shared" for uuid in each.devices)
    assert all(count == 1 for count in alone.values())
    for card in inventory.cards:
        caps_mb = [
            each.vram_limit_mb for each in grants if each.mode == "shared" and card.uuid in each.devices
        ]
        assert sum(caps_mb) <= card.usable_mb
        assert not (caps_mb and card.uuid in alone)


class Orchestration(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.patches, self.folder, clock = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(), Clock()
        clock.install(self.patches)
        self.lab = Lab(Path(self.folder.name), clock, idle_gpu_timeout=3600, max_compute_percent=None)
        self.lab.table.live()

    def with_fault(self, fault, action):
        lab, (number, kind) = self.lab, fault

        def happen(process):
            if kind == "crash":
                process.is_dead = True
            elif kind == "outage":
                lab.machine.is_down = True
            elif kind == "lose table":
                lab.table.database.path.unlink(missing_ok=True)
            elif kind == "container dies" and lab.machine.alive():
                lab.machine.end(lab.machine.alive()[-1].id, 137)
            elif kind == "service looks" and process is lab.hub:
                with suppress(Unavailable):
                    lab.service.reconciler.look()
            elif kind == "rival starts" and process is lab.hub:
                # Each is new, so that no lock of its workspace can be held further up this thread.
                with suppress(LabPodError):
                    lab.start(f"rival-{len(lab.accounts)}", whole())
            self.no_device_is_granted_twice()

        with lab.at(number, happen), suppress(LabPodError):
            action()

    @rule(
        user=USERS,
        options=OPTIONS,
        behaviour=st.sampled_from(["works"] * 4 + ["crash", "mute"]),
        fault=FAULTS,
    )
    def start(self, user, options, behaviour, fault):
        if user not in self.lab.servers:
            self.with_fault(fault, lambda: self.lab.start(user, options, behaviour))

    @rule(index=st.integers(0, 9), fault=FAULTS)
    def stop(self, index, fault):
        if servers := sorted(self.lab.servers):
            self.with_fault(fault, lambda: self.lab.stop(servers[index % len(servers)]))

    @rule(user=USERS, options=OPTIONS, fault=FAULTS)
    def join_queue(self, user, options, fault):
        self.with_fault(fault, lambda: self.lab.join_queue(user, options))

    @rule(seconds=st.sampled_from([1, 5, 1000, 4000]), fault=FAULTS)
    def time_passes(self, seconds, fault):
        self.with_fault(fault, lambda: self.lab.tick(seconds))

    @rule(user=USERS, new_name=st.none() | USERS)
    def rename_or_delete(self, user, new_name):
        """The Hub stops a user's servers first, and tries to record the change until that works."""
        lab = self.lab
        if user in lab.accounts and new_name not in lab.accounts:
            lab.stop(user)
            account = lab.accounts.pop(user)
            if new_name:
                lab.accounts[new_name] = replace(account, name=new_name)
            try:
                lab.hub.table.rename_user(account, new_name)
            except Unavailable:
                lab.machine.is_down = False
                lab.hub.table.rename_user(account, new_name)

    @rule()
    def no_grant_leaks_once_the_engine_is_back(self):
        self.lab.machine.is_down = False
        for _ in range(2):
            self.lab.tick()
        assert self.lab.agrees()

    @invariant()
    def no_device_is_granted_twice(self):
        machine = self.lab.machine
        assert_no_device_is_granted_twice(
            [record_of(each).grant for each in machine.alive()], machine.inventory
        )

    @invariant()
    def no_home_changes_hands(self):
        mounted = self.lab.machine.mounted
        assert len(mounted) == len({home for home, _ in mounted}) == len({key for _, key in mounted})

    def teardown(self):
        try:
            self.no_grant_leaks_once_the_engine_is_back()
            for user in sorted(self.lab.servers):
                self.lab.stop(user)
            assert self.lab.holds_nothing()
        finally:
            self.lab.close()
            self.patches.undo()
            self.folder.cleanup()


Orchestration.TestCase.settings = settings(max_examples=25, stateful_step_count=40)
TestOrchestration = Orchestration.TestCase
