"""A workspace's recent VRAM use."""

from collections import deque

STEP_S = 5
STEPS = 120
# A jump from under the first part of the limit to over the second, between two looks, is a framework reserving.
JUMP_FROM, JUMP_TO = 0.25, 0.7


class History:
    def __init__(self) -> None:
        self._peaks_mb: deque[int | None] = deque(maxlen=STEPS)
        self._step: int | None = None
        self._last_mb: int | None = None
        self.jumped_to_full = False

    @property
    def peaks_mb(self) -> tuple[int | None, ...]:
        return tuple(self._peaks_mb)

    def add(self, now_s: float, used_mb: int | None, limit_mb: int | None) -> None:
        step = int(now_s // STEP_S)
        self._peaks_mb.extend([None] * (1 if self._step is None else min(step - self._step, STEPS)))
        self._step = step
        if used_mb is None:
            return
        self._peaks_mb[-1] = max(used_mb, self._peaks_mb[-1] or 0)
        if limit_mb:
            was_low = self._last_mb is not None and self._last_mb < JUMP_FROM * limit_mb
            self.jumped_to_full = used_mb > JUMP_TO * limit_mb and (was_low or self.jumped_to_full)
        self._last_mb = used_mb
