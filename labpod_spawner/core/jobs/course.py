"""A job's figures over time, in a fixed amount of room."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple

from .needs import Needs, most

MOST_POINTS = 240


class Point(NamedTuple):
    """One step of time: the most VRAM and RAM, and the GPU's mean work. What is not known is None."""

    vram_mb: int | None = None
    memory_mb: int | None = None
    busy_percent: float | None = None

    def joined(self, later: "Point", its_part: float) -> "Point":
        """Returns one point for both. `its_part` is the later one's part of their time."""
        busy = later.busy_percent if self.busy_percent is None else self.busy_percent
        if busy is not None and later.busy_percent is not None:
            busy = round(busy + its_part * (later.busy_percent - busy), 2)
        return Point(most(self.vram_mb, later.vram_mb), most(self.memory_mb, later.memory_mb), busy)


@dataclass
class Course:
    """The `points` of all attempts, one for each `step_s` of running time. `needs` are of the attempt that is `run`."""

    format: int = 1
    run: str = ""
    needs: Needs = field(default_factory=Needs)
    ran_s: float = 0
    step_s: int = 1
    points: list[Point] = field(default_factory=list)

    def add(self, point: Point, after_s: float) -> None:
        """Adds a reading, which stands for the time since the one before."""
        is_known = point.busy_percent is not None
        self.needs += Needs(*point[:2], after_s * (point.busy_percent or 0) / 100, after_s * is_known)
        self.ran_s += after_s
        while self.ran_s >= MOST_POINTS * self.step_s:
            pairs = zip_longest(self.points[::2], self.points[1::2], fillvalue=Point())
            self.step_s, self.points = 2 * self.step_s, [first.joined(second, 0.5) for first, second in pairs]
        self.points += [point] * (int(self.ran_s // self.step_s) + 1 - len(self.points))
        self.points[-1] = self.points[-1].joined(point, after_s / (self.ran_s % self.step_s + after_s or 1))

    def for_run(self, run_id: str) -> "Course":
        """Returns it to go on with in this run."""
        return self if run_id == self.run else replace(self, run=run_id, needs=Needs())
