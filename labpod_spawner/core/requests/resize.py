"""Decides whether a running share may have another size, and which RAM goes with that."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from .. import typed
from ..errors import Busy, Clash, Refused, WrongValue
from ..limits.admission import limits_for
from ..limits.caps import share_allowance
from ..placement.devices import capped
from ..placement.grant import Defaults, Grant, Limits
from ..placement.inventory import Card
from ..placement.obstacles import held_back
from ..placement.pool import Pool, least_share_mb
from ..status.workload import Refusal
from ..wording.figures import listed, mb, quoted
from ..wording.reasons import in_words
from .request import MIN_SHARE_MB, Request, option_name, parse_request

KEYS = ("gpu_memory_mb", "compute_percent")
# The cell that was refused usually goes on to allocate more.
HEADROOM = 1.25


class ShareSize(NamedTuple):
    """A share's grant and limits at one size."""

    grant: Grant
    limits: Limits

    @property
    def memory_mb(self) -> int:
        """Its VRAM cap."""
        return self.grant.vram_limit_mb or 0

    def with_ram(self, memory_mb: int) -> "ShareSize":
        """Returns it with this RAM. It remembers the RAM that it should have had, if that is another."""
        wanted_mb = self.limits.wanted_memory_mb or self.limits.memory_mb
        missed_mb = None if wanted_mb == memory_mb else wanted_mb
        return self._replace(limits=replace(self.limits, memory_mb=memory_mb, wanted_memory_mb=missed_mb))


@dataclass(frozen=True)
class Figure:
    """One figure of a resize: the new value, or how much is added to the old one. By default it stays."""

    amount: int = 0
    is_relative: bool = True

    def applied_to(self, old: int) -> int:
        """Returns the new value."""
        return old + self.amount if self.is_relative else self.amount


@dataclass(frozen=True)
class Change:
    """What a resize asks for."""

    memory_mb: Figure
    compute_percent: Figure


def parse_change(options: Mapping[str, object]) -> Change:
    """Returns the figures of a resize. One with a sign, such as "+4GB", counts from the share's size."""
    figures: dict[str, Figure] = {}
    for typed_key, value in options.items():
        if (key := option_name(typed_key)) not in KEYS:
            raise Refused(f"A resize cannot change {quoted(typed_key)}. It takes {listed(KEYS)}.")
        if (figure := _read_figure(key, value)) and figures.setdefault(key, figure) != figure:
            raise Refused(f"{key} is given twice. Give one.")
    if not figures:
        raise Refused("Give a new VRAM cap (gpu_memory_mb), a new compute share (compute_percent), or both.")
    return Change(*(figures.get(key, Figure()) for key in KEYS))


def _read_figure(key: str, value: object) -> Figure | None:
    sign, step = typed.signed(value)
    if not sign:
        amount = getattr(parse_request({key: value, "gpu_mode": "shared"}), key)
        return Figure(amount, is_relative=False) if amount else None
    with suppress(ValueError):
        if key == "compute_percent":
            return Figure(sign * typed.percent(step))
        # Whoever types +4 does not mean 4 MB.
        if str(step)[-1:].isalpha():
            return Figure(sign * typed.megabytes(step, 1))
    example = "+10% or -10%" if key == "compute_percent" else "+4GB or -512MB"
    problem = f"A change must have a size and a unit, such as {example}."
    raise WrongValue(f"{key} cannot be {quoted(value)}. {problem}", key, problem)


def largest_now(grant: Grant, pool: Pool) -> tuple[int, int]:
    """Returns the most VRAM in MB and compute percent that a share could have now. `pool` must not hold the share."""
    room_mb, room_percent = pool.share_room(_card_of(grant, pool))
    left_mb, left_percent = share_allowance(pool)
    return (
        max(grant.vram_limit_mb or 0, capped(room_mb, left_mb)),
        max(grant.compute_percent or 0, capped(min(100, room_percent), left_percent)),
    )


def size_to_offer(grant: Grant, refusal: Refusal, pool: Pool) -> int | None:
    """Returns a cap in MB under which a refused allocation would work, or None if none fits now."""
    needed_mb = (grant.vram_limit_mb or 0) + refusal.asked_mb - refusal.left_mb
    with suppress(Busy):
        most_mb, _ = largest_now(grant, pool)
        if needed_mb <= most_mb:
            return min(most_mb, math.ceil(needed_mb * HEADROOM / 1024) * 1024)
    return None


def resize(old: ShareSize, change: Change, request: Request, pool: Pool, defaults: Defaults) -> ShareSize:
    """Returns the new size. Raises Refused if it could never be had, and Busy if it cannot be now.

    `request` is what the workspace was started with, and `pool` must not hold its grant.
    """
    card, old_percent = _card_of(old.grant, pool), old.grant.compute_percent or 0
    memory_mb = change.memory_mb.applied_to(old.memory_mb)
    percent = change.compute_percent.applied_to(old_percent)
    if memory_mb < min(old.memory_mb, MIN_SHARE_MB) or percent < 1:
        raise Refused(
            f"It has {mb(old.memory_mb)} with {old_percent}% compute, and cannot shrink by that much. "
            f"A share keeps at least {mb(least_share_mb(card))} with 1%."
        )
    ever_mb = max(old.memory_mb, capped(card.usable_mb, pool.policy.max_gpu_memory_mb))
    ever_percent = max(
        old_percent, capped(min(100, pool.policy.card_percent), pool.policy.max_compute_percent)
    )
    asked = f"You asked for {mb(memory_mb)} with {percent}% compute"
    if memory_mb > ever_mb or percent > ever_percent:
        raise Refused(f"{asked}, and the most allowed on this card is {mb(ever_mb)} with {ever_percent}%.")
    if memory_mb < min(old.memory_mb, least_share_mb(card)):
        raise Refused(
            f"{asked}, and CUDA itself takes {mb(least_share_mb(card))} in each program on this GPU."
        )
    most_mb, most_percent = largest_now(old.grant, pool)
    if memory_mb > most_mb or percent > most_percent:
        left_mb, left_percent = share_allowance(pool)
        is_own = capped(memory_mb, left_mb) < memory_mb or capped(percent, left_percent) < percent
        why = (
            "Your other shares count towards your limit."
            if is_own
            else in_words(held_back(pool, [card], "shared"))
        )
        raise Clash(
            f"{asked}, and the most that fits now is {mb(most_mb)} with {most_percent}%. {why}".rstrip(),
            max_gpu_memory_mb=most_mb,
            max_compute_percent=most_percent,
        )
    part = memory_mb / card.usable_mb / pool.inventory.card_count
    grant = replace(
        old.grant,
        vram_limit_mb=memory_mb,
        compute_percent=percent,
        machine_part=part,
        card_part=pool.part_of_card(card, memory_mb, percent),
    )
    return _with_following_ram(old, grant, request, pool, defaults)


def _with_following_ram(
    old: ShareSize, grant: Grant, request: Request, pool: Pool, defaults: Defaults
) -> ShareSize:
    """Returns the size with the RAM that a start would get. No engine can change /dev/shm in a running container."""
    wanted_mb = defaults.limits(request, grant).memory_mb
    usual_mb = defaults.limits(request, old.grant).memory_mb
    # A take or an earlier GPU may have brought more than goes with the share, and programs count on that.
    has_own_mb = not old.limits.wanted_memory_mb and old.limits.memory_mb > usual_mb
    if wanted_mb == usual_mb or (has_own_mb and wanted_mb <= old.limits.memory_mb):
        return ShareSize(grant, old.limits)
    ram_mb = min(wanted_mb, old.limits.memory_mb)
    with suppress(Busy, Refused):
        ram_mb = max(ram_mb, limits_for(request, grant, pool, defaults).memory_mb)
    limits = replace(old.limits, wanted_memory_mb=wanted_mb, kept_shm_mb=old.limits.shm_mb)
    return ShareSize(grant, limits).with_ram(ram_mb)


def check_use(memory_mb: int, used_mb: int) -> None:
    """Raises Busy if a share holds more than the cap that it would shrink to."""
    if used_mb > memory_mb:
        raise Clash(
            f"You asked for {mb(memory_mb)}, and {mb(used_mb)} is in use. Shut down a kernel or free memory "
            "first. PyTorch keeps what you delete until torch.cuda.empty_cache().",
            vram_used_mb=used_mb,
        )


def _card_of(grant: Grant, pool: Pool) -> Card:
    if grant.cards[0] not in pool.inventory.by_uuid:
        raise Clash("Its GPU is not answering, so its size cannot change now. Please tell your admin.")
    return pool.inventory.by_uuid[grant.cards[0]][0]
