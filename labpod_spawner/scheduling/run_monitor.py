"""Carries out the orders to stop or to release, and follows the jobs' runs, which the Hub does not poll."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from ..core.errors import Unavailable
from ..core.wording.reasons import because
from ..store.records import Run, Workload
from .allocator import Allocator
from .commands import HubCommand
from .lifecycle import Lifecycle

WATCH_EVERY_S = 0.15
RESTING_EVERY_S = 0.5
BEGINS_WITHIN_S = 1
FORGET_EVERY_S = 3600
AFTER_AN_OUTAGE_S = 2

log = logging.getLogger(__name__)


class BackgroundSteps:
    """Runs one step at a time for each workload, on a thread of its own. A stop can take a minute."""

    def __init__(self, when_done: Callable[[], object]) -> None:
        self._when_done = when_done
        self._threads: dict[int, threading.Thread] = {}

    def __call__(self, workload: Workload, step: Callable[[], object]) -> None:
        """Begins the step, unless the workload's last one is still under way."""

        def run() -> None:
            try:
                step()
                self._when_done()
            except Unavailable as error:
                log.debug("%s will be seen to later. %s", workload.label, error.detail)
                time.sleep(AFTER_AN_OUTAGE_S)

        self._threads = {key: each for key, each in self._threads.items() if each.is_alive()}
        if workload.id not in self._threads:
            self._threads[workload.id] = threading.Thread(target=run, name="labpod-run", daemon=True)
            self._threads[workload.id].start()


class RunMonitor:
    """Has the lifecycle settle each job that needs it, and the Hub stop each workspace that must stop."""

    def __init__(self, allocator: Allocator, begin: Callable[[Workload, Callable[[], object]], None]) -> None:
        self._table = allocator.table
        self._engine = allocator.engine
        self._lifecycle = Lifecycle(allocator)
        self._begin = begin
        # What ends the wait for each start that was cut short, by its run's id.
        self._aborts: dict[str, threading.Event] = {}
        self._forget_at = 0.0

    def look(self, send: Callable[[list[HubCommand]], object]) -> None:
        """Sees to each run that needs it, and gives the Hub's part to `send`."""
        if time.monotonic() > self._forget_at:
            self._forget_at = time.monotonic() + FORGET_EVERY_S
            self._table.jobs.forget_old()
        for job in reversed(self._table.jobs.open_of(None)):
            self._table.jobs.order_end(job, because("owner_deleted"))

        live = self._table.live()
        jobs = [run for run in live if run.workload.is_job]
        # Only the Hub can take a server's route away, and it then calls the lifecycle.
        ordered = (run.workload for run in live if run.reason and run.state != "stopping")
        send([HubCommand("stop", each) for each in ordered if each.server is not None])
        for run in live:
            if run.release_reason and run.state == "running" and not run.reason:
                self._begin(run.workload, partial(self._lifecycle.settle, run))
        self._aborts = {run.id: self._aborts.get(run.id) or threading.Event() for run in jobs}
        for run in filter(self._needs_a_step, jobs):
            if run.reason:  # A pod can be pending for minutes, and would then run.
                self._aborts[run.id].set()
            self._begin(run.workload, partial(self._lifecycle.settle, run, self._aborts[run.id]))

    def look_and_wait(self, send: Callable[[list[HubCommand]], object]) -> None:
        """Looks, and waits until the next look is due. A job's end makes it so."""
        self.look(send)
        jobs = [run for run in self._table.live() if run.workload.is_job]
        running = [it.location for it in jobs if it.location and not self._needs_a_step(it)]
        pause_s = WATCH_EVERY_S if jobs else RESTING_EVERY_S
        # Its process is not known until its start is done, and may end at once.
        if any(it.state == "starting" and time.time() - (it.began_at or 0) < BEGINS_WITHIN_S for it in jobs):
            pause_s /= 5
        self._engine.wait_for_an_end(running, pause_s)

    def _needs_a_step(self, run: Run) -> bool:
        if run.state != "running" or run.location is None:
            return True
        return bool(run.reason) or run.is_overdue or self._engine.seems_alive(run.location) is False
