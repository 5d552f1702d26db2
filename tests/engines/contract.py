"""What every engine must do. A subclass supplies `rig`, which is a `Rig`."""

import threading
import uuid
from dataclasses import replace

import pytest

from labpod_spawner.core.errors import Cancelled, StartFailed, Unavailable
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Defaults, Grant, Limits
from labpod_spawner.core.placement.inventory import Card, Inventory
from labpod_spawner.core.placement.pool import Pool
from labpod_spawner.core.requests.request import Request
from labpod_spawner.scheduling.engine import Start
from labpod_spawner.scheduling.labels import rebuilt, run_in
from labpod_spawner.store.records import NO_GRANT, Account, Run, Workload

from ..stack.harness import wait_for


def whole(*cards):
    return Grant("whole", cards, cards)


class Rig:
    """An engine under test.

    `spec_for` takes "works", "crash" or "mute". `other_hubs` is the same kind of engine, for another hub on the same
    machine. `outage` is a context manager in which the engine does not answer.
    """

    def __init__(self, engine, other_hubs, image, spec_for, outage, patience_s=90, cards=()):
        self.engine, self.other_hubs, self.outage, self.patience_s = engine, other_hubs, outage, patience_s
        self.cards = cards
        self._image, self._spec_for, self._records = image, spec_for, []

    def new(self, behaviour="works", grant=NO_GRANT, **settings):
        """A grant that is starting, and its start. `settings` change the spec."""
        account, limits = Account("1:then", "zoë", ("vision",)), Limits(512, None, self._image)
        workspace = Workload(0, account, "zoe", "thesis", {"gpu_mode": "none"})
        self._records.append(Run(uuid.uuid4().hex, workspace, "starting", grant, limits))
        start = Start(
            account, "thesis", Request(gpu_mode="none"), Defaults(self._image, 0), self._spec_for(behaviour)
        )
        if settings:
            start.spec = replace(start.spec, **settings)
        start.spec = self.engine.prepare(start)
        return self._records[-1], start

    def create(self, run, start, confirm=lambda: None):
        inventory = Inventory(tuple(Card(card, index, "", None) for index, card in enumerate(self.cards)))
        return replace(run, location=self.engine.create(run, Pool(inventory, Policy()), start, confirm))

    def running(self, grant=NO_GRANT, **settings):
        run, start = self.new(grant=grant, **settings)
        run = self.create(run, start)
        return replace(run, state="running", location=self.engine.wait_for_server(run, start))

    def remove(self, run):
        """As the lifecycle does."""
        if (container := self.engine.find(run)) and container.is_alive:
            self.engine.terminate(container, 0)
        self.engine.remove(run, container)

    def has_nothing_of(self, run):
        known = {*self.engine.containers(), *self.engine.runs_with_parts()}
        return self.engine.find(run) is None and run.id not in known

    def tidy(self):
        for run in self._records:
            self.remove(run)


class EngineContract:
    def test_its_devices_read_the_same_twice_and_every_grant_is_placed(self, rig):
        run, _ = rig.new()
        devices = rig.engine.read_devices([run], 0)
        inventory, placed = rig.engine.place(devices, [run])
        assert inventory == rig.engine.place(rig.engine.read_devices([run], 0), [run])[0]
        assert [each.id for each in placed] == [run.id]

    def test_removing_what_was_never_made_is_harmless(self, rig):
        run, _ = rig.new()
        rig.engine.remove(run, None)
        rig.engine.remove_parts(run.id)
        assert rig.has_nothing_of(run)

    def test_a_container_is_found_by_its_grant_and_its_hub_until_it_is_removed(self, rig):
        run = rig.running()
        found = rig.engine.find(run)
        assert (found.is_alive, found.exit_code) == (True, None)
        assert found.id == rig.engine.containers()[run.id].id == run.location.container_id
        assert run.id not in rig.other_hubs.containers()
        assert wait_for(rig.engine.server_of(run).answers, rig.patience_s)

        assert replace(run_in(found), location=run.location, created_at=run.created_at) == run
        resumed = rig.engine.resume(replace(run, state="starting"), found, threading.Event())
        assert (resumed.container_id, resumed.port) == (found.id, run.location.port)

        rig.remove(run)
        assert rig.has_nothing_of(run)

    def test_nothing_runs_unless_it_is_confirmed(self, rig):
        def refuse():
            raise Cancelled

        run, start = rig.new()
        with pytest.raises(Cancelled):
            rig.create(run, start, refuse)
        assert not getattr(rig.engine.find(run), "is_alive", False)
        rig.remove(run)
        assert rig.has_nothing_of(run)

    def test_a_container_runs_before_any_server_answers_and_the_wait_can_be_given_up(self, rig):
        run, start = rig.new("mute")
        run = rig.create(run, start)
        assert rig.engine.find(run).is_alive
        start.abort.set()
        with pytest.raises(Cancelled):
            rig.engine.wait_for_server(run, start)

    def test_a_crash_at_boot_fails_the_start_with_its_output(self, rig):
        run, start = rig.new("crash")
        with pytest.raises(StartFailed, match=r"exit code 1\. Its last output:\nNo module named 'broken'"):
            rig.engine.wait_for_server(rig.create(run, start), start)

    def test_a_container_that_ends_by_itself_stays_with_its_exit_code(self, rig):
        run = rig.running()
        with rig.engine.server_of(run).request("quit"):
            pass
        wait_for(lambda: not rig.engine.find(run).is_alive, rig.patience_s)
        ended = rig.engine.find(run)
        assert (ended.exit_code, ended.location) == (0, None)
        assert str(rig.engine.explain_end(run, ended)) == "Its server shut down."
        rig.remove(run)
        assert rig.has_nothing_of(run)

    def test_an_outage_is_never_taken_for_a_missing_container(self, rig):
        run, _ = rig.new()
        with rig.outage(), pytest.raises(Unavailable):
            rig.engine.find(run)


class DeviceContract:
    """For an engine whose running containers take and give back GPUs. Its rig has two `cards` or more."""

    def test_the_grant_is_recorded_from_before_a_card_is_in_reach_until_it_is_forgotten(self, rig):
        engine = rig.engine
        assert engine.why_gpus_stay() is None
        run = rig.running(whole(rig.cards[0]))
        assert run.takes_gpus

        def recorded():
            return rebuilt(engine, engine.find(run)).grant

        for grant in (run.grant, whole(rig.cards[1]), whole(*rig.cards[:2])):
            control = engine.device_control(replace(run, grant=grant))
            for step in (control.add, control.add, control.remove, control.add):
                step()
                assert recorded() == grant
            assert control.is_in_reach()
            assert control.holders() == control.gave_up() == []
            for _ in range(2):
                control.end_holders(0)
                control.remove()
                assert (control.is_in_reach(), recorded()) == (False, grant)
            for _ in range(2):
                control.forget()
                assert (control.is_in_reach(), recorded()) == (False, NO_GRANT)

    def test_ram_is_raised_and_never_lowered(self, rig):
        run = rig.running()
        more = replace(run.limits, memory_mb=2 * run.limits.memory_mb)
        assert rig.engine.device_control(run).raise_ram(more) == more
        assert rig.engine.device_control(replace(run, limits=more)).raise_ram(run.limits) == more
