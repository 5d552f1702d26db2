"""What one check found."""

from dataclasses import dataclass
from typing import Literal, get_args

Status = Literal["passed", "warning", "failed", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass(frozen=True)
class Finding:
    """A failure or a warning has a `fix`."""

    name: str
    status: Status
    detail: str
    fix: str | None = None
