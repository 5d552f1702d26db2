"""The limits on what one user holds at once. A new one goes here, with a figure in `Load` and a setting in `Policy`.

Each check raises Busy with `own_limit`, so a ticket that it holds up keeps no card from anyone.
"""

import math
from dataclasses import replace
from functools import partial

from ..errors import Busy
from ..jobs.job import MOST_CPU_JOBS
from ..placement.grant import Grant, Limits
from ..placement.pool import Pool
from ..requests.request import MIN_CPUS, MIN_MEMORY_GB, Request
from ..wording.reasons import because

# On GPUs. Placement asks before it chooses, since a size may have another way to be served.


def check_cards(pool: Pool, count: int) -> None:
    """Checks the cap on whole cards."""
    held, cap = pool.mine.whole, pool.policy.max_gpu_count
    if cap is not None and held + count > cap:
        raise Busy(because("own_cards", count=count, held=held, limit=cap), own_limit=True)


def check_slices(pool: Pool, profile: str | None) -> None:
    """Checks the cap on slices."""
    held, cap = pool.mine.slices, pool.policy.max_mig_slices
    if cap is not None and held >= cap:
        raise Busy(because("own_slices", profile=profile, held=held, limit=cap), own_limit=True)


def check_share(pool: Pool, vram_mb: int, percent: int) -> None:
    """Checks the caps on shares."""
    (left_mb, left_percent), policy = share_allowance(pool), pool.policy
    asked = partial(because, vram_mb=vram_mb, percent=percent)
    if left_percent is not None and percent > left_percent:
        raise Busy(asked("own_compute", left=left_percent, limit=policy.max_compute_percent), own_limit=True)
    if left_mb is not None and vram_mb > left_mb:
        raise Busy(asked("own_vram", left_mb=left_mb, limit_mb=policy.max_gpu_memory_mb), own_limit=True)


def share_allowance(pool: Pool) -> tuple[int | None, int | None]:
    """Returns what the user's shares leave of their caps, in MB and percent."""
    mine, policy = pool.mine, pool.policy
    return left_of(policy.max_gpu_memory_mb, mine.vram_mb), left_of(policy.max_compute_percent, mine.percent)


def left_of(cap: int | None, held: int) -> int | None:
    """Returns how much of the cap is left, or None if there is no cap."""
    return None if cap is None else max(0, cap - held)


# On all else, once the devices are chosen.


def within_caps(request: Request, grant: Grant, limits: Limits, pool: Pool) -> Limits:
    """Checks the other caps. A figure that the user did not choose is cut to what their other work leaves.

    With no `cpu_limit` to go by, a workspace gets half of the CPUs that are left, so that another can start.
    """
    policy, mine = pool.policy, pool.mine
    if pool.is_for_job and not grant.cards and mine.cpu_jobs >= MOST_CPU_JOBS:
        raise Busy(because("own_cpu_jobs", limit=MOST_CPU_JOBS), own_limit=True)
    if policy.max_memory_gb and math.isfinite(policy.max_memory_gb):
        left_mb = int(policy.max_memory_gb * 1024) - mine.memory_mb
        if left_mb < (limits.memory_mb if request.memory_gb else MIN_MEMORY_GB * 1024):
            raise Busy(
                because("own_ram", left_mb=max(0, left_mb), limit_gb=policy.max_memory_gb), own_limit=True
            )
        limits = replace(limits, memory_mb=min(limits.memory_mb, left_mb - left_mb % 2))
    if policy.max_cpus and math.isfinite(policy.max_cpus):
        left = round(policy.max_cpus - mine.cpus, 6)
        if left < (request.cpus or MIN_CPUS):
            raise Busy(because("own_cpus", left=max(0, left), limit=policy.max_cpus), own_limit=True)
        limits = replace(limits, cpus=min(limits.cpus or max(MIN_CPUS, round(left / 2, 2)), left))
    return limits


def check_held(pool: Pool, grant: Grant, limits: Limits) -> None:
    """Checks all caps for a job that runs already, and is not counted in the pool."""
    if grant.mode == "whole":
        check_cards(pool, len(grant.cards))
    elif grant.mode == "mig":
        check_slices(pool, grant.mig_profile)
    else:
        check_share(pool, grant.vram_limit_mb or 0, grant.compute_percent or 0)
    within_caps(Request(memory_gb=limits.memory_mb / 1024, cpus=limits.cpus), grant, limits, pool)
