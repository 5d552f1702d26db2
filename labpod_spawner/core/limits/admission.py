"""Everything that a start must pass: the devices, then RAM and CPUs."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..errors import Busy, Refused, WrongValue
from ..placement.grant import Defaults, Grant, Limits, check_choices
from ..placement.pool import Pool
from ..requests.picker import pick
from ..requests.request import Request
from ..reservations.calendar import Departure
from ..wording.figures import gb
from ..wording.reasons import because
from .caps import within_caps
from .memory import limit_mb
from .policy import part_of


class Admission(NamedTuple):
    """What a start gets, and the pool that it is from. With `leaves`, a reservation will need its devices."""

    grant: Grant
    limits: Limits
    pool: Pool
    nearest: bool = False
    leaves: Departure | None = None


def admit(request: Request, pool: Pool, defaults: Defaults) -> Admission:
    """Returns what a request gets. Raises Refused if it can never be granted, and Busy if it cannot be now."""
    check_choices(request, pool.policy, defaults)
    picked = sized_as = pick(request, pool)
    if request.on_demand:  # It has the RAM that goes with its GPU, unless the driver cannot say what that is.
        with suppress(Busy):
            sized_as = pick(request.at_once, pool.idle())
    return Admission(
        picked.grant, limits_for(request, sized_as.grant, pool, defaults), pool, sized_as.nearest
    )


def limits_for(request: Request, grant: Grant, pool: Pool, defaults: Defaults) -> Limits:
    """Returns the RAM and CPUs that go with a grant, or raises as `admit` does."""
    if pool.inventory.host_memory_mb:
        defaults = replace(defaults, host_memory_mb=pool.inventory.host_memory_mb)
    uncapped = _on_its_node(defaults, grant, pool).limits(request, grant)
    limits = within_caps(request, grant, uncapped, pool)
    if ram := pool.inventory.ram:
        by_admin = bool(defaults.memory_mb)
        cards_part = grant.machine_part if grant.mode == "whole" else 1
        jobs_mb = pool.everyones.jobs_memory_mb if pool.is_for_job else None
        fitting_mb = limit_mb(
            request, limits.memory_mb, ram, jobs_mb, by_admin=by_admin, cards_part=cards_part
        )
        if fitting_mb < limits.memory_mb:
            limits = replace(limits, memory_mb=fitting_mb - fitting_mb % 2)
    if (overcommit := pool.policy.memory_overcommit) and defaults.host_memory_mb:
        most_mb = part_of(defaults.host_memory_mb, overcommit)
        if limits.memory_mb > most_mb:
            problem = (
                f"It needs {gb(limits.memory_mb)} of RAM, and this machine offers {gb(most_mb)}. "
                "Choose less, or tell your admin."
            )
            raise WrongValue(problem, "memory_gb" if request.memory_gb else "size", problem)
        if limits.memory_mb > (left_mb := most_mb - pool.everyones.memory_mb):
            raise Busy(because("no_ram", memory_mb=limits.memory_mb, free_mb=max(0, left_mb)))
    return limits


def _on_its_node(defaults: Defaults, grant: Grant, pool: Pool) -> Defaults:
    """Returns the defaults as if every node had as much RAM for each card as the granted one."""
    card, _ = pool.inventory.by_uuid.get(grant.cards[0] if grant.cards else "", (None, None))
    if card and card.host_memory_mb:
        return replace(defaults, host_memory_mb=card.host_memory_mb * pool.inventory.card_count)
    return defaults


def is_no_larger(request: Request, than: Request, pool: Pool, defaults: Defaults) -> bool:
    """Tells whether a request is for a GPU, and would get no more of anything than another, whose place it may take."""

    def amounts(each: Request) -> tuple[float, ...]:
        grant, limits, *_ = admit(each, pool.idle(), defaults)
        # A slice has as much of its card's compute as of its memory.
        compute = grant.compute_percent or 100 * grant.machine_part * pool.inventory.card_count
        return (
            grant.machine_part,
            grant.vram_limit_mb or 0,
            compute,
            limits.memory_mb,
            limits.cpus or math.inf,
        )

    try:
        mine, theirs = amounts(request), amounts(than)
    except (Busy, Refused):
        return False
    return request.wants_gpu and all(first <= second for first, second in zip(mine, theirs, strict=True))
