"""Follows each GPU workspace's use over time: for its page, for idleness and for the usage history."""

import time
from collections.abc import Mapping

from ..core.history import History
from ..core.inventory import Inventory
from ..core.status import Activity, Refusal, WorkspaceStatus, device_use
from ..store.records import GrantRecord
from .allocator import Allocator


class Tracker:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._histories: dict[str, History] = {}
        self._card_count = 0
        self.statuses: dict[str, WorkspaceStatus] = {}

    def see(self, live: Mapping[str, GrantRecord], inventory: Inventory) -> None:
        """Call it whenever either has changed."""
        self._card_count = inventory.card_count or self._card_count
        self._histories = {name: self._histories.get(name) or History() for name in live}
        self.statuses = {
            name: WorkspaceStatus(
                "", "", grant=record.grant, devices=device_use(name, record.grant, inventory)
            )
            for name, record in live.items()
        }

    def step(self, refusals: Mapping[str, Refusal]) -> None:
        now, now_s, found = time.time(), time.monotonic(), {}
        for name, status in self.statuses.items():
            assert status.grant
            history, before, busy = (
                self._histories[name],
                self._allocator.activity.get(name),
                status.busy_percent,
            )
            history.add(now_s, status.vram_used_mb, status.grant.vram_limit_mb)
            found[name] = Activity(
                history.peaks_mb,
                history.peak_mb,
                history.jumped_to_full,
                refusals.get(name),
                seen_at=now,
                gpu_worked_at=before.gpu_worked_at if before and status.gpu_rests else now,
                cards_worth=status.grant.machine_part * self._card_count,
                busy_cards=None if busy is None else busy / 100 * len(status.devices),
            )
        self._allocator.activity = found
