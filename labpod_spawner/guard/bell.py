"""Wakes the service when a program of any workspace begins to wait for its GPU."""

import os
import select
import time
import weakref
from contextlib import suppress
from pathlib import Path

from .files import make_bell

# A workspace that rings without end cannot keep the service busy.
SHORTEST_GAP_S = 0.02
PIPE_BYTES = 65536


class Bell:
    """The service's end of the pipe that all workspaces on demand share. A ring says only that it is time to look."""

    def __init__(self, cards_dir: Path) -> None:
        # With no writer, a pipe would always be ready to read.
        self._pipe = os.open(make_bell(cards_dir), os.O_RDWR | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self._pipe)
        self._woke_s = 0.0

    def wait(self, most_s: float) -> None:
        """Waits for this long, or until the bell has rung since the last wait."""
        time.sleep(max(0, min(most_s, self._woke_s + SHORTEST_GAP_S - time.monotonic())))
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        if poll.poll(most_s * 1000):
            self._woke_s = time.monotonic()
            with suppress(BlockingIOError):
                os.read(self._pipe, PIPE_BYTES)
