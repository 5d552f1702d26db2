"""Starts the service's loops. Each has its own thread, so a hung engine or driver stops only what needs it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..core.errors import LabPodError

PAUSE_AFTER_FAILURE_S = 0.1

log = logging.getLogger(__name__)


class Loop(NamedTuple):
    """A step that is run again and again, with `every_s` between two runs, or less once `due` is set."""

    name: str
    step: Callable[[], object]
    every_s: float
    due: threading.Event | None = None


def start_loops(loops: Iterable[Loop]) -> None:
    """Runs each loop until the process ends."""
    for loop in loops:
        threading.Thread(target=_repeat, args=[loop], name=f"labpod-{loop.name}", daemon=True).start()


def _repeat(loop: Loop) -> None:
    """Starts the step again whatever ended it. A problem is logged once, however long it lasts."""
    last_problem = None
    while True:
        try:
            loop.step()
            last_problem = None
        except BaseException as error:
            problem = error.detail if isinstance(error, LabPodError) else repr(error)
            if problem != last_problem:
                is_a_bug = not isinstance(error, LabPodError)
                log.error("The %s loop failed, and starts again. %s", loop.name, problem, exc_info=is_a_bug)
            last_problem = problem
            time.sleep(PAUSE_AFTER_FAILURE_S)
        if loop.due:
            loop.due.wait(loop.every_s)
            loop.due.clear()
        elif loop.every_s:
            time.sleep(loop.every_s)
