"""Has a direct Start wait for room that preemptible jobs must give back."""

import time
from contextlib import suppress
from typing import Any

from ..core.errors import Cancelled
from ..core.planning.borrowing import Borrowed
from ..store.database import TableError
from ..store.records import Workload
from .allocator import Allocator
from .engine import Start

LOOK_EVERY_S = 0.03
JUDGE_EVERY_S = 0.5


class RoomWait:
    """One start's wait. A ticket keeps the room meanwhile, and the dispatcher stops the borrowers for it.

    With `has_own_ticket`, that ticket is only for this wait, and ends with it.
    """

    def __init__(self, allocator: Allocator, start: Start[Any], workload: Workload) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._start = start
        self._workload = workload
        self._deadline: float | None = None
        self.has_own_ticket = False

    def __enter__(self) -> "RoomWait":
        return self

    def __exit__(self, error: object, *more: object) -> None:
        if error and self.has_own_ticket:
            with suppress(TableError):  # It then waits in the queue.
                self._table.tickets.withdraw(self._workload)

    def wait(self, borrowed: Borrowed, *, keeps_place: bool) -> None:
        """Returns when the start should be judged again. Raises `borrowed` if it cannot wait, or has for too long."""
        if self._deadline is None:
            self._begin(borrowed, keeps_place)
        elif time.monotonic() > self._deadline:
            raise borrowed
        leaving, until = {each.id for each in borrowed.leaving}, time.monotonic() + JUDGE_EVERY_S
        while time.monotonic() < until and any(
            it.id in leaving and it.grant.devices for it in self._table.live()
        ):
            if self._start.abort.is_set():
                raise Cancelled
            time.sleep(LOOK_EVERY_S)

    def _begin(self, borrowed: Borrowed, keeps_place: bool) -> None:
        start, ticket = self._start, self._table.tickets.of(self._workload)
        # A job's turn comes again by itself, and a CPU start must not cost a workspace its place for a GPU.
        if start.job or (ticket and not ticket.is_served_by(borrowed.admission.grant)):
            raise borrowed
        # Others may have to leave after the first, if the cards change meanwhile.
        self._deadline, self.has_own_ticket = (
            time.monotonic() + 2 * self._allocator.timing.handover_s,
            not ticket,
        )
        defaults = self._allocator.unless_usual(start.defaults)
        self._table.tickets.join(self._workload, start.request.to_options(), defaults, keep_place=keeps_place)
        start.report(15, str(borrowed.why))
