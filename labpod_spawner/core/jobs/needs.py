"""What a job needed, and what to ask for next time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

from ..limits.admission import Admission
from ..requests.request import GPU_KEYS, SIZES
from ..wording.reasons import Reason, because

# Advice leaves this much over a peak, which was sampled and may differ in the next run.
HEADROOM = 1.25
# A smaller size is advised only if it is at most this part of what the job had.
WORTH_SAYING = 0.8
# A shorter job may use its GPU between two readings.
SURELY_UNUSED_S = 60
GB = 1024
Lack = Literal["vram", "ram"]
Options = dict[str, Any]
# Returns what these options would get on an empty machine, or None if they are refused.
Ask = Callable[[Options], Admission | None]


@dataclass(frozen=True)
class Needs:
    """The figures of one attempt, or of several together. One that cannot be known is None.

    `busy_s` is the part of `measured_s` in which its GPU worked. `enough_mb` is the smallest share that would have
    done, or the VRAM of the `enough_size` where no share would, or else what it had. If it ran out, `lacked` says of
    what, and `larger` are the options that give more.
    """

    peak_vram_mb: int | None = None
    peak_memory_mb: int | None = None
    busy_s: float = 0
    measured_s: float = 0
    vram_limit_mb: int | None = None
    memory_limit_mb: int | None = None
    enough_mb: int | None = None
    enough_size: str | None = None
    lacked: Lack | None = None
    larger: Options | None = None

    @property
    def gpu_busy_percent(self) -> int | None:
        """The part of the time in which its GPU worked."""
        return round(100 * self.busy_s / self.measured_s) if self.measured_s else None

    def __add__(self, later: "Needs") -> "Needs":
        return replace(
            later if later.lacked else self,
            enough_size=max(self, later, key=lambda it: it.enough_mb or 0).enough_size,
            busy_s=self.busy_s + later.busy_s,
            measured_s=self.measured_s + later.measured_s,
            **{name: most(it, vars(later)[name]) for name, it in vars(self).items() if name.endswith("_mb")},
        )


def most(first_mb: int | None, second_mb: int | None) -> Any:
    """Returns the larger of two sizes, of which either may be unknown."""
    return second_mb if first_mb is None else max(first_mb, second_mb or 0)


def with_advice(needs: Needs, options: Options, ask: Ask) -> Needs:
    """Adds what would have done to an attempt's figures: a smaller share or size, or more of what it lacked."""
    if needs.lacked:
        return replace(needs, larger=_larger(needs, options, ask))
    if not (needs.peak_vram_mb and needs.vram_limit_mb):
        return needs
    # RAM goes by a share's size, so it must do too. Several cards are asked for to be quick, and not for their memory.
    least_gb, ram_mb = math.ceil(needs.peak_vram_mb * HEADROOM / GB), (needs.peak_memory_mb or 0) * HEADROOM
    shares = (_share(options, size_gb) for size_gb in range(least_gb, needs.vram_limit_mb // GB))
    # On a hub with no shares, a size may be a slice or a smaller card.
    sizes = ({**_beside_the_gpu(options), "size": each} for each in SIZES)
    for each in chain(shares, sizes) if options.get("gpu_count", 1) == 1 else ():
        if (found := ask(each)) and found.limits.memory_mb >= ram_mb:
            gets_mb = found.grant.vram_limit_mb or 0
            if needs.peak_vram_mb * HEADROOM <= gets_mb < needs.vram_limit_mb:
                return replace(needs, enough_mb=gets_mb, enough_size=each.get("size"))
    return replace(needs, enough_mb=needs.vram_limit_mb)


def _beside_the_gpu(options: Options) -> Options:
    return {key: value for key, value in options.items() if key not in GPU_KEYS}


def _share(options: Options, size_gb: int) -> Options:
    kept: Options = {key: options[key] for key in ("gpu_model", "compute_percent") if key in options}
    return {**_beside_the_gpu(options), **kept, "gpu_mode": "shared", "gpu_memory_mb": size_gb * GB}


def _larger(needs: Needs, options: Options, ask: Ask) -> Options | None:
    """Returns the first options that give half as much again of what it lacked, or else those that give the most."""
    had_mb = (needs.vram_limit_mb if needs.lacked == "vram" else needs.memory_limit_mb) or 0
    offers = []
    for each in _candidates(needs, options, had_mb):
        if found := ask(each):
            gets_mb = (found.grant.vram_limit_mb if needs.lacked == "vram" else found.limits.memory_mb) or 0
            # A program that was written for one card has no use for two.
            if gets_mb > had_mb and len(found.grant.devices) <= options.get("gpu_count", 1):
                offers.append((min(gets_mb, 1.5 * had_mb), each))
    return max(offers, key=lambda offer: offer[0])[1] if offers else None


def _candidates(needs: Needs, options: Options, had_mb: int) -> Iterator[Options]:
    more_gb = [math.ceil(had_mb * times / GB) for times in (2, 1.5, 1.25)]
    if needs.lacked == "ram":
        yield from ({**options, "memory_gb": each} for each in more_gb)
    elif options.get("gpu_mode") == "shared":
        yield from (_share(options, each) for each in more_gb)
    if options.get("gpu_mode") != "none":
        yield from ({**_beside_the_gpu(options), "size": each} for each in SIZES)
        yield from (_share(_beside_the_gpu(options), each) for each in more_gb if needs.lacked == "vram")


def as_flags(options: Options) -> str:
    """Returns the flags of `labpod run` that ask for this much GPU memory and RAM."""
    spelled = {
        "size": "--size {}",
        "gpu_count": "--gpus {}",
        "gpu_memory_mb": "--memory {:g}GB",
        "memory_gb": "--ram {:g}GB",
    }
    sizes = {**options, **({"gpu_memory_mb": it / GB} if (it := options.get("gpu_memory_mb")) else {})}
    return " ".join(flag.format(sizes[key]) for key, flag in spelled.items() if key in sizes)


def advice(needs: Needs, *, ran_through: bool) -> Reason | None:
    """Returns what an ended job's owner should know for the next one. A job that failed early shows no need."""
    if needs.lacked:
        return because("ask_for_more", is_ram=needs.lacked == "ram", flags=as_flags(needs.larger or {}))
    if ran_through and needs.peak_vram_mb == 0 and not needs.busy_s and needs.measured_s >= SURELY_UNUSED_S:
        return because("gpu_unused")
    if not (ran_through and needs.peak_vram_mb and needs.vram_limit_mb):
        return None
    is_smaller = needs.enough_mb and needs.enough_mb <= WORTH_SAYING * needs.vram_limit_mb
    enough = {"size": needs.enough_size} if needs.enough_size else {"gpu_memory_mb": needs.enough_mb}
    return because(
        "peaked",
        peak_mb=needs.peak_vram_mb,
        limit_mb=needs.vram_limit_mb,
        flags=as_flags(enough) if is_smaller else None,
    )
