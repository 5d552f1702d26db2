"""Stops the programs that hold a GPU which is being taken back, as a stop would, and leaves all others alone."""

from __future__ import annotations

import signal
import time

from . import process_kinds as kinds
from . import processes
from .holding import send
from .stop import Stop


def main(arguments: list[str]) -> None:
    """Takes the grace time, and then the pids. The host kills those that are left after that time."""
    deadline, chosen = time.monotonic() + float(arguments[0]), set(map(int, arguments[1:]))
    processes.take_our_name()
    living = processes.living_below({0})
    # torchrun holds no GPU. But it kills the other ranks once one has ended, and may start them all again.
    launchers = {
        each.parent
        for each in living.values()
        if each.pid in chosen and each.parent in living and kinds.is_rank_of(each, living[each.parent])
    }
    chosen |= launchers
    Stop({0}, is_ours=chosen.__contains__).finish(deadline)
    for pid in launchers & processes.pids():
        send(pid, signal.SIGKILL)
