"""The checks of the VRAM cap, through the driver API."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from typing import Any

from ...core.sharing.watchdog import GRACE_S, MARGIN_MB, MOST_OVERRUN_MB
from ...core.wording.figures import mb
from ...gpu.contexts import measure_context_mb
from ...guard.measure import MONITOR_EVERY_S
from .card_memory import NOISE_MB, SETTLES_IN_S, CardMemory
from .probe import MEMORY_PROBE, ProbeFailed
from .results import Check, Result, Skipped, judge, unless_late, verdict
from .rig import Rig, Shares

FAMILIES = ("linear", "pitched", "managed", "pooled", "virtual", "array", "graph")
HELD_MB = 1536
# A growing process ends this far past its first cap. That is over an eighth of the cap, so PyTorch's
# expandable_segments has to reserve more addresses.
PAST_FIRST_CAP_MB = 512
# The raised cap has room for that and a context, and still fits the smallest card that selftest accepts.
RAISED_BY_MB = 1280
SAMPLE_EVERY_S = 0.02


class CapChecks:
    """Checks that a share gets its cap and no more, and that its memory comes back."""

    def __init__(self, rig: Rig, memory: CardMemory) -> None:
        self._rig = rig
        self._memory = memory
        self.past_cap_mb = rig.cap_mb + 2 * MARGIN_MB

    def all(self) -> dict[str, Check]:
        """Returns the checks by name, in the order in which they run."""
        return {
            "control: no guard, no cap": self._control,
            **{f"cap: {it} memory": partial(self.stops_at_the_cap, MEMORY_PROBE, it) for it in FAMILIES},
            "cap: grow, then allocate": partial(self.follows_a_raised_cap, MEMORY_PROBE),
            "cap: a context's size": self._context,
            "cap: a kernel's stacks": self._stacks,
            "cap: unannounced memory": self._unannounced,
            "cap: memory returns after SIGKILL": partial(self._returns, forks=False),
            "cap: a forked child keeps memory until it ends": partial(self._returns, forks=True),
            "watchdog: a program that avoids the guard": self._watchdog,
        }

    def _control(self) -> Result:
        """Checks that a process with no guard can take more than the cap. Otherwise the other checks prove nothing."""
        with self._rig.shares(100, guarded=False) as shares:
            held_mb = shares.start(0, MEMORY_PROBE, "fill", "linear", self.past_cap_mb).hear()["held_mb"]
        return verdict(held_mb > self._rig.cap_mb, f"got {mb(held_mb)}", held_mb=held_mb)

    def stops_at_the_cap(self, probe: str, what: str, **environment: str) -> Result:
        """Checks that a probe gets memory until the guard refuses it, and then carries on.

        It has a neighbour, so that launches are paced as well.
        """
        cap_mb = self._rig.cap_mb
        with self._rig.shares(50, 50) as shares:
            seen = shares.start(0, probe, "fill", what, self.past_cap_mb, **environment).hear()
            used_mb, refused = self._memory.used_mb(), bool(shares.files[0].read().refused_ns)
        held_mb, told_mb = seen["held_mb"], seen.get("total_mb", cap_mb)
        within = cap_mb // 4 <= held_mb <= cap_mb and used_mb <= cap_mb + MARGIN_MB
        detail = f"got {mb(held_mb)} of {mb(cap_mb)}, and NVML shows {mb(used_mb)}"
        detail += "" if told_mb == cap_mb else f"; it was told of {mb(told_mb)}"
        detail += "" if refused else "; the guard refused it nothing"
        return verdict(
            within and refused and told_mb == cap_mb, detail, cap_mb=cap_mb, held_mb=held_mb, nvml_mb=used_mb
        )

    def follows_a_raised_cap(self, probe: str, **environment: str) -> Result:
        """Checks that a process gets the block it was refused once its cap is raised, and stops at the new cap."""
        block_mb = self._rig.cap_mb + PAST_FIRST_CAP_MB - HELD_MB
        raised_mb = self._rig.cap_mb + RAISED_BY_MB
        with self._rig.shares(50, 50) as shares:
            files = shares.files[0]
            process = shares.start(0, probe, "grow", HELD_MB, **environment)

            def attempt() -> Any:
                earlier_ns = files.read().refused_ns
                return {**process.ask(block_mb), "by_guard": files.read().refused_ns != earlier_ns}

            before = attempt()
            files.write_cap(raised_mb)
            after = attempt()
            again = attempt()
        return judge_growth(before, after, again, block_mb=block_mb, raised_mb=raised_mb)

    def _context(self) -> Result:
        """Measures a context, and checks that a share is charged what NVML shows in place of the estimate."""
        context_mb = measure_context_mb(self._memory.card(), self._memory.gpus)
        self._memory.seconds_until_free()
        with self._rig.shares(100) as shares:
            probe = shares.start(0, MEMORY_PROBE, "hold", HELD_MB)
            probe.hear()
            self._memory.police(shares, probe)
            for _ in range(6):
                time.sleep(MONITOR_EVERY_S)
                charged_mb = self._rig.cap_mb - probe.ask()["free_mb"] - HELD_MB
                if agrees := abs(charged_mb + HELD_MB - self._memory.used_mb()) <= 16:
                    break
        detail = f"it takes {mb(context_mb)}, and a share is charged {mb(charged_mb)}"
        return verdict(agrees, detail, context_mb=context_mb, charged_mb=charged_mb)

    def _stacks(self) -> Result:
        with self._rig.shares(100) as shares:
            refused = shares.start(0, MEMORY_PROBE, "stacks", self._rig.cap_mb).hear()
            over_mb = max(0, self._memory.used_mb() - self._rig.cap_mb)
            refused = refused and shares.files[0].read().refused_ns
        detail = f"a launch whose stacks would pass the cap {'was refused' if refused else 'ran'}"
        return verdict(refused, f"{detail}, with {mb(over_mb)} over", overrun_mb=over_mb)

    def _unannounced(self) -> Result:
        """Checks how far past its cap a program gets by loading modules, before the watchdog ends it."""
        used_mb = [0]

        def sample() -> float:
            used_mb.append(self._memory.used_mb())
            return SAMPLE_EVERY_S

        with self._rig.shares(100) as shares:
            probe = shares.start(
                0, MEMORY_PROBE, "modules", self._rig.cap_mb, MOST_OVERRUN_MB + 2 * MARGIN_MB
            )
            probe.hear()
            self._memory.police(shares, probe)
            shares.repeat(sample)
            try:
                probe.hear()
            except ProbeFailed:
                if probe.process.returncode != -signal.SIGKILL:
                    raise
            late_part = shares.late_part
        over_mb = max(used_mb) - self._rig.cap_mb
        if over_mb <= 0:
            raise Skipped("the driver took no memory for large modules, so nothing passed the cap")
        detail = f"modules got {mb(over_mb)} past the cap, and the bound is {mb(MOST_OVERRUN_MB)}"
        return unless_late(verdict(over_mb <= MOST_OVERRUN_MB, detail, overrun_mb=over_mb), late_part)

    def _room_mb(self, shares: Shares) -> int:
        """Returns how much a new process in the first share can take."""
        probe = shares.start(0, MEMORY_PROBE, "fill", "linear", self.past_cap_mb)
        room_mb = int(probe.hear()["held_mb"])
        probe.end()
        probe.process.wait()
        return room_mb

    def _returns(self, *, forks: bool) -> Result:
        """Kills a process, and checks that its share gets the memory back when the driver frees it, and no sooner."""
        with self._rig.shares(100) as shares:
            probe = shares.start(0, MEMORY_PROBE, "hold", HELD_MB, *["fork"] * forks)
            child = probe.hear()["child"]
            probe.process.kill()
            probe.process.wait()
            kept_mb = meanwhile_mb = 0
            if child:
                time.sleep(1)
                kept_mb, meanwhile_mb = self._memory.used_mb(), self._room_mb(shares)
                os.kill(child, signal.SIGKILL)
            seconds = self._memory.seconds_until_free()
            room_mb = self._room_mb(shares)
        is_back = seconds is not None and room_mb > self._rig.cap_mb - HELD_MB + NOISE_MB
        freed = f"not in {SETTLES_IN_S} s" if seconds is None else f"in {seconds:.2f} s"
        detail = f"the driver freed it {freed}, and the share then had room for {mb(room_mb)}"
        if not child:
            return verdict(is_back, detail, freed_in_s=seconds, room_mb=room_mb)
        return verdict(
            is_back and kept_mb + meanwhile_mb <= self._rig.cap_mb,
            f"the child kept {mb(kept_mb)}, which left room for {mb(meanwhile_mb)}. After its end {detail}",
            kept_mb=kept_mb,
            room_meanwhile_mb=meanwhile_mb,
            freed_in_s=seconds,
            room_mb=room_mb,
        )

    def _watchdog(self) -> Result:
        with self._rig.shares(100) as shares:
            probe = shares.start(0, MEMORY_PROBE, "fill", "linear", self.past_cap_mb, LD_PRELOAD="")
            held_mb, began = probe.hear()["held_mb"], time.monotonic()
            self._memory.police(shares, probe)
            with suppress(subprocess.TimeoutExpired):
                probe.process.wait(3 * GRACE_S)
            ended, seconds = probe.process.returncode == -signal.SIGKILL, time.monotonic() - began
        detail = f"with {mb(held_mb)} it {'was ended in' if ended else 'still ran after'} {seconds:.1f} s"
        return verdict(ended, detail, held_mb=held_mb, seconds=seconds)


def judge_growth(
    before: dict[str, Any], after: dict[str, Any], again: dict[str, Any], *, block_mb: int, raised_mb: int
) -> Result:
    """Judges three requests for a block: one before the cap was raised, one after, and one past the new cap."""
    block, raised = mb(block_mb), mb(raised_mb)
    faults = {
        f"the guard did not refuse {block} past the first cap": not (
            before["refused"] and before["by_guard"]
        ),
        f"{block} was still refused with the cap raised to {raised}": after["refused"],
        f"the guard did not refuse {block} past the new cap": not (again["refused"] and again["by_guard"]),
        f"it was told of {mb(after['total_mb'])}, not {raised}": after["total_mb"] != raised_mb,
        "its memory lost its data": not all(each["intact"] for each in (before, after, again)),
    }
    detail = f"it was refused {block}, got it with the cap raised to {raised}, and kept its data"
    return judge(faults, detail, block_mb=block_mb, raised_mb=raised_mb, told_mb=after["total_mb"])
