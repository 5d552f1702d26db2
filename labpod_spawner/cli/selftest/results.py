"""What a check finds, and how one is run so that its crash or hang costs no other."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ...gpu.contexts import NotMeasured
from .probe import ProbeFailed

Status = Literal["passed", "failed", "skipped", "reported"]
# A machine that is late for more than this part of the time can spoil a measurement.
MOST_LATE = 0.02


@dataclass(frozen=True)
class Result:
    """What one check found. "skipped" proves nothing, and "reported" is a fact that can neither pass nor fail."""

    status: Status
    detail: str
    figures: dict[str, float | bool | None] = field(default_factory=dict)


Check = Callable[[], Result]


class Skipped(Exception):
    """Raised by a check that cannot prove anything on this machine. Its text says why."""


def verdict(held: object, detail: str, **figures: float | bool | None) -> Result:
    """Returns the result of a check that passed if `held`, and otherwise failed."""
    return Result("passed" if held else "failed", detail, figures)


def judge(faults: Mapping[str, object], otherwise: str, **figures: float | bool | None) -> Result:
    """Returns a failure that names each fault that happened, or else a pass that says `otherwise`."""
    found = "; ".join(fault for fault, happened in faults.items() if happened)
    return verdict(not found, found or otherwise, **figures)


def unless_late(result: Result, late_part: float) -> Result:
    """Returns the result, or a skip in place of a failure that a busy machine may have caused."""
    figures = {**result.figures, "late_part": late_part}
    if result.status != "failed" or late_part <= MOST_LATE:
        return Result(result.status, result.detail, figures)
    detail = (
        f"{result.detail}, which proves nothing: this machine kept the test waiting for a CPU {late_part:.0%} of "
        "the time. Run it again when it is quieter"
    )
    return Result("skipped", detail, figures)


def run_check(check: Check, timeout_s: float) -> Result:
    """Runs the check in a thread of its own, and returns its result, or a failure if it crashes or hangs."""
    results = [Result("failed", f"it gave no answer in {timeout_s:.0f} s")]

    def run() -> None:
        try:
            results.append(check())
        except Skipped as reason:
            results.append(Result("skipped", str(reason)))
        except (ProbeFailed, NotMeasured) as error:
            results.append(Result("failed", str(error)))
        except Exception as error:
            results.append(Result("failed", f"the check itself broke: {error!r}"))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(timeout_s)
    return results[-1]
