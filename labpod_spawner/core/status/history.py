"""A workspace's recent VRAM use."""

from collections.abc import Sequence
from itertools import groupby

STEP_S = 5
STEPS = 120
# A jump from under the first part of the limit to over the second, between two looks, is a framework reserving.
JUMP_FROM, JUMP_TO = 0.25, 0.7


class History:
    """One workspace's peak VRAM use in each of the last STEPS steps of time."""

    def __init__(self) -> None:
        self.peaks_mb: tuple[int | None, ...] = ()
        self.peak_mb: int | None = None
        self._step: int | None = None
        self._last_mb: int | None = None
        self.jumped_to_full = False

    def add(self, now_s: float, used_mb: int | None, limit_mb: int | None) -> None:
        """Records one reading. A `used_mb` of None means that the use is unknown."""
        step = int(now_s // STEP_S)
        if (step, used_mb) == (self._step, self._last_mb) and self.peaks_mb[-1] is not None:
            return
        peaks_mb = [*self.peaks_mb, *[None] * (1 if self._step is None else min(step - self._step, STEPS))]
        self._step = step
        if used_mb is not None:
            peaks_mb[-1] = max(used_mb, peaks_mb[-1] or 0)
            if limit_mb:
                was_low = self._last_mb is not None and self._last_mb < JUMP_FROM * limit_mb
                self.jumped_to_full = used_mb > JUMP_TO * limit_mb and (was_low or self.jumped_to_full)
            self._last_mb = used_mb
        self.peaks_mb = tuple(peaks_mb[-STEPS:])
        self.peak_mb = max(set(self.peaks_mb) - {None}, default=None)  # type: ignore[type-var]


def outline(peaks_mb: Sequence[float | None], limit_mb: int, width: int = STEPS) -> str:
    """Returns the peaks as an SVG path, so many steps wide and 100 high, with the latest step on the right."""
    left, bars = width - len(peaks_mb), []
    for peak_mb, steps in groupby(peaks_mb):
        width = len(list(steps))
        if peak_mb:
            bars.append(f"M{left} 100h{width}v-{100 * peak_mb / limit_mb:.1f}h-{width}z")
        left += width
    return "".join(bars)
