"""Takes back GPUs that are idle or whose lease has ended, after a warning."""

import logging
import time
from collections.abc import Sequence

from ..core.limits.policy import Policy
from ..core.limits.reclaim import Deadline, GrantTimes, deadlines
from ..store.clock import sure_time
from ..store.records import Run
from .accounting import Accounting
from .allocator import Allocator
from .commands import HubCommand
from .idleness import Idleness
from .sampler import Sampler

RECLAIM_EVERY_S = 1
REPORT_ACTIVITY_EVERY_S = 5
ASK_SERVER_EVERY_S = 10
# With more workspaces than this, those three slow down in proportion.
FEW_WORKSPACES = 8

log = logging.getLogger(__name__)


class Reclaimer:
    """Follows each running workspace's idleness and lease, and tells the Hub which ones are in use."""

    def __init__(self, allocator: Allocator, sampler: Sampler, idleness: Idleness) -> None:
        self._allocator = allocator
        self._sampler = sampler
        self._idleness = idleness
        self._accounting = Accounting(allocator.table.usage)
        self._reported_at: dict[str, float] = {}
        self._looked_at = self._due_at = 0.0

    def look(self) -> list[HubCommand]:
        """Warns and stops those who are due, and returns the activity to report."""
        snapshot = self._sampler.latest
        if time.monotonic() < self._due_at and not any(snapshot.deadlines.values()):
            return []
        now = time.time()
        table = self._allocator.table
        live, tickets = table.snapshot()
        allocations = self._allocator.current() if tickets or table.reservations.all() else None
        self._idleness.keep_only({run.id for run in live})
        # A job has its time limit instead.
        running = {
            it.id: it for it in live if it.state == "running" and it.location and not it.workload.is_job
        }
        slower = max(1, len(running) / FEW_WORKSPACES)
        self._due_at = time.monotonic() + RECLAIM_EVERY_S * (slower - 1)
        taking = {each.workload.id for each in tickets if each.terms}
        near, active, commands = {}, {}, []
        for name, run in running.items():
            warned = snapshot.deadlines.get(name, ())
            policy = self._allocator.timing.policy_of(run)
            shortest_s = min(policy.unopened_timeout, policy.idle_gpu_timeout or policy.unopened_timeout)
            # Nothing is stopped on an answer that is seconds old.
            ask_after_s = 0 if warned else min(ASK_SERVER_EVERY_S * slower, shortest_s / 4)
            active[name] = self._idleness.active_at(run, snapshot, ask_after_s=ask_after_s)
            kept_until = run.kept_until or 0
            # The Hub's own idle culler should spare one that is kept, or waits for a GPU that it has asked for.
            needed_at = now if run.workload.id in taking else max(active[name], min(now, kept_until))
            # One that is new since the last look has just started, which the Hub counts as activity.
            reported_at = self._reported_at.setdefault(name, self._looked_at)
            if needed_at > reported_at + REPORT_ACTIVITY_EVERY_S * slower:
                self._reported_at[name] = needed_at
                commands.append(HubCommand("report activity", run.workload, {"at": needed_at}))
            if run.is_leaving:  # If that is undone, its owner has had the warning already.
                near[name] = list(warned)
            # Nobody else could have a seat, so it is left alone for as long as its reservation lasts.
            elif run.grant.devices and not (run.is_half_way or (allocations and allocations.seat_of(run))):
                is_wanted = allocations is not None and allocations.is_wanted(run)
                unused_s = now - self._idleness.gpu_worked_at(run, snapshot) if run.terms.by_program else None
                times = GrantTimes(
                    now - active[name],
                    now - run.leased_at,
                    is_wanted,
                    self._is_unopened(run),
                    kept_until - now,
                    unused_s,
                )
                near[name] = deadlines(policy, times, warned, now)
                lease_stops_at = next((each.at_s for each in near[name] if each.reason == "lease"), None)
                if lease_stops_at != run.lease_stops_at:
                    table.runs.note_lease(run, stops_at=lease_stops_at)
                self._warn_or_stop(run, policy, near[name], warned)
        self._reported_at = {name: when for name, when in self._reported_at.items() if name in running}
        self._looked_at = now
        self._accounting.count(live, self._sampler.update(deadlines=near, active_at=active))
        return commands

    def _is_unopened(self, run: Run) -> bool:
        """Tells whether its GPU came from the queue, and nobody has been there since. A program counts."""
        has_arrived = run.terms.has_waited and not run.terms.by_program
        if not (run.from_queue or has_arrived):
            return False
        if was_used := self._idleness.was_used(run):
            self._allocator.table.runs.note_opened(run)
        return not was_used

    def _warn_or_stop(
        self, run: Run, policy: Policy, near: Sequence[Deadline], warned: Sequence[Deadline]
    ) -> None:
        table = self._allocator.table
        for deadline in near:
            if warned and sure_time() >= deadline.at_s:
                # A workspace that nobody has ever opened has nothing to lose, and its RAM is needed too.
                stays = run.takes_gpus and not (deadline.reason == "unopened" and run.from_queue)
                why = deadline.explanation(policy, stays=stays)
                if table.runs.order_release(run, why) if stays else table.runs.order_stop(run.workload, why):
                    log.info("Taking back %r's GPU: %s", run.workload.account.name, deadline.reason)
                return
            if deadline.reason != "unopened" and deadline not in warned:
                table.events.notify(run.workload.id, deadline.warning(time.time(), stays=run.takes_gpus))
