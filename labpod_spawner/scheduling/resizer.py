"""Changes the size of a running share, so that at no moment two tenants can count on the same memory.

A resize ends one grant and begins the next. The row never has less than the guard's cap: a share grows in its row
first, and shrinks in its guard first. So a resize that was cut short is finished by giving both the larger size.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..core.errors import Clash, LabPodError, Refused
from ..core.placement.grant import Defaults, Grant, Limits
from ..core.placement.pool import Pool
from ..core.planning.borrowing import who_gives_way
from ..core.planning.timeline import Timeline
from ..core.requests.request import Request
from ..core.requests.resize import Change, ShareSize, check_use, resize
from ..core.wording.reasons import because
from ..store.locks import WorkloadLocks
from ..store.records import Run, Ticket, Workload
from .allocator import Allocator
from .borrowed_room import LOOK_EVERY_S
from .engine import ShareControl

# The command waits a minute for an answer.
WAIT_FOR_BORROWERS_S = 45
_NOT_A_SHARE = {
    "none": "it has no GPU. For one, send a job with `labpod run`, or {way}",
    "whole": "it has whole GPUs. For another size, {way}",
    "mig": "it has a MIG slice, whose size is fixed in the hardware. For another, {way}",
}


class Resizer:
    """Resizes shares, and finishes a resize that was cut short. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._engine = allocator.engine
        self._locks = WorkloadLocks(allocator.state_dir / "claims")

    def resize(self, workload: Workload | None, change: Change, defaults: Defaults) -> None:
        """Gives a running share a new size. If this refuses, it has its old size."""
        # A start may hold the lock for minutes, and a refusal must not wait for that.
        seen = self._running_share(workload)
        with self._locks.hold(seen.workload):
            run = self._settle(self._running_share(workload))
            try:
                self._change(run, self._engine.share_control(run), change, defaults)
            except LabPodError:
                with suppress(LabPodError):
                    self._settle(self._table.run(run.id) or run)
                raise

    def _running_share(self, workload: Workload | None) -> Run:
        run = workload and self._table.run_of(workload)
        if not run or run.state != "running":
            raise Refused("Only a running share can be resized, and this workspace is not running.")
        if why := _NOT_A_SHARE.get(run.grant.mode):
            take = (
                "use `labpod gpu release` and `labpod gpu take`"
                if run.grant.devices
                else "use `labpod gpu take`"
            )
            way = take if run.takes_gpus else "stop it and choose again"
            raise Refused(f"Only a shared GPU can be resized, and {why.format(way=way)}.")
        if run.is_half_way:
            raise Clash("Its GPU is coming or going just now.")
        return run

    def _change(self, run: Run, control: ShareControl, change: Change, defaults: Defaults) -> None:
        old, workload = ShareSize(run.grant, run.limits), run.workload
        size_in = partial(resize, old, change, workload.request or Request(), defaults=defaults)
        self._make_room(run, size_in)
        devices = self._allocator.surroundings(self._table.live(), 0)

        def choose(live: Sequence[Run], tickets: Sequence[Ticket]) -> tuple[Grant, Limits]:
            allocations = self._allocator.combine(devices, live, tickets)
            if seated := allocations.seat_of(run):
                raise Clash(
                    f"It is a seat of {seated.reservation.title}, and keeps its size until that ends."
                )
            left, waiter = allocations.room_for(workload.account, workload)
            return size_in(left.as_it_is().pool(waiter, left.now))

        cap_mb = ShareSize(*choose(*self._table.snapshot())).memory_mb
        if cap_mb < old.memory_mb:
            check_use(cap_mb, control.used_mb())
            control.set_cap(cap_mb)
            check_use(cap_mb, control.used_mb())
        if not (resized := self._table.runs.regrant(run, choose)):
            raise Clash("It stopped meanwhile.")
        control.set_cap(cap_mb)
        new, ram_mb = ShareSize(resized.grant, resized.limits), old.limits.memory_mb
        with suppress(LabPodError):
            if new.limits.memory_mb != ram_mb and not control.set_ram(new.limits.memory_mb):
                self._table.runs.note(run, limits=new.with_ram(ram_mb).limits)

    def _make_room(self, run: Run, size_in: Callable[[Pool], ShareSize]) -> None:
        """Has the borrowers stopped that keep a share from growing, and waits until they have gone."""
        workload, deadline = run.workload, time.monotonic() + WAIT_FOR_BORROWERS_S

        def has_room(timeline: Timeline) -> bool:
            with suppress(Clash):
                return bool(size_in(timeline.pool(waiter, timeline.now)))
            return False

        while any(it.grant.borrowed for it in self._table.live()):
            allocations = self._allocator.current()
            left, waiter = allocations.room_for(workload.account, workload)
            if allocations.seat_of(run) or has_room(left.as_it_is()) or not has_room(left):
                return
            leaving = {each.id for each in who_gives_way(left, has_room)}
            for other in (it for it in allocations.live if it.id in leaving and not it.reason):
                self._table.runs.order_return(other, because("gave_way"))
            if time.monotonic() >= deadline:
                raise Clash(
                    "A job that borrowed the room is giving way, and is still saving its work. Try again in a moment."
                )
            time.sleep(LOOK_EVERY_S)

    def settle(self, seen: Run) -> None:
        """Makes a share's row agree with its guard, after a crash in a resize or a restore from a backup."""
        if seen.state == "running" and self._engine.grant_in(seen) != seen.grant:
            with self._locks.hold(seen.workload, wait=False) as is_ours, suppress(Refused):
                run = self._table.run_of(seen.workload) if is_ours else None
                if run and run.grant.mode == "shared" and not run.is_half_way:
                    self._settle(run)

    def _settle(self, run: Run) -> Run:
        """Gives the row and the guard the larger of their sizes, and returns the run as it then is."""
        in_force = self._engine.grant_in(run)
        if not in_force.is_within(run.grant):
            self._table.restore(replace(run, grant=in_force))
        elif in_force.devices and in_force != run.grant:
            self._engine.share_control(run).set_cap(run.grant.vram_limit_mb or 0)
        return self._table.run(run.id) or run
