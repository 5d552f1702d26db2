"""Decides which of the lifecycle's steps a job needs next. The Hub polls and stops workspaces, and knows no job."""

import threading
from contextlib import suppress

from ..core.timeline import NO_LIMITS
from ..store.database import TableError
from ..store.records import GrantRecord, Job, Workspace
from .allocator import Allocator
from .lifecycle import Lifecycle
from .messages import out_of_time


class JobLifecycle(Lifecycle):
    """The lifecycle, with the step that only jobs have. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        super().__init__(allocator)
        # What ends the wait for each start that was cut short, by its workspace's id.
        self._aborts: dict[int, threading.Event] = {}

    def give_up_start(self, workspace: Workspace) -> None:
        """Ends the wait of a `settle_job` on another thread, if one waits for the job's container to run."""
        if abort := self._aborts.get(workspace.id):
            abort.set()

    def settle_job(self, workspace: Workspace) -> None:
        """Takes a job's next step, unless someone is moving it. It may take as long as a stop or a start does.

        It stops a job that must stop, finishes a start that was cut short, and ends a job whose container has.
        """
        with self._locks.hold(workspace, wait=False) as is_ours:
            if not is_ours:
                return
            job = self._table.jobs.of(workspace)
            if record := self._table.record_for(workspace):
                self._settle_grant(record, job)
            elif job and job.grant_id and job.grant and not job.ended_at:
                self._find_again(GrantRecord(job.grant_id, workspace, "released", job.grant, NO_LIMITS))

    def _settle_grant(self, record: GrantRecord, job: Job | None) -> None:
        if job is None or job.stop_as or job.grant_id != record.id or job.ended_at:
            self._release(record, grace_s=job.owners_grace_s if job and job.stopped_by_owner else None)
        elif job.is_overdue and (container := self._engine.find(record)) and container.is_alive:
            with suppress(TableError):
                self._table.jobs.stop(record.workspace, "failed", out_of_time(job))
            self._release(record)
        else:
            abort = self._aborts[record.workspace.id] = threading.Event()
            try:
                self._settle(record, abort)
            finally:
                del self._aborts[record.workspace.id]

    def _find_again(self, lost: GrantRecord) -> None:
        """Puts back a grant that a lost table or an old backup lacks. If it cannot, the job ends."""
        container = self._engine.find(lost)
        found = container and self._allocator.rebuild(container)
        if not (found and self._table.restore(found)):
            self._remove_container(self._table.record(lost.id) or lost)
