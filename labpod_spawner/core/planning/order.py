"""The order of the queue. A new order goes in `in_order`, and any fact that it needs on `Standing`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .fairness import Use, turn_s
from .waiter import Waiter


class Standing(NamedTuple):
    """One ticket, with what decides its place. `id` is its workload's, and the times are as on the ticket.

    `served_at` is when its owner last had a turn. With a `loan` it is no ticket, but the run with that id, which
    borrows, and stands in line to have its devices as its own.
    """

    id: int
    waiter: Waiter
    served_at: float = 0
    ready_at: float | None = None
    first_at: float | None = None
    protected_at: float | None = None
    use: Use = Use()
    loan: str | None = None

    @property
    def claim(self) -> tuple[float, float]:
        """What puts people in order: the least GPU time lately, and then the turn that was longest ago."""
        return self.use.recent_s, self.served_at


def in_order(tickets: Iterable[Standing], *, to_borrow: bool = False) -> list[Standing]:
    """Returns the tickets, which are given oldest first, in the order of their turns.

    First come those for which a GPU is held, then those that an admin moved to the front, and then those for which a
    card has stood free, or that were passed over. The rest go by their owners' claims, and each counts against its
    owner's later ones as if it had run. Each one's tickets keep their order, workspaces before jobs.

    `to_borrow` goes by the time that they have borrowed, and protects nobody.
    """
    ahead_s: dict[str, float] = defaultdict(float)

    def rank(ticket: Standing) -> tuple[float, ...]:
        if ticket.ready_at:
            return 0, ticket.ready_at
        if ticket.first_at:
            return 1, -ticket.first_at
        waiter, use = ticket.waiter, ticket.use
        had_s = (use.borrowed_s if to_borrow else use.recent_s) + ahead_s[waiter.user] / use.weight
        if waiter.request.wants_gpu and not ticket.loan:
            ahead_s[waiter.user] += turn_s(waiter.request.gpu_count or 1, waiter.runs_for_s)
        if ticket.protected_at and not to_borrow:
            return 2, ticket.protected_at
        return 3, had_s, ticket.served_at

    # A key is worked out once for each ticket, in the order given, and equal keys keep that order.
    return sorted(sorted(tickets, key=lambda each: each.waiter.is_job), key=rank)
