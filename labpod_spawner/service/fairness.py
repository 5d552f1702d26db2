"""What the service's routes may see of fair share, and the exceptions that admins give."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.derived import LastAnswer
from ..core.limits.exceptions import LimitException, parse_exception
from ..core.planning.fairness import Use
from ..core.status.standing import budget_line
from ..core.wording.reasons import Reason
from ..hub.settings import read_limit
from ..scheduling.allocator import Allocator
from ..store.records import Account

RANKING_STANDS_S = 5


@dataclass(frozen=True)
class UserStanding:
    """One user's GPU time, the exceptions that hold for them, and the `line` that compares them with others."""

    user: str
    use: Use
    line: Reason
    exceptions: tuple[LimitException, ...]

    @property
    def budget(self) -> Reason | None:
        """What is left of their budget, if they have one."""
        return budget_line(self.use)

    @property
    def said(self) -> tuple[Reason, ...]:
        """All that they are told."""
        return tuple(filter(None, (self.line, self.budget, *(each.notice for each in self.exceptions))))


class Ranked(NamedTuple):
    """One row of the ranking."""

    user: str
    use: Use
    waits: bool


class FairnessService:
    """Its figures are as of now, and need no devices. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self.end_exception = allocator.table.exceptions.end
        self._ranking: LastAnswer[list[Ranked]] = LastAnswer()

    def standing(self, account: Account) -> UserStanding:
        """Returns one user's standing."""
        live, tickets = self._table.snapshot()
        fair = self._allocator.fair_share(live)
        use = fair.use(account)
        line = fair.rivals(tickets).compared(account.name, use)
        return UserStanding(account.name, use, line, fair.exceptions(account.name))

    def ranking(self) -> list[Ranked]:
        """Returns those who have had GPU time lately or wait for it, in the order in which they would have turns."""
        live, tickets = self._table.snapshot()

        def rank() -> list[Ranked]:
            fair = self._allocator.fair_share(live)
            waiting = fair.rivals(tickets).waiting
            everyone = (Ranked(name, use, name in waiting) for name, use in fair.everyones().items())
            active = (it for it in everyone if it.waits or max(it.use.recent_s, it.use.borrowed_s) >= 1)
            return sorted(active, key=lambda each: (each.use.recent_s, each.user))

        return self._ranking.of(
            (live, tickets, self._table.owners_by_name(), time.monotonic() // RANKING_STANDS_S), rank
        )

    def exceptions(self) -> list[tuple[str, LimitException]]:
        """Returns the exceptions that hold, each after its user's name. The first to end comes first."""
        now, owners = time.time(), self._table.owners_by_name()
        found = ((name, it) for name, owner in owners.items() for it in owner.exceptions if it.until > now)
        return sorted(found, key=lambda each: each[1].until)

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
