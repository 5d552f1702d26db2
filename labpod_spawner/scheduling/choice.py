"""Asks the scheduling pass what one request gets, in a form that the table can run inside its transaction."""

from collections.abc import Sequence
from functools import partial

from ..core.placement.grant import Defaults, Grant, Limits
from ..core.placement.pool import Pool
from ..core.requests.request import Request
from ..core.requests.take import Terms
from ..store.records import Account, Run, Ticket, Workload
from ..store.runs import Choose
from .allocator import ANY_AGE, Allocator, Surroundings


class Choice:
    """Chooses a grant. It keeps the `pool` that it last chose from, and the `ticket` whose place it takes.

    `workload` is None for a workspace that has never been started. A take has `terms`.
    """

    pool: Pool
    ticket: Ticket | None = None

    def __init__(
        self,
        allocator: Allocator,
        account: Account,
        workload: Workload | None,
        request: Request,
        defaults: Defaults,
        terms: Terms | None = None,
    ) -> None:
        self._allocator = allocator
        self._account = account
        self.workload = workload
        self._request = request
        self._defaults = defaults
        self._terms = terms

    def check(self) -> None:
        """Raises Refused if the request can never be granted, and Busy if it cannot be now."""
        self._allocator.check_on_demand(self._request)
        self.with_fresh_devices()(*self._allocator.table.snapshot())

    def with_fresh_devices(self) -> Choose:
        """Reads the devices, which may take long. Returns the function that chooses among them."""
        # A CPU workspace starts even while the driver hangs.
        max_age_s = 0 if self._request.at_once.wants_gpu else ANY_AGE
        return partial(self._choose, self._allocator.surroundings(self._allocator.table.live(), max_age_s))

    def _choose(
        self, surroundings: Surroundings, live: Sequence[Run], tickets: Sequence[Ticket]
    ) -> tuple[Grant, Limits]:
        allocations = self._allocator.combine(surroundings, live, tickets)
        self.ticket = allocations.ticket_for(self.workload, self._request, self._terms)
        grant, limits, self.pool, *_ = allocations.admit(
            self._account, self.workload, self._request, self._defaults, self._terms
        )
        return grant, limits
