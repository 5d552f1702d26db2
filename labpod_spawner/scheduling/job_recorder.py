"""Keeps a job's row in step with its container, at the moments that the lifecycle names. It moves no grant."""

from dataclasses import replace

from ..core.full_slice import full_slice_remark
from ..core.masking import masked
from ..store.records import GrantRecord, Job, Workspace
from .allocator import Allocator
from .engine import Container
from .messages import OWNER_DELETED, own_last_words, with_runners_notes

# How jobs ended, by their grant's id, until the table has it. On a full disk, their containers must go first.
# It is the whole process's, since another of its loops may be the one that tries again.
_UNSAVED_OUTCOMES: dict[str, tuple[int | None, str]] = {}


class JobRecorder:
    """Says whether a job may start, and stores what it printed and how it ended. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._table = allocator.table
        self._jobs = allocator.table.jobs
        self._engine = allocator.engine

    def may_start(self, workspace: Workspace) -> bool:
        """Tells whether the row is a real workspace's, or that of a job that still waits."""
        return not workspace.job_id or bool((job := self._jobs.of(workspace)) and job.waits)

    def cancel_if_ownerless(self, workspace: Workspace, job: Job) -> bool:
        """Cancels a job whose owner was deleted, unless it is being stopped already. Returns whether it did."""
        if is_due := workspace.server is None and not job.stop_as:
            self._jobs.stop(workspace, "cancelled", OWNER_DELETED)
        return is_due

    def save_output(self, record: GrantRecord) -> None:
        """Stores the end of what the grant's job has printed, if it has one and only the engine has that."""
        if record.workspace.job_id and (output := self._engine.job_output(record)):
            self._jobs.files.save_output(record.workspace.job_id, output)

    def store_end(self, record: GrantRecord, container: Container | None) -> None:
        """Stores how the grant's job ended, if it has one. `container` is as it was before any stop."""
        workspace = record.workspace
        job = self._jobs.of(workspace) if workspace.job_id or workspace.server is None else None
        if not job or job.grant_id != record.id or job.ended_at:
            return
        # The Hub may release a deleted user's grants before the job monitor has looked.
        is_stopped = self.cancel_if_ownerless(workspace, job) or job.stop_as
        if job.state == "queued" and not is_stopped and self._engine.never_ran(record, container):
            self._jobs.wait_again(workspace)
            return
        if container and container.is_alive:
            container = self._engine.find(record)
        self.save_output(record)
        if record.id not in _UNSAVED_OUTCOMES:
            # A row that was rebuilt does not know when it began.
            since_start = replace(record, leased_at=job.started_at or record.leased_at)
            _UNSAVED_OUTCOMES[record.id] = self._engine.job_outcome(since_start, container)
        exit_code, why = _UNSAVED_OUTCOMES[record.id]
        if job.state == "queued" and exit_code is None and (now := self._table.record(record.id)):
            why = now.workspace.message or why  # Its start has said why it failed.
        output = self._jobs.files.output(job.id)
        why += full_slice_remark(record.grant, output) if exit_code else ""
        if (remark := with_runners_notes(job.remark, output)) != (job.remark or ""):
            self._jobs.remark(workspace, masked([remark], {})[0])
        self._jobs.end(workspace, exit_code, why + masked([own_last_words(output)], {})[0])
        del _UNSAVED_OUTCOMES[record.id]

    def remembers_end(self, record: GrantRecord) -> bool:
        """Tells whether a `store_end` that failed can be tried again without the container."""
        return record.id in _UNSAVED_OUTCOMES
