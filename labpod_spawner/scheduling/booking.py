"""The table's part of a start, on any engine: save the request, reserve what it gets, and record a failure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..core.admission import admit
from ..core.errors import Busy, LabPodError, NoRoom
from ..core.grant import Defaults, Grant, Limits
from ..core.pool import Pool
from ..core.request import Request
from ..store.database import TableError
from ..store.records import Account, GrantRecord, Ticket, Workspace
from .allocator import Allocator


@dataclass
class Booking:
    """`pool` is what the last choice was made from, and `ticket` the place in line that it had."""

    allocator: Allocator
    account: Account
    server: str
    request: Request
    defaults: Defaults
    pool: Pool | None = None
    ticket: Ticket | None = None

    def save(self) -> Workspace:
        """Raises Refused before anything is written, and Busy once the request is saved.

        It is an early answer, so that nobody waits for a download only to be refused.
        """
        table, busy = self.allocator.table, None
        live, tickets = table.snapshot()
        try:
            self._choose(self.allocator.survey(live, self.request), live, tickets)
        except Busy as error:
            busy = error
        workspace = table.save_request(self.account, self.server, self.request.to_options())
        if busy:
            self.record(workspace, busy)
            raise busy
        return workspace

    def reserve(self, workspace: Workspace) -> GrantRecord:
        survey = self.allocator.survey(self.allocator.table.live(), self.request)
        return self.allocator.table.reserve(workspace, partial(self._choose, survey))

    def _choose(
        self, survey: Any, live: Sequence[GrantRecord], tickets: Sequence[Ticket]
    ) -> tuple[Grant, Limits]:
        self.pool = self.allocator.line_of(survey, live, tickets).pool_for(
            self.account, self.server, self.request
        )
        mine = (self.account.name, self.server), self.request.to_options()
        self.ticket = next((each for each in tickets if (each.workspace.names, each.options) == mine), None)
        picked, limits = admit(self.request, self.pool, self.defaults)
        return picked.grant, limits

    def record(self, workspace: Workspace, error: LabPodError) -> None:
        """For the workspace's page. One whose turn came, with no room after all, keeps its place."""
        with suppress(TableError):
            if isinstance(error, NoRoom) and self.ticket:
                self.allocator.table.tickets.put_back(self.ticket, str(error))
            elif not isinstance(error, TableError):
                self.allocator.table.tell(workspace, str(error), waiting=isinstance(error, Busy))
