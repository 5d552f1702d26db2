"""The Hub and the service around the real scheduling code, on the in-memory engine, with a clock that tests move."""

import itertools
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone

from labpod_spawner.core.errors import Busy, LabPodError, Unavailable
from labpod_spawner.core.jobs.job import parse_job
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Defaults
from labpod_spawner.core.requests.request import MODES, parse_request
from labpod_spawner.core.requests.resize import parse_change
from labpod_spawner.core.status.resources import ResourceUse
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.scheduling.allocator import Allocator
from labpod_spawner.scheduling.budget_watcher import BudgetWatcher
from labpod_spawner.scheduling.dispatcher import Dispatcher
from labpod_spawner.scheduling.engine import Start
from labpod_spawner.scheduling.estimator import Estimator
from labpod_spawner.scheduling.idleness import Idleness
from labpod_spawner.scheduling.job_meter import JobMeter
from labpod_spawner.scheduling.lifecycle import Lifecycle
from labpod_spawner.scheduling.on_demand import OnDemand
from labpod_spawner.scheduling.reclaimer import Reclaimer
from labpod_spawner.scheduling.reconciler import LIST_AT_LEAST_EVERY_S, Reconciler
from labpod_spawner.scheduling.reservation_keeper import ReservationKeeper, new_reservation
from labpod_spawner.scheduling.run_monitor import RunMonitor
from labpod_spawner.scheduling.sampler import Sampler
from labpod_spawner.service.fairness import FairnessService
from labpod_spawner.service.jobs import JobService
from labpod_spawner.service.outbox import news_in
from labpod_spawner.service.workspaces import WorkspaceService
from labpod_spawner.store.clock import DoubtingClock
from labpod_spawner.store.records import Account

from ..hosts import host
from ..memory_engine import Machine, MemoryEngine

DEFAULTS = Defaults("image", host_memory_mb=64 * 1024, memory_mb=1024)
CPU, SHARE, SLICE = {"gpu_mode": "none"}, {"gpu_mode": "shared"}, {"size": "light"}
POLL_S = 5


def whole(count=1):
    return {"gpu_mode": "whole", "gpu_count": count}


def at_once(workload, step):
    step()


class Clock:
    """Stands in for the `time` module."""

    strftime = time.strftime

    def __init__(self):
        self.now, self.wrong_by_s, self.meanwhile = 1.8e9, 0, None

    def time(self):
        return self.now + self.wrong_by_s

    def monotonic(self):
        return self.now

    thread_time = monotonic

    def sleep(self, seconds):
        """Only a test moves this clock, or what it has happen `meanwhile`."""
        if meanwhile := self.meanwhile:
            self.meanwhile = None
            meanwhile()
            self.meanwhile = meanwhile

    def install(self, monkeypatch):
        for name, module in list(sys.modules.items()):
            is_ours = name.startswith(
                ("labpod_spawner.scheduling.", "labpod_spawner.store.", "labpod_spawner.service.")
            )
            if is_ours and hasattr(module, "time"):
                monkeypatch.setattr(module, "time", self)
        monkeypatch.setattr("labpod_spawner.store.clock._clock", DoubtingClock())


class Crash(BaseException):
    """The process is gone. So are its `except` and `finally` blocks: each step that they try raises this again."""


class Process:
    """The Hub's or the service's own objects. A step is a call to the engine, or a write to the table."""

    def __init__(self, lab):
        self.lab, self.is_dead = lab, False
        self.allocator = Allocator(
            lab.folder, MemoryEngine(lab.machine, at_step=self._step), lab.policy, DEFAULTS
        )
        self.table = self.allocator.table
        self.lifecycle, self.reconciler = Lifecycle(self.allocator), Reconciler(self.allocator)
        self.sampler, idleness = Sampler(self.allocator), Idleness(self.allocator)
        self.dispatcher, self.reclaimer = (
            Dispatcher(self.allocator, at_once),
            Reclaimer(self.allocator, self.sampler, idleness),
        )
        self.routes = WorkspaceService(self.allocator, self.sampler, idleness)
        self.jobs = JobService(self.allocator, self.routes)
        self.run_monitor = RunMonitor(self.allocator, at_once)
        self.on_demand = OnDemand(self.allocator, at_once, self.routes.place_of)
        self.meter = JobMeter(self.allocator, self.sampler)
        self.estimator = Estimator(self.allocator, self.sampler)
        self.keeper = ReservationKeeper(self.allocator, self.sampler)
        self.fairness, self.budgets = FairnessService(self.allocator), BudgetWatcher(self.allocator)
        writing = self.table.database.writing
        self.table.database.writing = lambda: self._step("write") or writing()

    def _step(self, name):
        if not self.is_dead:
            self.lab.at_step(self, name)
        if self.is_dead:
            raise Crash


class Lab:
    """Makes the calls that JupyterHub, the spawner and the service's loops make, in one thread."""

    def __init__(self, folder, clock, *, gpus_move=False, **policy):
        self.folder, self.clock, self.policy = folder, clock, Policy(gpu_modes=MODES, **policy)
        self.machine = Machine(host("lab"), gpus_move=gpus_move)
        self.accounts, self.own_defaults, self.cpus_used = {}, {}, {}
        # The users whose servers the Hub has in its database, and what the webhook was sent.
        self.servers, self.notices = set(), []
        self.at_step, self.steps, self._keys = self._note_step, [], itertools.count()
        self.hub, self.service = Process(self), Process(self)
        self.table = Allocator(folder, MemoryEngine(self.machine), self.policy, DEFAULTS).table

    def close(self):
        for table in (self.table, self.hub.table, self.service.table):
            table.database.close()

    def _note_step(self, process, name):
        self.steps.append(name)

    def at(self, number, happen):
        """Calls `happen` with the process, at the step of that number from now."""
        count = itertools.count()
        return self.at_each_step(lambda process, name: next(count) == number and happen(process))

    @contextmanager
    def at_each_step(self, at_step):
        """A process that has crashed by the end is started again."""
        self.at_step = at_step
        try:
            with suppress(Crash):
                yield
        finally:
            self.at_step = self._note_step
        if self.service.is_dead:
            self.service.table.database.close()
            self.service = Process(self)
        if self.hub.is_dead:
            self.restart_hub()

    def account(self, user, groups=()):
        if user not in self.accounts:
            self.accounts[user] = Account(f"key-{next(self._keys)}", user, groups)
        return self.accounts[user]

    def start(self, user, options, behaviour="works", server="", **fields):
        self.servers.add(user)
        defaults = self.own_defaults.get(user, DEFAULTS)
        try:
            with self._while_borrowers_leave():
                return self.hub.lifecycle.start(
                    Start(self.account(user), server, parse_request(options), defaults, behaviour, **fields)
                )
        except LabPodError:
            self.stop(user)
            raise

    @contextmanager
    def _while_borrowers_leave(self):
        before, self.clock.meanwhile = self.clock.meanwhile, self.stop_borrowers
        try:
            yield
        finally:
            self.clock.meanwhile = before

    def stop_borrowers(self):
        """What the service does while a start or a resize waits."""
        self.clock.now += 5
        with suppress(Crash, Unavailable):
            self.service.dispatcher.look()
            self.service.run_monitor.look(list)

    def poll(self, user):
        try:
            return self.hub.reconciler.is_running(self.account(user), "", POLL_S, threading.Event())
        except Unavailable:
            return True

    def stop(self, user, grace_s=10):
        if self.poll(user):
            with suppress(Unavailable):
                self.stop_server(user, "", grace_s)
        self.servers.discard(user)

    def stop_server(self, user, server, grace_s=10):
        if workspace := self.hub.table.workspace(self.account(user), server):
            self.hub.lifecycle.stop(workspace, grace_s=grace_s)

    def take(self, user, options):
        """Returns whether it has the GPU, and does not wait for it."""
        self.clock.now += 0.001
        routes = self.service.routes
        asked = routes.read_take(user, "", options)
        return routes.take_gpu(user, "", *asked, self.own_defaults.get(user, DEFAULTS))

    def release(self, user, *, force=False, by=None):
        self.service.routes.release_gpu(user, "", by, force=force)

    def run_of(self, user):
        return self.table.run_at(self.account(user), "")

    def call_cuda(self, user, notebook=None):
        """Starts a program that needs the GPU in a user's workspace, and returns it."""
        self.clock.now += 0.001
        program = self.machine.call_cuda(self.run_of(user), notebook)
        self.service.on_demand.look()
        return program

    def join_queue(self, user, options, server=""):
        self.clock.now += 0.001
        model = {"name": user, "groups": self.account(user).groups}
        self.service.routes.join_queue(
            model, server, parse_request(options), self.own_defaults.get(user, DEFAULTS)
        )

    def submit(self, user, options, behaviour="works", **body):
        """Returns the job's id."""
        self.clock.now += 0.001
        policy = self.service.allocator.policy_of(self.account(user))
        request = parse_job({"command": [behaviour], "options": options, **body}, policy)
        return self.service.jobs.submit(self.account(user), request, DEFAULTS).job.id

    def job(self, job_id):
        return self.table.jobs.get(job_id)

    def end_job(self, job_id, exit_code=0):
        if (attempt := self.job(job_id).attempt) is None:
            raise KeyError(job_id)
        self.machine.end(attempt.id, exit_code)

    def cancel(self, job_id, by="its-owner", *, by_owner=True):
        self.service.jobs.cancel(self.job(job_id), because("cancelled", by=by, by_owner=by_owner, note=""))

    def start_job(self, workload):
        job = self.hub.table.jobs.get(workload.job_id)
        request, behaviour = parse_request(job.request.options), job.request.command[0]
        self.hub.lifecycle.start(
            Start(workload.account, "", request, DEFAULTS, behaviour, 10, job=job.workload)
        )

    def resize(self, user, **change):
        with self._while_borrowers_leave():
            self.service.routes.resize(user, "", parse_change(change), self.own_defaults.get(user, DEFAULTS))

    def standing(self, user):
        return self.service.fairness.standing(self.account(user))

    def give_exception(self, user, for_s, **limits):
        until = datetime.fromtimestamp(self.clock.now + for_s, timezone.utc).isoformat()
        body = {"until": until, "reason": "A deadline", **limits}
        return self.service.fairness.give_exception(self.account(user), body, "admin")

    def book(self, after_s, for_s, **body):
        """Returns the reservation, and the users whose work it would end."""
        start, end = (
            datetime.fromtimestamp(self.clock.now + it, timezone.utc).isoformat()
            for it in (after_s, after_s + for_s)
        )
        found, ended = self.service.keeper.book(
            new_reservation({"name": "ML", "start": start, "end": end, **body})
        )
        return found, sorted(each.workload.account.name for each in ended)

    def lose_table_and_journal(self):
        self.table.database.path.unlink(missing_ok=True)
        self.table.database.journal.file.path.unlink(missing_ok=True)

    def back_up(self):
        """Returns the function that puts the table back as it is now."""
        path, copy = self.table.database.path, self.folder / "backup"
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as backup:
            source.backup(backup)

        def restore():
            self.close()
            copy.replace(path)
            # That of a table which was lost while it was open would bring the backup up to date.
            path.with_name(f"{path.name}-wal").unlink(missing_ok=True)

        return restore

    def restart_hub(self):
        self.hub.table.database.close()
        self.hub = Process(self)
        self._poll_all()

    def _poll_all(self):
        for user in sorted(self.servers):
            if not self.poll(user):
                self.stop(user)

    def tick(self, seconds=LIST_AT_LEAST_EVERY_S):
        """Lets the time pass, and then runs each of the service's and the Hub's loops once."""
        self.clock.now += seconds
        service = self.service
        for step in (
            service.reconciler.look,
            self._poll_all,
            self._release_forgotten,
            *[lambda: service.run_monitor.look(self._carry_out)] * 2,
            self._measure,
            service.meter.look,
            service.keeper.look,
            service.budgets.look,
            lambda: self._carry_out(service.reclaimer.look()),
            lambda: service.run_monitor.look(self._carry_out),
            service.on_demand.look,
            lambda: self._carry_out(service.dispatcher.look()),
            service.estimator.look,
            self._tell,
        ):
            with suppress(Unavailable):
                step()

    def wait(self, seconds, every_s=60):
        for _ in range(int(seconds // every_s)):
            self.tick(every_s)

    def _release_forgotten(self):
        known = {self.accounts[user].key for user in self.servers}
        for run in self.hub.table.live():
            if run.workload.account.key not in known and not run.workload.is_job:
                self.hub.lifecycle.stop_forgotten(run)

    def _measure(self):
        self.service.sampler.sample({})
        used = {
            each.id: self.cpus_used.get(each.workload.account.name, 0) for each in self.service.table.live()
        }
        self.service.sampler.add_resources({name: ResourceUse(cpus=cpus) for name, cpus in used.items()})

    def _tell(self):
        """Notes what the webhook would be sent, but for the start from the queue that nearly every story has."""
        table = self.service.table
        for event in table.events.new():
            if (news := news_in(event, table)) and news[1].code != "started":
                self.notices.append((event.user, news[0]))
            table.events.mark_told([event.id])

    def _carry_out(self, commands):
        for command in commands:
            user = command.workload.account.name
            if command.action == "stop":
                self.stop(user, grace_s=60)
            elif command.action == "start" and (command.workload.is_job or user not in self.servers):
                try:
                    if command.workload.is_job:
                        self.start_job(command.workload)
                    else:
                        self.start(user, command.details)
                except Busy:
                    pass
                except LabPodError:
                    self.service.dispatcher.start_failed(command.ticket, "It could not start.")

    def status(self, user):
        (found,) = self.service.routes.workspaces([user])
        return found

    def running(self):
        """The users whose workspaces run."""
        live = [each for each in self.table.live() if not each.workload.is_job]
        return sorted(each.workload.account.name for each in live if each.state == "running")

    def running_jobs(self):
        each = (
            it for job in self.table.jobs.listed(None) for it in (job.open_tasks if job.is_sweep else [job])
        )
        return [job.id for job in each if job.state == "running"]

    def borrowing(self):
        """The ids of the jobs that run on a loan."""
        return sorted(run.workload.job_id for run in self.table.live() if run.grant.borrowed)

    def waiting(self):
        return [each.workload.account.name for each in self.table.tickets.all()]

    def holds_nothing(self):
        return not (self.table.live() or self.machine.containers or self.machine.parts)

    def agrees(self):
        """Whether the Hub, the table and the machine have the same workspaces, all running, and nothing else."""
        live = {each.id for each in self.table.live()}
        same_containers = live == set(self.machine.containers) == {each.id for each in self.machine.alive()}
        is_settled = self.running() == sorted(self.servers) and len(live) == len(self.servers) + len(
            self.running_jobs()
        )
        return is_settled and same_containers and self.machine.parts == live
