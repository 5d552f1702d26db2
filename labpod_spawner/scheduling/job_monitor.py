"""Follows each job from its launch until its owner has been told of its end."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from ..core.errors import Unavailable
from ..store.records import GrantRecord, JobRecord, Workspace
from .allocator import Allocator
from .commands import HubCommand, notice
from .job_lifecycle import JobLifecycle
from .job_recorder import JobRecorder
from .messages import job_news

WATCH_EVERY_S = 0.15
RESTING_EVERY_S = 0.5
FORGET_EVERY_S = 3600
AFTER_AN_OUTAGE_S = 2

log = logging.getLogger(__name__)


class BackgroundSteps:
    """Runs one step at a time for each workspace, on a thread of its own. A stop can take a minute."""

    def __init__(self) -> None:
        self._threads: dict[int, threading.Thread] = {}

    def __call__(self, workspace: Workspace, step: Callable[[], object]) -> None:
        """Begins the step, unless the workspace's last one is still under way."""

        def run() -> None:
            try:
                step()
            except Unavailable as error:
                log.debug("%s will be seen to later. %s", workspace.server, error.detail)
                time.sleep(AFTER_AN_OUTAGE_S)

        self._threads = {key: each for key, each in self._threads.items() if each.is_alive()}
        if workspace.id not in self._threads:
            self._threads[workspace.id] = threading.Thread(target=run, name="labpod-job", daemon=True)
            self._threads[workspace.id].start()


class JobMonitor:
    """Stops jobs that are cancelled or out of time, and has the lifecycle finish those that have ended."""

    def __init__(
        self, allocator: Allocator, begin: Callable[[Workspace, Callable[[], object]], None]
    ) -> None:
        self._table = allocator.table
        self._jobs = allocator.table.jobs
        self._engine = allocator.engine
        self._lifecycle = JobLifecycle(allocator)
        self._recorder = JobRecorder(allocator)
        self._begin = begin
        self._forget_at = 0.0

    def look(self, send: Callable[[list[HubCommand]], object]) -> float:
        """Sees to each job that needs it, and gives the notices to `send`. Returns the seconds until the next look."""
        if time.monotonic() > self._forget_at:
            self._forget_at = time.monotonic() + FORGET_EVERY_S
            self._jobs.forget_old()
        held = {record.workspace.id: record for record in self._table.live()}
        watched = self._jobs.to_watch()
        for each in watched:
            if not each.job.ended_at:
                self._see_to(each, held.pop(each.workspace.id, None))
                continue
            if each.workspace.server and not each.job.stopped_by_owner:
                send([notice(each.workspace, "job", job_news(each.job))])
            self._jobs.mark_told(each.workspace)
        # These have not been launched yet, or their job is over.
        for record in held.values():
            if record.workspace.job_id is not None:
                self._begin(record.workspace, partial(self._lifecycle.settle_job, record.workspace))
        return WATCH_EVERY_S if watched else RESTING_EVERY_S

    def _see_to(self, found: JobRecord, record: GrantRecord | None) -> None:
        workspace, job = found
        if self._recorder.cancel_if_ownerless(workspace, job):
            return
        if job.stop_as:  # A pod can be pending for minutes, and would then run.
            self._lifecycle.give_up_start(workspace)
        if job.grant_id is None:  # It has lost its ticket, and the dispatcher has said why.
            self._jobs.stop(workspace, "failed", workspace.message or "It left the queue.")
        elif job.stop_as or job.is_overdue or not self._runs_on(record):
            self._begin(workspace, partial(self._lifecycle.settle_job, workspace))

    def _runs_on(self, record: GrantRecord | None) -> bool:
        location = record.location if record and record.state == "running" else None
        return location is not None and not self._engine.seems_ended(location)
