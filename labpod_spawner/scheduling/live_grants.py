"""The lifecycle's steps for a grant that begins or ends inside a live run. Its caller holds the workload's lock.

The row comes before the devices are in reach, and ends only once they are seen to be out of it.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..core.errors import Cancelled, InUse, Refused, Unavailable
from ..core.placement.grant import Defaults, Grant, Limits
from ..core.requests.request import Request
from ..core.requests.take import Terms, raised
from ..core.status.workload import Program
from ..core.wording.reasons import Reason, because
from ..store.records import Run, Ticket
from .allocator import Allocator
from .choice import Choice
from .engine import OWNERS_GRACE_S, DeviceControl, Engine
from .notices import missed_notice, program_names

# A container's devices cannot be read while its last processes end, which it does within this.
ENDS_WITHIN_S = 2
# A workspace can name anything as a notebook, and notices are stored.
MOST_PATH_CHARS = 500

log = logging.getLogger(__name__)


def with_notebooks(engine: Engine[object], run: Run, programs: Sequence[Program]) -> list[Program]:
    """Returns a workspace's programs, each with the notebook that it belongs to, if its server says."""
    inside = None
    with suppress(Unavailable):
        inside = engine.server_of(run).inside() if programs else None
    kernels = (inside.kernel_of(each.pid) if inside else None for each in programs)
    paths = (kernel.notebook if kernel else it.notebook for it, kernel in zip(programs, kernels, strict=True))
    return [
        replace(it, notebook=path and path[-MOST_PATH_CHARS:])
        for it, path in zip(programs, paths, strict=True)
    ]


def defaults_for(run: Run, defaults: Defaults, terms: Terms) -> Defaults:
    """Returns the defaults for a run's take, now or at its turn. Only its RAM can change, unless that was chosen."""
    limits, request = run.limits, run.workload.request
    keeps_ram = terms.by_program or (request and request.memory_gb)
    memory_mb = limits.memory_mb if keeps_ram else defaults.memory_mb
    return replace(defaults, image=limits.image, cpus=limits.cpus, memory_mb=memory_mb)


class LiveGrants:
    """Adds and removes a running workspace's devices. `stop` ends a run from which they cannot be taken."""

    def __init__(self, allocator: Allocator, stop: Callable[[Run, Reason], None]) -> None:
        self._allocator = allocator
        self._runs = allocator.table.runs
        self._engine = allocator.engine
        self._stop = stop

    def take(self, run: Run, request: Request, defaults: Defaults, terms: Terms) -> Run:
        """Gives devices to a run that has none. It raises as a start of this request would."""
        self._engine.device_control(run)
        workload, defaults = run.workload, defaults_for(run, defaults, terms)
        choice = Choice(self._allocator, workload.account, workload, request, defaults, terms)
        choose = choice.with_fresh_devices()

        def with_its_own_limits(live: list[Run], tickets: list[Ticket]) -> tuple[Grant, Limits]:
            grant, limits = choose(live, tickets)
            if terms.has_waited and not choice.ticket:
                raise Cancelled
            return grant, raised(run.limits, limits.memory_mb)

        if not (granted := self._runs.begin_take(run, with_its_own_limits, request.gpu_options(), terms)):
            raise Cancelled
        return self._add(granted, self._engine.device_control(granted), run.limits)

    def _add(self, run: Run, control: DeviceControl, limits_before: Limits) -> Run:
        try:
            control.add()
        except Refused:
            self._runs.note(run, limits=limits_before)
            self._remove_or_stop(run, control, 0)
            raise
        missed = missed_notice(with_notebooks(self._engine, run, control.gave_up()))
        if held := self._runs.hold_grant(run, control.raise_ram(run.limits), missed):
            return held
        # Its row was lost before the container had the devices, so they may be someone else's by now.
        self._remove_or_stop(run, control, 0)
        raise Cancelled

    def give_back(self, run: Run) -> None:
        """Ends a run's grant, or raises InUse and leaves it as it was.

        Only with a `release_reason` does it end the processes that work on the devices.
        """
        control, order = self._engine.device_control(run), run.release_reason
        holders = with_notebooks(self._engine, run, control.holders())
        if holders and not order:
            self._keep(run, control, holders)
        self._runs.begin_release(run)
        if order is None:
            # A program may have begun since the last look. After both steps, none can.
            for step in (control.close, control.remove):
                step()
                if (holders := control.holders()) or self._is_wanted_again(run):
                    self._keep(replace(run, grant_state="removing"), control, holders)
        elif not order.figures.get("by_owner"):
            notice = because("gpu_taken", why=order, ended=program_names(holders) or None)
            self._remove_or_stop(run, control, self._allocator.grace_s, notice)
            return
        if not self._remove(run, control, (run.owners_grace_s or OWNERS_GRACE_S) if order else 0):
            self._keep(replace(run, grant_state="removing"), control, control.holders())

    def _is_wanted_again(self, run: Run) -> bool:
        return run.terms.by_program and self._engine.demand_of(run).is_wanted()

    def _keep(self, run: Run, control: DeviceControl, holders: Sequence[Program]) -> None:
        """Undoes a release that its owner or the linger began, and raises InUse. No such release stops a workspace."""
        if run.grant_state == "removing":
            try:
                control.add()
            except Refused:
                self._remove_or_stop(run, control, 0)
                raise
            self._runs.undo_release(run)
        raise InUse(because("gpu_in_use", holders=program_names(holders) or None), holders)

    def _remove(self, run: Run, control: DeviceControl, grace_s: float, notice: Reason | None = None) -> bool:
        """Ends the grant if its devices can be put out of reach. Returns whether it did."""
        if grace_s:  # While the nodes are still there, since saving a checkpoint may open one.
            control.end_holders(round(grace_s))
        control.remove()
        control.end_holders(0)  # Such as the next program of a shell's loop.
        if control.is_in_reach():
            return False
        control.forget()
        self._runs.end_grant(run, notice)
        return True

    def _remove_or_stop(
        self, run: Run, control: DeviceControl, grace_s: float, notice: Reason | None = None
    ) -> None:
        self._runs.begin_release(run)
        with suppress(Refused):
            if self._remove(run, control, grace_s, notice):
                return
        self._stop_for_its_gpu(run)

    def _stop_for_its_gpu(self, run: Run) -> None:
        """Stops a container that can still reach a card, which is never given to two.

        One that has ended by itself is left to the reconciler, which finds out why.
        """
        if location := run.location:
            if self._engine.seems_alive(location):
                self._engine.wait_for_an_end([location], ENDS_WITHIN_S)
            if self._engine.seems_alive(location) is False:
                return
        log.warning("%r's workspace could still reach its GPU, so it is stopped.", run.workload.account.name)
        self._stop(run, because("kept_its_gpu", why=run.release_reason))

    def settle(self, run: Run) -> None:
        """Finishes a take or a release that was cut short or ordered, or makes the row agree with the container."""
        try:
            if run.grant_state == "adding":
                self._add(run, self._engine.device_control(run), run.limits)
            elif run.is_half_way:
                self.give_back(run)
            elif not (in_force := self._engine.grant_in(run)).is_like(run.grant):
                self._follow(run, in_force)
        except InUse:
            pass
        except Refused:
            # Otherwise its grant would stay half way for good, where no limit ends it.
            if (now := self._allocator.table.run(run.id)) and now.state == "running" and now.is_half_way:
                self._stop_for_its_gpu(now)

    def _follow(self, run: Run, in_force: Grant) -> None:
        """The table is from a backup, and the container knows better."""
        if in_force.devices:
            self._allocator.table.restore(replace(run, grant=in_force))
        else:
            self._runs.end_grant(run)
