"""What one check found."""

from dataclasses import dataclass
from typing import Literal, get_args

Status = Literal["passed", "warning", "failed", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass(frozen=True)
class Finding:
    """The result of one check. A failure or a warning has a `fix`."""

    name: str
    status: Status
    detail: str
    fix: str | None = None


def remark(name: str, text: str) -> Finding:
    """Turns a warning for the log into a finding. Its first sentence says what is wrong, and the rest what to do."""
    detail, _, fix = text.partition(". ")
    return Finding(name, "warning", f"{detail}.", fix)
