"""Random work, with crashes, outages and lost tables at any step. The promises must hold through all of it."""

import random
import secrets
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import select

from labpod_spawner.core.errors import LabPodError, Unavailable
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.scheduling.labels import SERVER
from labpod_spawner.store.schema import events, owners, workloads

from .lab import CPU, SHARE, SLICE, whole

USERS = ["ann", "bob", "cy", "di"]
OPTIONS = [whole(), whole(2), whole(3), {**SHARE, "gpu_memory_mb": 50000}, SHARE, SLICE, CPU]
SEEDS, ACTIONS = 5, 170
REASONS_TO_LEAVE = ("failed_starts", "expired", "taken_out", "stopped_waiting")


@pytest.fixture(autouse=True)
def seeded_ids(monkeypatch):
    """Rows are read in the order of their ids, so with random ones a seed would give another history each time."""
    chance = random.Random(0)
    monkeypatch.setattr(secrets, "randbits", chance.getrandbits)
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=chance.getrandbits(128)))


class History:
    """One history. Each action may have a few faults, each at any of its steps."""

    def __init__(self, lab, seed, mostly_jobs=False, borrowing=False):
        self.lab, self.random, self.seen = lab, random.Random(seed), Counter()
        self._fault_rate, self._mostly_jobs, self._borrowing = 0, mostly_jobs, borrowing
        # The homes of those who joined the queue, and have neither had their turn nor been told that they left.
        self.owed = set()
        self.jobs = []
        self._is_in_fault = False

    def act(self):
        usual = [*[self.start] * 4, *[self.stop] * 3, self.join, self.join, self.rename, self.heal]
        usual += [self.order_stop, *[self.take, self.release, self.call_cuda, self.end_program] * 2]
        if self._mostly_jobs:
            usual = [
                self.rename,
                self.heal,
                self.set_back,
                self.set_back,
                *[self.end_job] * 3,
                *[self.tick] * 4,
            ]
        if self._borrowing:
            usual = [
                *[self.start, self.stop, self.lend, self.lend] * 3,
                self.take,
                self.release,
                self.heal,
                self.set_back,
            ]
        action = self.random.choice([*usual, *[self.submit, self.end_job] * 2, *[self.resize, self.tick] * 3])
        self._fault_rate = self.random.choice([0, 0.1, 0.3]) * (action not in (self.rename, self.heal))
        with self.lab.at_each_step(self.at_step), suppress(LabPodError):
            action()
        self.lab.machine.is_down &= self.random.random() < 0.3
        self.check()

    def at_step(self, process, name):
        self.check()
        if not self._is_in_fault and self.random.random() < self._fault_rate:
            faults = [
                self.crash,
                self.outage,
                self.lose_table,
                self.container_dies,
                self.service_looks,
                self.rival,
            ]
            fault = self.random.choice(faults)
            self.seen[fault.__name__] += 1
            self._is_in_fault = True
            with suppress(LabPodError):
                fault(process)
            self._is_in_fault = False

    def note_ends(self):
        """A ticket may end only with its start running, or with one of the reasons."""
        with self.lab.table.database.reading() as connection:
            told = (
                select(events, owners.c.home)
                .join(workloads, workloads.c.id == events.c.workload_id)
                .join(owners)
            )
            rows = connection.execute(told.where(workloads.c.kind == "workspace").order_by(events.c.id)).all()
        for event in rows:
            if event.kind == "queued":
                self.owed.add(event.home)
            elif event.kind == "served":
                self.owed.discard(event.home)
            elif event.kind == "left_queue":
                assert event.reason is None or event.reason.code in REASONS_TO_LEAVE
                self.owed.discard(event.home)

    # Actions

    def start(self):
        if (user := self.random.choice(USERS)) not in self.lab.servers:
            # Some containers must restart for another GPU, as one does that an earlier release has started.
            self.lab.machine.gpus_move = self.random.random() < 0.8
            options = self.random.choice(OPTIONS) | {"on_demand": self.random.random() < 0.4}
            self.lab.start(user, options, self.random.choice(["works"] * 6 + ["crash", "mute"]))

    def stop(self):
        if self.lab.servers:
            self.lab.stop(self.random.choice(sorted(self.lab.servers)))

    def join(self):
        self.lab.join_queue(user := self.random.choice(USERS), self.random.choice(OPTIONS))
        self.owed.add(self.lab.table.overview(user)[0][0].home)

    def submit(self):
        user, behaviour = self.random.choice(USERS), self.random.choice(["works"] * 6 + ["crash"])
        pick, body = self.random.choice, {"time_limit": 3000}
        body |= {"array": pick([None, None, "0-3", "0-4%2"]), "requeue": pick([0, 2])}
        theirs = [job for job in self.lab.table.jobs.listed(user) if job.id in self.jobs][-3:]
        if theirs and self.random.random() < 0.6:
            other = pick(theirs)
            body[pick(["after", "after_any"])] = other.id + pick(["", "_2" * other.is_sweep])
        if self._borrowing:
            user, body = pick(USERS[:2]), {"time_limit": 50000, "array": "0-5", "preemptible": True}
        self.jobs.append(self.lab.submit(user, pick(OPTIONS), behaviour, **body))

    def all_jobs(self):
        """With each task of a sweep."""
        whole = list(map(self.lab.job, self.jobs))
        return whole + [task for job in whole for task in self.lab.table.jobs.tasks(job, job.request.indices)]

    def end_job(self):
        """It ends by itself, or is cancelled at any point."""
        if not (open_jobs := [job for job in self.all_jobs() if not job.ended_at]):
            return
        running = [
            job for job in open_jobs if job.under_way and job.attempt.id in self.lab.machine.containers
        ]
        if running and self.random.random() < 0.75:
            self.lab.end_job(self.random.choice(running).id, self.random.choice([0, 0, 0, 1]))
        else:
            self.lab.cancel(self.random.choice(open_jobs).id)

    def resize(self):
        shares = [
            it.workload
            for it in self.lab.table.live()
            if it.grant.mode == "shared" and not it.workload.job_id
        ]
        if shares:
            self.lab.resize(
                self.random.choice(shares).account.name, gpu_memory_mb=self.random.randrange(1000, 80000)
            )

    def take(self):
        if self.lab.servers:
            options = self.random.choice(OPTIONS) | {"time_limit": self.random.choice([None, 2000])}
            has_it = self.lab.take(self.random.choice(sorted(self.lab.servers)), options)
            self.seen["take" if has_it else "take that waits"] += 1

    def release(self):
        if self.lab.servers:
            force, by = self.random.choice([(False, None), (False, None), (True, None), (True, "admin")])
            computing = [
                it for each in self.lab.machine.programs.values() for it in each if it.state == "computes"
            ]
            was_ordered = any(run.release_reason for run in self.lab.table.live())
            try:
                self.lab.release(self.random.choice(sorted(self.lab.servers)), force=force, by=by)
                self.seen["release"] += 1
            finally:
                assert force or was_ordered or all(it.state == "computes" for it in computing)

    def call_cuda(self):
        users = [user for user in sorted(self.lab.servers) if self.lab.run_of(user)]
        if users and (run := self.lab.run_of(self.random.choice(users))).id in self.lab.machine.reach:
            self.lab.machine.call_cuda(run)
            self.lab.service.on_demand.look()

    def end_program(self):
        if self.lab.machine.programs:
            for program in self.random.choice(list(self.lab.machine.programs.values())):
                program.end()

    def order_stop(self):
        if live := self.lab.service.table.live():
            self.lab.service.table.runs.order_stop(self.random.choice(live).workload, because("unopened"))

    def set_back(self):
        if live := [it for it in self.lab.service.table.live() if it.workload.is_job]:
            self.lab.service.table.runs.order_stop(self.random.choice(live).workload, because("card_lost"))

    def tick(self):
        self.lab.tick(self.random.choice([1, 5, 1000, 4000]))

    def lend(self):
        for _ in range(3):
            self.lab.tick(5)

    def rename(self):
        """Or delete. The Hub stops a user's servers first, and tries to record the change until that works."""
        lab, user, new_name = self.lab, self.random.choice(USERS), self.random.choice([*USERS, None, None])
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

    def heal(self):
        """No grant leaks: once the engine is back, everything agrees with no admin."""
        self.lab.machine.is_down = False
        self.lab.tick()
        self.lab.tick()
        assert self.lab.agrees()
        for run in self.lab.table.live():
            assert self.lab.machine.shares[run.id].cap_mb == run.grant.vram_limit_mb
            assert self.lab.machine.reach[run.id].devices == run.grant.devices
            assert self.lab.machine.is_open(run.id) == bool(run.grant.devices)
            # No program waits for a GPU that nobody will bring.
            if self.lab.machine.programs_in(run.id, "waits"):
                assert self.lab.table.tickets.of(run.workload)
        self.lab.service.run_monitor.look(list)
        self.check_jobs()
        self.note_ends()
        homes = {home.name for home in self.lab.table.homes() if not home.is_detached}
        assert self.owed & homes <= {each.workload.home for each in self.lab.table.tickets.all()}

    def check_jobs(self):
        """No job or task is lost, none has run before its time or more often than its record says."""
        lab = self.lab
        waiting = {each.workload.job_id for each in lab.table.tickets.all()}
        for job in self.all_jobs():
            assert lab.machine.runs.get(job.id, 0) <= len(job.attempts) <= job.most_attempts
            if gave_way := [each for each in job.attempts if each.reason and each.reason.code == "gave_way"]:
                assert all(each.grant.borrowed for each in gave_way)
                assert not (job.ended_at and job.workload.reason and job.workload.reason.code == "gave_way")
                self.seen["gave way"] += 1
            assert all(each.reason.figures["is_retried"] for each in job.attempts[:-1])
            assert job.state != "succeeded" or job.is_sweep or lab.machine.runs[job.id]
            if job.attempts:
                assert all(lab.job(each).state == "succeeded" for each in job.request.after)
                assert all(lab.job(each).ended_at for each in job.request.after_any)
                self.seen.update(
                    followers=bool(job.request.after_any + job.request.after), tasks=job.task is not None
                )
                self.seen.update(attempts=len(job.attempts) - 1)
            if job.is_sweep:
                states = Counter(each.state for each in lab.table.jobs.tasks(job, job.request.indices))
                assert +Counter(job.counts) == states
                assert bool(job.ended_at) != bool(job.open_tasks or job.waits_for)
            elif not job.ended_at and job.workload.id and not job.waits_for:
                assert job.state == "running" or job.id in waiting
            assert not any(lab.job(each).ended_at for each in job.waits_for if lab.job(each).workload.id)

    # Faults

    def crash(self, process):
        process.is_dead = True

    def outage(self, process):
        self.lab.machine.is_down = True

    def lose_table(self, process):
        self.lab.table.database.path.unlink(missing_ok=True)

    def container_dies(self, process):
        if alive := self.lab.machine.alive():
            self.lab.machine.end(self.random.choice(alive).id, 137)

    def service_looks(self, process):
        if process is self.lab.hub and not self.lab.service.is_dead:
            self.lab.clock.now += 5
            self.lab.service.reconciler.look()

    def rival(self, process):
        """Someone new starts meanwhile."""
        if not self.lab.hub.is_dead:
            self.lab.start(f"rival-{self.seen['rival']}", self.random.choice([whole(), SHARE, SHARE]))

    def check(self):
        """No device is granted twice, none is in use without a grant, no home changes hands, no job runs doubly."""
        machine = self.lab.machine
        grants = [
            replace(machine.reach[it.id], vram_limit_mb=machine.shares[it.id].cap_mb)
            for it in machine.alive()
        ]
        alive = Counter(it.labels[SERVER] for it in machine.alive())
        assert all(count == 1 for label, count in alive.items() if label)
        alone = Counter(it for each in grants if each.mode != "shared" for it in each.devices)
        assert all(count == 1 for count in alone.values())
        for card in machine.inventory.cards:
            caps_mb = [
                each.vram_limit_mb for each in grants if each.mode == "shared" and card.uuid in each.devices
            ]
            assert sum(caps_mb) <= card.usable_mb * (card.uuid not in alone)
        if self.lab.table.database.path.exists():
            with suppress(Unavailable):
                assert {each.id for each in machine.alive()} <= {each.id for each in self.lab.table.live()}
        assert len(machine.mounted) == len(dict(machine.mounted)) == len({key for _, key in machine.mounted})


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_device_is_granted_twice_no_grant_leaks_no_home_changes_hands_and_no_ticket_is_lost(
    make_lab, seed
):
    lab = make_lab(idle_gpu_timeout=3600)
    run = History(lab, seed)
    for _ in range(ACTIONS):
        run.act()
    run.heal()
    for user in sorted(lab.servers):
        lab.stop(user)
    for each in lab.table.jobs.listed(None):
        lab.cancel(each.id)
    lab.service.run_monitor.look(list)
    assert lab.holds_nothing()
    run.check_jobs()
    assert all(run.seen[each] for each in ("crash", "outage", "lose_table", "release"))
    assert {bool(job_id) for job_id in lab.machine.runs} == {True, False}, (
        "Both workspaces and jobs have run."
    )


@pytest.mark.parametrize("seed", [3, 5, 12])
def test_no_task_is_lost_no_attempt_runs_twice_and_no_job_runs_before_those_that_it_waits_for(make_lab, seed):
    lab = make_lab()
    run = History(lab, seed, mostly_jobs=True)
    for _ in range(ACTIONS):
        run.act()
    run.heal()
    for user in sorted(lab.servers):
        lab.stop(user)
    deadline = lab.clock.now + 2 * 86400
    while any(not job.ended_at for job in map(lab.job, run.jobs)):
        assert lab.clock.now < deadline, "A job never ends."
        for each in lab.running_jobs():
            lab.end_job(each)
        lab.tick(2000)
    run.check_jobs()
    assert {"crash", "outage", "lose_table", "followers", "tasks", "attempts"} <= (+run.seen).keys()


@pytest.mark.parametrize("seed", range(3))
def test_a_job_that_gives_way_is_never_lost_and_its_card_is_not_given_out_before_it_has_gone(make_lab, seed):
    lab = make_lab(max_gpu_count=2, group_policies={"borrowers": {"max_gpu_hours": 0.5}})
    for user in USERS[:2]:
        lab.account(user, ("borrowers",))
    run = History(lab, seed, borrowing=True)
    for _ in range(ACTIONS // 2):
        run.act()
    run.heal()
    assert {"crash", "outage", "lose_table", "gave way"} <= (+run.seen).keys()
