"""A sweep's tasks: their indices in Slurm's spellings, their ids, and the count of how they ended.

The spellings are those of --array in https://slurm.schedmd.com/sbatch.html
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ..errors import Refused
from ..wording.figures import quoted

MOST_TASKS = 10_000
MAX_ARRAY_CHARS = 100_000
_PART = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?")
_SPELLINGS = "It takes indices such as 0-19, 1,4,7 or 0-100:10, and %3 after them runs 3 at a time."


class Sweep(NamedTuple):
    """The indices in rising order, and how many tasks may run or wait at once."""

    indices: tuple[int, ...]
    at_once: int | None = None

    def __str__(self) -> str:
        spans = (
            [it for _, it in run] for _, run in groupby(enumerate(self.indices), lambda it: it[1] - it[0])
        )
        text = ",".join(f"{it[0]}-{it[-1]}" if len(it) > 1 else str(it[0]) for it in spans)
        return f"{text}%{self.at_once}" if self.at_once else text

    def only(self, indices: Iterable[int]) -> "Sweep":
        """Returns the same sweep with other indices."""
        return self._replace(indices=tuple(sorted(indices)))


@dataclass(frozen=True)
class Tally:
    """How far a sweep has come. Its first `made` indices have been given rows, and the rest are counts of ends."""

    made: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    started_at: float | None = None


def task_id(number: int, index: int) -> str:
    """Returns a task's id."""
    return f"{number}_{index}"


def split_id(job_id: str) -> tuple[int, int | None]:
    """Returns a job's number and, if it is a task, its index."""
    number, _, index = job_id.partition("_")
    return int(number), int(index) if index else None


def as_job_id(typed: object) -> str | None:
    """Returns the id of a job or a task in its one spelling, or None if this is none."""
    found = re.fullmatch(r"#?([0-9]{1,17})(?:_([0-9]{1,9}))?", _plain(typed))
    return found and "_".join(str(int(each)) for each in found.groups() if each)


def clean_array(given: object) -> str:
    """Returns a submission's `array` as it is stored, or raises Refused."""
    if isinstance(given, list):
        given = ",".join(map(str, given[: MOST_TASKS + 1]))
    if len(text := _plain(given)) > MAX_ARRAY_CHARS:
        raise Refused(f"array may have {MAX_ARRAY_CHARS:,} characters. {_SPELLINGS}")
    text = re.sub(r" ?([-:,%]) ?", r"\1", re.sub(r"[\u2013\u2014\u2212]|\.\.", "-", text.strip("[]{}")))
    sweep_of(text)
    return text


@lru_cache(maxsize=32)
def sweep_of(array: str) -> Sweep:
    """Returns the sweep in a clean `array`. Raises Refused if it is none, or has too many tasks."""
    parts, percent, at_once = array.partition("%")
    wrong = f"array cannot be {quoted(array)}."
    if percent and not re.fullmatch(r"0*[1-9][0-9]{0,8}", at_once):
        raise Refused(f"{wrong} After % comes how many run at a time, which is 1 or more.")
    spans = []
    for part in parts.removesuffix(",").split(","):
        if not (found := _PART.fullmatch(part)):
            raise Refused(f"{wrong} {_SPELLINGS}")
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if last < first or not step:
            raise Refused(
                f"{wrong} In {part}, " + ("the first is above the last." if step else "the step is 0.")
            )
        spans.append(range(first, last + 1, step))
    if (count := sum(map(len, spans))) > MOST_TASKS:
        raise Refused(f"{wrong} That is {count:,} tasks, and a sweep may have {MOST_TASKS:,}.")
    return Sweep(tuple(sorted(set().union(*spans))), int(at_once) if percent else None)


def _plain(typed: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(typed)).split())
