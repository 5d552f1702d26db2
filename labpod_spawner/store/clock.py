"""The time by which work is stopped and records are deleted. A clock that jumps ahead may be wrong, and come back."""

import time

# A smaller step is an ordinary correction.
JUMP_S = 60
DOUBT_S = 3600


class DoubtingClock:
    """Follows the machine's clock, but takes a jump ahead only once it has lasted for DOUBT_S."""

    def __init__(self) -> None:
        self._ahead_s = time.time() - time.monotonic()
        self._jumped_at: float | None = None
        self.watched_since = time.monotonic()

    def now(self) -> float:
        """Returns a Unix time that has surely been reached."""
        now, ticks = time.time(), time.monotonic()
        if now - ticks > self._ahead_s + JUMP_S:
            self._jumped_at = jumped_at = self._jumped_at or ticks
            if ticks - jumped_at < DOUBT_S:
                return ticks + self._ahead_s
        self._ahead_s, self._jumped_at = now - ticks, None
        return now


_clock = DoubtingClock()


def sure_time() -> float:
    """Returns the time by this process's one DoubtingClock."""
    return _clock.now()


def too_old_before(kept_s: float) -> float:
    """Returns the time before which a record that is kept for so long can be deleted.

    At first nothing can be: a machine may boot with a wrong clock, and set it right soon after.
    """
    return sure_time() - kept_s if time.monotonic() - _clock.watched_since >= DOUBT_S else 0
