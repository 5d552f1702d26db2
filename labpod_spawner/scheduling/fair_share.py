"""Turns the table's rows into each user's GPU time and limits at one moment."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.derived import derived
from ..core.limits.exceptions import LimitException, raised_at
from ..core.limits.gpu_time import PastUse
from ..core.limits.policy import Policy, Raised
from ..core.planning.fairness import Holding, Use, use_of
from ..core.status.standing import Rivals
from ..store.records import Account, Owner, Run, Ticket

# A sweep has one ticket at a time. So its tasks count ahead for this long, as the tickets of one ordering would.
HANDED_OUT_FOR_S = 10
_NO_USE = PastUse()


@dataclass(frozen=True)
class FairShare:
    """It never changes, so it keeps its `answers`. `owners` and `past` are by name."""

    policy: Policy
    now: float
    live: Sequence[Run]
    owners: Mapping[str, Owner]
    past: Mapping[str, PastUse]
    answers: dict[object, Any] = field(default_factory=dict, init=False, compare=False)

    @derived
    def raised(self, user: str) -> Raised:
        """Returns the limits that a user has by exception."""
        return raised_at(self.exceptions(user), self.now)

    def exceptions(self, user: str) -> tuple[LimitException, ...]:
        """Returns those of a user's exceptions that hold."""
        owner = self.owners.get(user)
        return tuple(each for each in owner.exceptions if each.until > self.now) if owner else ()

    @derived
    def use(self, account: Account) -> Use:
        """Returns a user's GPU time, with what they hold."""
        name = account.name
        policy = self.policy.for_groups(account.groups, self.raised(name))
        return use_of(self.past.get(name, _NO_USE), self._holdings().get(name, ()), policy, self.now)

    def everyones(self) -> dict[str, Use]:
        """Returns that of each user who has a row, by name."""
        return {name: self.use(owner.account) for name, owner in self.owners.items()}

    def rivals(self, tickets: Sequence[Ticket]) -> Rivals:
        """Returns that of those who wait for a GPU."""
        waiting = {
            it.workload.account.name: it.workload.account
            for it in tickets
            if it.request.wants_gpu and not it.paused
        }
        return Rivals(
            {name: self.use(it) for name, it in waiting.items()}, show_names=self.policy.show_holders
        )

    @derived
    def _holdings(self) -> dict[str, list[Holding]]:
        found = defaultdict(list)
        for run in (each for each in self.live if each.grant.devices and each.workload.has_owner):
            workload = run.workload
            is_new = run.state == "starting" or (
                workload.is_task and self.now < run.created_at + HANDED_OUT_FOR_S
            )
            left_s = max(0, run.created_at + (workload.time_limit_s or 0) - self.now)
            found[workload.account.name].append(Holding(run.grant, run.grant_began_at, left_s, is_new))
        return found
