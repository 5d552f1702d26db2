"""Warns those who hold a GPU when their budget runs low, and tells them when it is used up."""

import time

from ..core.status.standing import budget_warning
from .allocator import Allocator

BUDGETS_EVERY_S = 2
# A budget can hover at its end for days, as old hours leave it and new ones come.
TELL_AGAIN_AFTER_S = 3 * 86400


class BudgetWatcher:
    """Each notice goes to one of the user's workspaces that has a GPU, or else to such a job."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._told_at: dict[tuple[str, str], float] = {}

    def look(self) -> None:
        """Tells those who are due."""
        if not self._allocator.timing.anyone_has("max_gpu_hours"):
            return
        live = self._table.live()
        fair, since = self._allocator.fair_share(live), time.time() - TELL_AGAIN_AFTER_S
        holding = (it.workload for it in live if it.grant.counts_as_cards and not it.grant.borrowed)
        for workload in sorted(holding, key=lambda it: it.is_job):
            notice = budget_warning(fair.use(workload.account))
            if notice and self._told_at.get((workload.home, notice.code), 0) < since:
                told_at = self._table.events.notify_unless_told(workload.id, notice, since)
                self._told_at[workload.home, notice.code] = told_at
