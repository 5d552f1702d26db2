"""Keeps account of how GPUs are used, and takes back those that are idle or whose lease has ended."""

import logging
import time
from dataclasses import replace

from ..core.reclaim import Tenure, deadlines
from ..core.usage import Seconds
from ..store.records import Holding, Workspace
from .errands import Errand
from .idleness import Idleness
from .line import is_wanted
from .venue import Venue

RECLAIM_EVERY_S = 1
REPORT_ACTIVITY_EVERY_S = 5
ASK_SERVER_EVERY_S = 10
# With more workspaces than this, those three slow down in proportion.
FEW_WORKSPACES = 8
SAVE_USAGE_EVERY_S = 30

log = logging.getLogger(__name__)


class Reclaimer:
    def __init__(self, venue: Venue) -> None:
        self._venue, self._idleness = venue, Idleness(venue)
        self._reported_at: dict[str, float] = {}
        self._spent: dict[int, tuple[Workspace, Seconds]] = {}
        self._looked_at = self._saved_at = time.time()
        self._due_at = 0.0

    def look(self) -> list[Errand]:
        venue, errands, now = self._venue, [], time.time()
        if time.monotonic() < self._due_at and not any(venue.deadlines.values()):
            return []
        live, tickets = venue.table.snapshot()
        waiting = venue.line().turns if tickets else []
        running = {holding.id: holding for holding in live if holding.state == "running" and holding.placed}
        self._idleness.keep_only(set(running))
        near, active, slower = {}, {}, max(1, len(running) / FEW_WORKSPACES)
        self._due_at = time.monotonic() + RECLAIM_EVERY_S * (slower - 1)
        for name, holding in running.items():
            assert holding.placed
            warned = venue.deadlines.get(name, ())
            # Nothing is stopped on an answer that is seconds old.
            policy = venue.policy.for_groups(holding.workspace.account.groups)
            shortest_s = min(policy.unopened_timeout, policy.idle_gpu_timeout or policy.unopened_timeout)
            ask_after_s = 0 if warned else min(ASK_SERVER_EVERY_S * slower, shortest_s / 4)
            active[name] = self._idleness.active_at(holding, holding.placed, ask_after_s=ask_after_s)
            if active[name] > self._reported_at.get(name, 0) + REPORT_ACTIVITY_EVERY_S * slower:
                self._reported_at[name] = active[name]
                errands.append(Errand("report activity", holding.workspace, {"at": active[name]}))
            if not holding.grant.devices:
                continue
            if holding.from_queue and self._idleness.was_used(holding):
                venue.table.mark_opened(holding)
                holding = replace(holding, from_queue=False)
            tenure = Tenure(
                now - active[name], now - holding.leased_at, is_wanted(holding, waiting), holding.from_queue
            )
            near[name] = deadlines(policy, tenure, warned, now)
            for deadline in near[name]:
                if warned and now >= deadline.at_s:
                    venue.table.tell(holding.workspace, deadline.explanation(policy))
                    log.info("Taking back %r's GPU: %s", holding.workspace.account.name, deadline.reason)
                    errands.append(Errand("stop", holding.workspace))
                    break
                if deadline.reason != "unopened" and deadline not in warned:
                    notice = {"kind": deadline.reason, "text": deadline.warning(now)}
                    errands.append(Errand("notify", holding.workspace, notice))
        venue.deadlines = near
        venue.active_at = active
        self._reported_at = {name: when for name, when in self._reported_at.items() if name in running}
        for name in venue.touched_at.keys() - {holding.id for holding in live}:
            del venue.touched_at[name]
        self._count_usage(live, now)
        return errands

    def _count_usage(self, live: list[Holding], now: float) -> None:
        step_s, self._looked_at = now - self._looked_at, now
        for holding in live:
            if activity := self._venue.activity.get(holding.id):
                granted_s, busy = activity.cards_worth * step_s, activity.busy_cards
                step = Seconds(granted_s, (busy or 0) * step_s, granted_s if busy is None else 0)
                _, before = self._spent.get(holding.workspace.id, (None, Seconds()))
                self._spent[holding.workspace.id] = holding.workspace, before.plus(step)
        someone_left = self._spent.keys() - {holding.workspace.id for holding in live}
        if someone_left or now - self._saved_at > SAVE_USAGE_EVERY_S:
            self._venue.table.usage.add(list(self._spent.values()), self._venue.active_at)
            self._spent, self._saved_at = {}, now
