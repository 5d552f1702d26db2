"""Lets only so many containers boot at a time: one for each core but one, which the Hub needs to answer promptly."""

import threading
import time

from ...core.errors import Cancelled

# A boot that takes longer is waiting for something else, and must not hold up the others.
HOLD_AT_MOST_S = 10
LOOK_AGAIN_S = 0.5


class BootSlots:
    """Gives slots to grants in the order in which they ask. Its length is the number that are booting."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._changed = threading.Condition()
        self._waiting: list[str] = []
        self._taken_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._taken_at)

    def take(self, grant_id: str, abort: threading.Event) -> None:
        """Waits for a slot. Raises Cancelled if `abort` is set first."""
        with self._changed:
            self._waiting.append(grant_id)
            try:
                while self._waiting.index(grant_id) >= self._free():
                    if abort.is_set():
                        raise Cancelled
                    self._changed.wait(LOOK_AGAIN_S)
                self._taken_at[grant_id] = time.monotonic()
            finally:
                self._waiting.remove(grant_id)

    def give_back(self, grant_id: str) -> None:
        """Frees a grant's slot, if it has one."""
        with self._changed:
            self._taken_at.pop(grant_id, None)
            self._changed.notify_all()

    def _free(self) -> int:
        return self._most - sum(time.monotonic() - at < HOLD_AT_MOST_S for at in self._taken_at.values())
