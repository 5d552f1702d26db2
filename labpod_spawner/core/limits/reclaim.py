"""When a workspace is warned that its GPU will be taken back, and when it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .. import typed
from ..errors import Refused
from ..wording.figures import duration, quoted, time_left
from ..wording.reasons import Reason, because
from .policy import Policy

Clock = Literal["idle", "unused", "lease", "unopened"]
# Where the admin has set no limit.
MAX_KEEP_S = 365 * 86400


@dataclass(frozen=True)
class GrantTimes:
    """How long a grant has been idle and leased, and whether someone waits for it.

    `unopened` marks a start from the queue that its owner has not yet touched. Its owner has asked that it is not
    stopped as idle for `kept_s` more. Only a GPU that a program asked for has `unused_s`, in which it has done no work.
    """

    idle_s: float
    leased_s: float
    someone_waits: bool
    unopened: bool = False
    kept_s: float = -math.inf
    unused_s: float | None = None


@dataclass(frozen=True)
class Deadline:
    """When a workspace will lose its GPU, and why."""

    reason: Clock
    at_s: float

    def warning(self, now_s: float, *, stays: bool) -> Reason:
        """Returns the notice for the owner beforehand. If the workspace `stays`, only its GPU goes."""
        code = "lease_warning" if self.reason == "lease" else "idle_warning"
        return because(code, left_s=time_left(self.at_s - now_s), stays=stays)

    def explanation(self, policy: Policy, *, stays: bool) -> Reason:
        """Returns the reason for the stop, or for the release if the workspace `stays`."""
        idle, lease, unopened = (
            ("gpu_idle", "gpu_lease", "gpu_unopened") if stays else ("idle", "lease", "unopened")
        )
        return {
            "idle": because(idle, timeout_s=policy.idle_gpu_timeout),
            "unused": because("gpu_unused_while_wanted", timeout_s=policy.unused_gpu_s),
            "lease": because(lease, lease_s=policy.max_lease),
            "unopened": because(unopened),
        }[self.reason]


def parse_keep(value: object, policy: Policy) -> float:
    """Reads how long an owner asks to keep an idle workspace, in seconds, or raises Refused."""
    try:
        length_s = typed.seconds(value)
    except ValueError as error:
        raise Refused(f"The time to keep it for must be {error}, and not {quoted(value)}.") from None
    if length_s > (most_s := policy.max_keep or MAX_KEEP_S):
        raise Refused(
            f"You asked to keep it for {duration(length_s)}, and the most is {duration(most_s)}. "
            "Ask for that now, and again later."
        )
    return length_s


def usual_keep_s(policy: Policy) -> float:
    """Returns the time that the buttons offer: an hour, or as much of it as is allowed."""
    return min(3600, policy.max_keep or 3600)


def deadlines(policy: Policy, times: GrantTimes, warned: Sequence[Deadline], now_s: float) -> list[Deadline]:
    """Returns the deadlines that are near enough to warn of, earliest first.

    However late a warning comes, it runs for its full time.
    """
    known = {deadline.reason: deadline for deadline in warned}
    clocks: dict[Clock, tuple[float | None, float]] = {}
    if times.someone_waits or not policy.lease_only_when_waiting:
        clocks["lease"] = policy.max_lease, times.leased_s
    if times.someone_waits and times.unused_s is not None:  # It is never later than the idle clock.
        clocks["unused"] = policy.unused_gpu_s, min(times.unused_s, policy.unused_gpu_s - times.kept_s)
    elif times.someone_waits or not policy.idle_only_when_waiting:
        clocks["idle"] = (
            policy.idle_gpu_timeout,
            min(times.idle_s, (policy.idle_gpu_timeout or 0) - times.kept_s),
        )
    if times.someone_waits and times.unopened and times.idle_s >= policy.unopened_timeout:
        return [Deadline("unopened", now_s)]
    found = []
    for reason, (limit_s, gone_s) in clocks.items():
        if limit_s and gone_s >= limit_s - (notice_s := policy.warning_s(limit_s)):
            found.append(known.get(reason) or Deadline(reason, now_s + notice_s))
    return sorted(found, key=lambda deadline: deadline.at_s)
