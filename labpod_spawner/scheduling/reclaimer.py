"""Keeps account of how GPUs are used, and takes back those that are idle or whose lease has ended."""

import logging
import time
from dataclasses import replace

from ..core.reclaim import GrantTimes, deadlines
from ..core.usage import Seconds
from ..store.records import GrantRecord, Workspace
from .allocations import is_wanted
from .allocator import Allocator
from .commands import HubCommand
from .idleness import Idleness

RECLAIM_EVERY_S = 1
REPORT_ACTIVITY_EVERY_S = 5
ASK_SERVER_EVERY_S = 10
# With more workspaces than this, those three slow down in proportion.
FEW_WORKSPACES = 8
SAVE_USAGE_EVERY_S = 30

log = logging.getLogger(__name__)


class Reclaimer:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator, self._idleness = allocator, Idleness(allocator)
        self._reported_at: dict[str, float] = {}
        self._spent: dict[int, tuple[Workspace, Seconds]] = {}
        self._looked_at = self._saved_at = time.time()
        self._due_at = 0.0

    def look(self) -> list[HubCommand]:
        allocator, commands, now = self._allocator, [], time.time()
        if time.monotonic() < self._due_at and not any(allocator.deadlines.values()):
            return []
        live, tickets = allocator.table.snapshot()
        waiting = allocator.line().turns if tickets else []
        running = {record.id: record for record in live if record.state == "running" and record.location}
        self._idleness.keep_only(set(running))
        near, active, slower = {}, {}, max(1, len(running) / FEW_WORKSPACES)
        self._due_at = time.monotonic() + RECLAIM_EVERY_S * (slower - 1)
        for name, record in running.items():
            assert record.location
            warned = allocator.deadlines.get(name, ())
            # Nothing is stopped on an answer that is seconds old.
            policy = allocator.policy.for_groups(record.workspace.account.groups)
            shortest_s = min(policy.unopened_timeout, policy.idle_gpu_timeout or policy.unopened_timeout)
            ask_after_s = 0 if warned else min(ASK_SERVER_EVERY_S * slower, shortest_s / 4)
            active[name] = self._idleness.active_at(record, record.location, ask_after_s=ask_after_s)
            if active[name] > self._reported_at.get(name, 0) + REPORT_ACTIVITY_EVERY_S * slower:
                self._reported_at[name] = active[name]
                commands.append(HubCommand("report activity", record.workspace, {"at": active[name]}))
            if not record.grant.devices:
                continue
            if record.from_queue and self._idleness.was_used(record):
                allocator.table.mark_opened(record)
                record = replace(record, from_queue=False)
            times = GrantTimes(
                now - active[name], now - record.leased_at, is_wanted(record, waiting), record.from_queue
            )
            near[name] = deadlines(policy, times, warned, now)
            for deadline in near[name]:
                if warned and now >= deadline.at_s:
                    allocator.table.tell(record.workspace, deadline.explanation(policy))
                    log.info("Taking back %r's GPU: %s", record.workspace.account.name, deadline.reason)
                    commands.append(HubCommand("stop", record.workspace))
                    break
                if deadline.reason != "unopened" and deadline not in warned:
                    notice = {"kind": deadline.reason, "text": deadline.warning(now)}
                    commands.append(HubCommand("notify", record.workspace, notice))
        allocator.deadlines = near
        allocator.active_at = active
        self._reported_at = {name: when for name, when in self._reported_at.items() if name in running}
        for name in allocator.touched_at.keys() - {record.id for record in live}:
            del allocator.touched_at[name]
        self._count_usage(live, now)
        return commands

    def _count_usage(self, live: list[GrantRecord], now: float) -> None:
        step_s, self._looked_at = now - self._looked_at, now
        for record in live:
            if activity := self._allocator.activity.get(record.id):
                granted_s, busy = activity.cards_worth * step_s, activity.busy_cards
                step = Seconds(granted_s, (busy or 0) * step_s, granted_s if busy is None else 0)
                _, before = self._spent.get(record.workspace.id, (None, Seconds()))
                self._spent[record.workspace.id] = record.workspace, before.plus(step)
        someone_left = self._spent.keys() - {record.workspace.id for record in live}
        if someone_left or now - self._saved_at > SAVE_USAGE_EVERY_S:
            self._allocator.table.usage.add(list(self._spent.values()), self._allocator.active_at)
            self._spent, self._saved_at = {}, now
