"""Adds up the GPU time that each workspace is granted and uses, for the usage history."""

import time
from collections.abc import Sequence

from ..core.usage import Seconds
from ..store.records import GrantRecord, Workspace
from ..store.usage import UsageLog
from .sampler import Snapshot

SAVE_EVERY_S = 30


class Accounting:
    """Keeps the sums in memory, and saves them now and then, and whenever a workspace stops."""

    def __init__(self, usage: UsageLog) -> None:
        self._usage = usage
        self._spent: dict[tuple[int, tuple[str, ...]], tuple[Workspace, Seconds]] = {}
        self._counted_at = self._saved_at = time.monotonic()

    def count(self, live: Sequence[GrantRecord], snapshot: Snapshot) -> None:
        """Counts the time since the last call."""
        now = time.monotonic()
        step_s = now - self._counted_at
        self._counted_at = now
        for record in live:
            if activity := snapshot.activity.get(record.id):
                granted_s = activity.cards_worth * step_s
                busy = activity.busy_cards
                step = Seconds(granted_s, (busy or 0) * step_s, granted_s if busy is None else 0)
                key = record.workspace.id, record.workspace.account.groups
                _, before = self._spent.get(key, (None, Seconds()))
                self._spent[key] = record.workspace, before.plus(step)
        someone_left = {workspace_id for workspace_id, _ in self._spent} - {
            record.workspace.id for record in live
        }
        if someone_left or now - self._saved_at > SAVE_EVERY_S:
            self._usage.add(list(self._spent.values()), snapshot.active_at)
            self._spent = {}
            self._saved_at = now
