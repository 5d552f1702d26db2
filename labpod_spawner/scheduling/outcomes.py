"""Finds out how a run's container ended, and keeps what a job printed."""

import logging
import re
import time
from contextlib import suppress
from dataclasses import replace

from ..core.errors import Busy, Refused
from ..core.jobs.job import MAX_OUTPUT_BYTES, MAX_TASK_OUTPUT_BYTES, may_be_tried_again
from ..core.jobs.masking import masked
from ..core.jobs.needs import Lack, Needs, Options, with_advice
from ..core.jobs.runners_lines import own_last_words, programs_last_words, runners_notes
from ..core.jobs.sweep import split_id
from ..core.limits.admission import Admission, admit
from ..core.placement.pool import Pool
from ..core.requests.request import parse_request
from ..core.wording.reasons import Reason, because
from ..store.records import Outcome, Run
from ..workspace.screen import split_off
from .allocator import ANY_AGE, Allocator
from .engine import Container

# PyTorch's error on a full MIG slice. For "out of memory" it asks NVML for the processes of the whole card, which a
# slice may not see, so this assertion fails in its place. labpod.js looks for the same words. See
# reportProcessMemoryInfo in https://github.com/pytorch/pytorch/blob/main/c10/cuda/CUDACachingAllocator.cpp
_FULL_SLICE = b"NVML_SUCCESS == r INTERNAL ASSERT FAILED"
# What PyTorch, JAX, TensorFlow and CuPy print last when the GPU's memory is used up.
_FULL_GPU = re.compile(
    rb"CUDA out of memory|CUDA error: out of memory|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating"
    rb"|cupy\S*OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY|" + _FULL_SLICE
)
LAST_ERROR_BYTES = 8192

log = logging.getLogger(__name__)


class Outcomes:
    """Asks the engine, and reads a job's output. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._engine = allocator.engine
        self._jobs = allocator.table.jobs

    def save_output(self, run: Run) -> None:
        """Stores the end of what a job has printed, if only the engine has that."""
        if run.workload.job_id and (output := self._engine.job_output(run)):
            self._keep(run.workload.job_id, output)

    def _keep(self, job_id: str, output: bytes) -> None:
        most_bytes = MAX_OUTPUT_BYTES if split_id(job_id)[1] is None else MAX_TASK_OUTPUT_BYTES
        self._jobs.files.save_output(job_id, b"".join(split_off(output, most_bytes)))

    def of(self, run: Run, container: Container | None) -> Outcome:
        """Returns the outcome of a run whose container is not alive. `container` is as it was before any stop."""
        if run.exited_at:
            return Outcome()
        if run.workload.job_id:
            return self._of_attempt(run, run.workload.job_id, container)
        if run.state == "stopping":
            return Outcome(reason=run.reason)
        why = self._engine.explain_end(run, container)
        log.warning("%r's workspace has ended. %s", run.workload.account.name, why)
        return Outcome(container.exit_code if container else None, why)

    def of_success(self, run: Run) -> Outcome:
        """Returns the outcome of a job that the engine knows to have succeeded."""
        return self.of(run, Container("", {}, is_alive=False, exit_code=0))

    def _of_attempt(self, run: Run, job_id: str, container: Container | None) -> Outcome:
        if not run.began_at or (not run.started_at and self._engine.never_ran(run, container)):
            return Outcome(reason=run.reason, never_ran=True)
        if container and container.is_alive:
            container = self._engine.find(run)
        output = self._engine.job_output(run) or self._jobs.files.output(job_id)
        self._keep(job_id, output)
        why = self._engine.explain_end(run, container).adding(is_job=True)
        # After a restart, an engine may report an exit code that it never saw.
        exit_code = container.exit_code if container and why.code != "machine_restarted" else None
        reason, lacked = run.reason, None
        remarks = list(notes_in(output))
        if exit_code != 0 and not reason:
            reason, lacked = why, _lacked(run, why, output)
            self._wait_for_faults(run, job_id, why)
            if run.grant.mode == "mig" and _FULL_SLICE in output:
                remarks.append(because("full_slice", vram_mb=run.grant.vram_limit_mb))
            if last_words := own_last_words(output):
                remarks.append(because("last_words", text=masked([last_words], {})[0]))
            elif why.code == "exited" and (last_words := programs_last_words(output)):
                private = self._jobs.files.private(job_id)
                shown = masked([last_words], private.environment if private else {})[0]
                # More sentences may follow.
                remarks.append(because("last_words", text=shown + "." * (shown[-1] not in ".!?")))
        return Outcome(exit_code, reason, tuple(remarks), needs=self._needs(run, job_id, lacked))

    def _wait_for_faults(self, run: Run, job_id: str, why: Reason) -> None:
        """Gives the driver time to report a fault at which the program failed. The job would then wait again."""
        job = self._jobs.get(job_id)
        if job and job.request.requeue and run.grant.devices and not may_be_tried_again(why):
            time.sleep(self._engine.faults_known_within_s)

    def _needs(self, run: Run, job_id: str, lacked: Lack | None) -> Needs:
        allocator, job = self._allocator, self._jobs.get(job_id)
        limits = {"vram_limit_mb": run.grant.vram_limit_mb, "memory_limit_mb": run.limits.memory_mb}
        needs = replace(self._jobs.files.course(job_id).for_run(run.id).needs, lacked=lacked, **limits)  # type: ignore[arg-type]
        if not (lacked or needs.peak_vram_mb):
            return needs
        policy = allocator.policy_of(run.workload.account)
        pool = Pool(allocator.current(ANY_AGE).inventory, policy).idle()

        def ask(options: Options) -> Admission | None:
            with suppress(Busy, Refused):
                return admit(parse_request(options), pool, (job and job.defaults) or allocator.defaults)
            return None

        return with_advice(needs, run.workload.options or {}, ask)


def notes_in(output: bytes) -> tuple[Reason, ...]:
    """Returns what a job's runner has noted in its output."""
    return tuple(because("job_note", text=each) for each in masked(runners_notes(output), {}) if each)


def _lacked(run: Run, why: Reason, output: bytes) -> Lack | None:
    """Returns what a job that failed ran out of."""
    if why.code == "ran_out_of_ram":
        return "ram"
    is_full = why.figures.get("cap_mb") or _FULL_GPU.search(output[-LAST_ERROR_BYTES:])
    return "vram" if run.grant.devices and is_full else None
