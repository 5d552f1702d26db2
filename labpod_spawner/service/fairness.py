"""What the service's routes may see of fair share, and the exceptions that admins give."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..core.limits.exceptions import LimitException, parse_exception
from ..core.planning.fairness import Use
from ..core.status.standing import budget_line
from ..core.wording.reasons import Reason
from ..hub.settings import read_limit
from ..scheduling.allocator import Allocator
from ..store.records import Account


@dataclass(frozen=True)
class UserStanding:
    """One user's GPU time, the exceptions that hold for them, and the `line` that compares them with others."""

    user: str
    use: Use
    line: Reason
    exceptions: tuple[LimitException, ...]
    waits: bool

    @property
    def budget(self) -> Reason | None:
        """What is left of their budget, if they have one."""
        return budget_line(self.use)

    @property
    def said(self) -> tuple[Reason, ...]:
        """All that they are told."""
        return tuple(filter(None, (self.line, self.budget, *(each.notice for each in self.exceptions))))


class FairnessService:
    """Its figures are as of now, and need no devices. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self.end_exception = allocator.table.exceptions.end

    def standings(self, only: Account | None = None) -> list[UserStanding]:
        """Returns one user's, or everyone's in the order in which they would have their turns."""
        live, tickets = self._table.snapshot()
        fair = self._allocator.fair_share(live)
        rivals = fair.rivals(tickets)
        accounts = [only] if only else [it.account for name, it in fair.owners.items() if "/" not in name]
        found = (
            UserStanding(
                it.name,
                fair.use(it),
                rivals.compared(it.name, fair.use(it)),
                fair.exceptions(it.name),
                it.name in rivals.waiting,
            )
            for it in accounts
        )
        return sorted(found, key=lambda each: (each.use.recent_s, each.user))

    def account_of(self, user: str) -> Account | None:
        """Returns a user's account as it was last saved, if it ever was."""
        owner = self._table.owner_named(user)
        return owner.account if owner else None

    def give_exception(self, account: Account, body: Mapping[str, Any], by: str) -> LimitException:
        """Raises a user's limits, or raises Refused with what is wrong."""
        usual = self._allocator.policy.for_groups(account.groups)
        new = parse_exception(
            body, usual, read_limit, exception_id=secrets.token_hex(4), by=by, now=time.time()
        )
        return self._table.exceptions.add(account, new)
