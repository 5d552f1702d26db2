"""What the scheduling pass answers for one ticket."""

from typing import NamedTuple

from ..errors import Busy, Refused
from ..limits.admission import Admission
from .timeline import Timeline
from .waiter import Booking, Waiter


class Turn(NamedTuple):
    """The answer for one ticket. With no `obstacle` it starts now, and otherwise `obstacle.why` is its reason.

    `kept` is what those behind it may not take: its grant if it starts, and its protection if it waits. With
    `stands_free`, one of the cards that are kept for it is idle meanwhile.
    """

    obstacle: Busy | Refused | None
    kept: Booking | None = None
    stands_free: bool = False

    @property
    def borrows(self) -> bool:
        """Whether it starts now, on a loan."""
        return bool(self.kept and self.kept.grant.borrowed)


def from_now(timeline: Timeline, waiter: Waiter, found: Admission) -> Booking:
    """Returns the booking of a waiter who starts now."""
    return Booking(waiter, found.grant, found.limits, timeline.now, timeline.now + waiter.runs_for_s)
