"""A ticket as the scheduling pass sees it, and what can be kept for it."""

import math
from typing import NamedTuple

from ..limits.policy import Raised
from ..placement.grant import Defaults, Grant, Limits
from ..requests.request import Request


class Waiter(NamedTuple):
    """All that decides what a ticket gets. Equal waiters get the same, so the pass judges a sweep only once.

    `runs_for_s` is the longest from its turn until its devices are free again. `defaults` are its own, if it has any.
    `instead_of` is the id of the run that its workspace has meanwhile, whose grant it would give up. `raised` is from
    its owner's exceptions, and until `budget_back_at` their budget is used up.
    """

    user: str
    request: Request
    is_job: bool = False
    runs_for_s: float = math.inf
    groups: tuple[str, ...] = ()
    defaults: Defaults | None = None
    instead_of: str | None = None
    raised: Raised = ()
    budget_back_at: float = 0
    may_borrow: bool = False


class Booking(NamedTuple):
    """A grant that is kept for a waiter from `start` until `end`. An earmark is one with cards and no devices."""

    waiter: Waiter
    grant: Grant
    limits: Limits
    start: float
    end: float
