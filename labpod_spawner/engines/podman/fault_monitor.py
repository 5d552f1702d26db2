"""Acts on the faults that the driver reports: it tells a card's holders, and takes a failing card out of service."""

import logging
import time
from collections.abc import Callable, Iterable

from ...core.wording.reasons import Reason, because
from ...gpu.faults import Faults
from ...gpu.xids import PROGRAM_ERRORS, Xid
from ...store.records import Run
from ...store.table import AllocationTable

XID_ARRIVES_WITHIN_S = 2

log = logging.getLogger(__name__)


class FaultMonitor:
    """Keeps each fault until it has been acted on, since the driver reports it only once."""

    def __init__(self, table: AllocationTable, faults: Faults, collect: Callable[[], Iterable[Xid]]) -> None:
        self._table = table
        self._faults = faults
        self._collect = collect
        self._collected_at = time.time()
        # The earliest time at which each may have happened.
        self._pending: dict[Xid, float] = {}

    def look(self) -> None:
        """Logs the new faults, and acts on them and on any that could not be stored before."""
        earliest, self._collected_at = self._collected_at - XID_ARRIVES_WITHIN_S, time.time()
        for xid in self._collect():
            if xid.action == "ignore":
                log.info("%s reported Xid %d, which needs no action.", xid.card, xid.code)
            else:
                log.warning(
                    "%s reported Xid %d: %s. `dmesg` has the details.", xid.card, xid.code, _cause(xid)
                )
                self._pending.setdefault(xid, earliest)
        for xid, since in list(self._pending.items()):
            self._act_on(xid, since)
            del self._pending[xid]

    def _act_on(self, xid: Xid, since: float) -> None:
        is_sound = xid.action == "restart the program"
        path = None if is_sound else self._faults.record(xid.card, f"Xid {xid.code}")
        for run in self._table.live_since(since):
            # A job ends at its fault, and may be gone before the driver's report is read.
            is_concerned = run.state != "ended" or run.workload.is_job
            # A program's fault stays within its own slice, and NVML names only the card.
            is_shielded = is_sound and run.grant.mode == "mig"
            if xid.card in run.grant.cards and is_concerned and not is_shielded:
                tell_holder(
                    self._table,
                    run,
                    because("gpu_fault", xid=xid.code, cause=_cause(xid)),
                    is_lost=not is_sound,
                )
        self._table.events.of_card(xid.card, "fault", xid=xid.code, out_of_service=not is_sound)
        if path:
            log.error(
                "%s is granted to nobody until a reboot, or until you put it back on the GPUs page or delete %s",
                xid.card,
                path,
            )


def tell_holder(table: AllocationTable, run: Run, what: Reason, *, is_lost: bool = False) -> None:
    """Tells a run's owner what has just happened to their workspace or job.

    If its card `is_lost`, a job that may wait again is stopped, so that it goes on with a sound one.
    """
    what = what.adding(at=time.time(), is_job=run.workload.is_job)
    table.runs.remark(run.workload, what)
    job = table.jobs.get(run.workload.job_id) if is_lost and run.workload.job_id else None
    if job and job.under_way and job.under_way.id == run.id and job.attempt_number <= job.request.requeue:
        table.runs.order_stop(run.workload, because("card_lost"))
    log.warning("Told %r: %r", run.workload.account.name, str(what))


def _cause(xid: Xid) -> Reason:
    is_failing = xid.action == "take out of service"
    return because("xid_cause", is_failing=is_failing, by_program=xid.code in PROGRAM_ERRORS)
