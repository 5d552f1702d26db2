"""Measures each running job, and sees to one that holds a GPU and does not use it."""

import math
import time
from dataclasses import dataclass

from ..core.jobs.course import Course, Point
from ..core.wording.reasons import Reason, because
from ..store.clock import sure_time
from ..store.records import Run
from .allocator import Allocator
from .idleness import GPU_FIGURE_LASTS_S
from .sampler import Sampler, Snapshot

METER_EVERY_S = 0.5
# A new peak is saved at once, since the job may be about to end. The rest lags by at most a fifth of its time.
SAVE_EVERY_S = 5
TELL_IDLE_AFTER_S = 1800


@dataclass
class _Metered:
    course: Course
    read_at: float
    saved_at: float = 0
    # While its owner stands warned: when it will be stopped, and the warning.
    warned: tuple[float, Reason] | None = None


class JobMeter:
    """Keeps each job's course in its file, where the pages and the attempt's outcome find it."""

    def __init__(self, allocator: Allocator, sampler: Sampler) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._files = allocator.table.jobs.files
        self._sampler = sampler
        self._metered: dict[str, _Metered] = {}

    def look(self) -> None:
        """Takes one reading of each job that runs."""
        snapshot, before, self._metered = self._sampler.latest, self._metered, {}
        for run in self._table.live():
            if run.workload.job_id and run.location and not run.exited_at:
                job_id = run.workload.job_id
                self._metered[run.id] = before.get(run.id) or _Metered(
                    self._files.course(job_id).for_run(run.id), time.monotonic()
                )
                self._measure(run, job_id, snapshot)
                self._watch(run, job_id, snapshot)
        warned = {name: each.warned[1] for name, each in self._metered.items() if each.warned}
        if warned != snapshot.idle_jobs:
            self._sampler.update(idle_jobs=warned)

    def _measure(self, run: Run, job_id: str, snapshot: Snapshot) -> None:
        its, now = self._metered[run.id], time.monotonic()
        gpu = snapshot.gpu_use.get(run.id) if _idle_since(run, snapshot) else None
        memory_mb = self._allocator.engine.memory_used_mb(run)
        if memory_mb is None and run.id in snapshot.resources:
            memory_mb = snapshot.resources[run.id].memory_mb
        point = Point(gpu.vram_used_mb, memory_mb, gpu.busy_percent) if gpu else Point(memory_mb=memory_mb)
        before = its.course.needs
        its.course.add(point, now - its.read_at)
        its.read_at, needs = now, its.course.needs
        peaks = [(each.peak_vram_mb, each.peak_memory_mb, bool(each.measured_s)) for each in (before, needs)]
        if peaks[0] != peaks[1] or now - its.saved_at > min(SAVE_EVERY_S, its.course.ran_s / 5):
            its.saved_at = now
            self._files.save_course(job_id, its.course)

    def _watch(self, run: Run, job_id: str, snapshot: Snapshot) -> None:
        """Warns its owner, and stops it if the admin has asked for that. A stop always has its full warning."""
        its, since, now = self._metered[run.id], _idle_since(run, snapshot), time.time()
        policy = self._allocator.policy.for_groups(run.workload.account.groups)
        timeout_s = policy.idle_job_timeout
        warning_s = min(policy.idle_gpu_warning, timeout_s / 2) if timeout_s else 0
        tell_after_s = min(TELL_IDLE_AFTER_S, timeout_s - warning_s) if timeout_s else TELL_IDLE_AFTER_S
        if since is None or now - since < tell_after_s or run.reason:
            its.warned = None
        elif not its.warned and (job := self._table.jobs.get(job_id)):
            stop_at = max(since + timeout_s, now + warning_s) if timeout_s else None
            warning = because(
                "idle_job_warning", job=job_id, name=job.request.name, idle_s=tell_after_s, stop_at=stop_at
            )
            # One message for a whole sweep. A job that may be stopped is warned of each time.
            whole = self._table.jobs.get(str(job.number)) or job
            once_for = f"idle since {since}" if timeout_s and job.task is None else "idle"
            self._table.events.notify(whole.workload.id, warning, once_for=once_for)
            its.warned = stop_at or math.inf, warning
        elif its.warned and sure_time() >= its.warned[0]:
            self._table.runs.order_stop(run.workload, because("idle_job", timeout_s=timeout_s))


def _idle_since(run: Run, snapshot: Snapshot) -> float | None:
    """Returns when its GPU last worked, or None if there is no fresh figure for that."""
    activity = snapshot.activity.get(run.id)
    return (
        activity.gpu_worked_at if activity and time.time() - activity.seen_at < GPU_FIGURE_LASTS_S else None
    )
