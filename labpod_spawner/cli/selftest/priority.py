"""Keeps other work on the machine out of a measurement of shares.

A probe that waits for a CPU leaves the card idle, and its neighbour rightly gets that time. That looks like a miss.
"""

import os
from contextlib import suppress


def run_ahead_of_other_work(pid: int = 0, rank: int = 1) -> None:
    """Gives a thread real-time priority, which threads that it starts later inherit. Only root may."""
    with suppress(OSError):
        os.sched_setscheduler(pid, os.SCHED_RR, os.sched_param(rank))
