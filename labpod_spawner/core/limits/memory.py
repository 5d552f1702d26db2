"""How much of one machine's RAM a request gets.

Jobs count by their limits, and workspaces by what they use. So a job may have to wait, and a workspace never does.
"""

import math
from dataclasses import dataclass

from ..errors import Busy, WrongValue
from ..requests.request import MIN_MEMORY_GB, Request
from ..wording.reasons import Reason, because

# For the Hub, its proxy, Podman and the system.
KEPT_MB, KEPT_PART = 2048, 0.05
# Jobs always leave this much of the budget, so that people can open an editor.
WORKSPACES_PART = 1 / 16
# A job waits for other jobs rather than start with less than this of its default.
LEAST_OF_DEFAULT = 1 / 4
STEPS = 64


@dataclass(frozen=True)
class Ram:
    """The RAM that all workspaces and jobs may use together, and how much of it the workspaces count for."""

    budget_mb: int
    workspaces_mb: int = 0

    @property
    def most_mb(self) -> int:
        """The largest limit that one workspace or job can have."""
        return self.budget_mb - math.ceil(self.budget_mb * WORKSPACES_PART)

    @property
    def for_jobs_mb(self) -> int:
        """What the limits of all jobs may add up to now."""
        return max(0, min(self.most_mb, self.budget_mb - self.workspaces_mb))


class LacksRam(Busy):
    """A job has its devices, and waits until the other jobs' RAM limits come to `most_for_others_mb` at most."""

    def __init__(self, lack: Reason, most_for_others_mb: int) -> None:
        super().__init__(lack)
        self.most_for_others_mb = most_for_others_mb


def budget_mb(host_mb: int, total_gb: float | None) -> int:
    """Returns the RAM for all workspaces and jobs together. `total_gb` is the admin's own figure, if there is one."""
    if total_gb:
        return min(host_mb, math.floor(total_gb * 1024))
    return host_mb - min(host_mb // 3, KEPT_MB + math.floor(host_mb * KEPT_PART))


def counted_mb(used_mb: int, before_mb: int, budget: int) -> int:
    """Returns what workspaces that use this much count for. It moves in steps, since each change makes a new pass."""
    step_mb = max(1, budget // STEPS)
    if used_mb <= before_mb < used_mb + 2 * step_mb:
        return before_mb
    return math.ceil(max(used_mb, budget * WORKSPACES_PART) / step_mb) * step_mb


def limit_mb(
    request: Request, wanted_mb: int, ram: Ram, jobs_mb: int | None, *, by_admin: bool, cards_part: float = 1
) -> int:
    """Returns the RAM limit for a request that would like `wanted_mb`, or raises as `admit` does.

    `jobs_mb` is the sum of the other jobs' limits, and None if the request is a workspace's. `cards_part` is how many
    of the machine's cards it has whole, as a fraction.
    """
    if request.memory_gb and wanted_mb > ram.most_mb:
        problem = f"The most that fits on this machine is {math.floor(ram.most_mb / 102.4) / 10:g} GB."
        raise WrongValue(f"memory_gb cannot be {request.memory_gb:g}. {problem}", "memory_gb", problem)
    if jobs_mb is None:
        return min(wanted_mb, ram.most_mb)
    alone_mb = ram.for_jobs_mb
    left_mb = max(0, alone_mb - jobs_mb)
    least_mb = wanted_mb
    if not request.memory_gb:
        # Workspaces may stay for weeks, so a default never waits for them while a program could run at all.
        usual_mb = wanted_mb if by_admin else math.floor(wanted_mb * LEAST_OF_DEFAULT)
        least_mb = min(wanted_mb, max(int(MIN_MEMORY_GB * 1024), min(usual_mb, alone_mb)))
        # The first jobs must not take the RAM that the other cards need.
        wanted_mb = min(wanted_mb, max(least_mb, math.floor(alone_mb * cards_part)))
    if left_mb < least_mb:
        lack = because("job_ram", needs_mb=least_mb, left_mb=left_mb, for_workspaces=alone_mb < least_mb)
        raise LacksRam(lack, alone_mb - least_mb)
    return min(wanted_mb, left_mb)
