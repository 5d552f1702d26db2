"""Answers a running workspace that asks for a GPU, or gives one back. One that does not fit now gets a ticket."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ..core.errors import Busy, Cancelled, Clash, Refused
from ..core.placement.grant import Defaults
from ..core.requests.request import Request
from ..core.requests.take import Terms, needs_a_restart, parse_take
from ..core.status.workload import Program
from ..core.wording.reasons import Reason, because
from ..store.records import Run, Workload
from .allocator import Allocator
from .lifecycle import Lifecycle, has_a_gpu, running
from .live_grants import defaults_for, with_notebooks


def own_leaving(run: Run | None) -> Reason | None:
    """Returns the reason to store when an owner leaves the queue. A program that waits would join again without one."""
    return because("stopped_waiting") if run and run.is_on_demand else None


class GpuRequests:
    """Takes and releases for owners, and for programs on demand. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._engine = allocator.engine
        self._lifecycle = Lifecycle(allocator)

    def read(self, workload: Workload | None, options: Mapping[str, object]) -> tuple[Request, Terms]:
        """Returns what a take with these options asks for, or raises."""
        run = running(self._table, workload)
        self._engine.device_control(run)
        policy = self._allocator.policy_of(run.workload.account)
        ticket = self._table.tickets.of(run.workload)
        request, terms = parse_take(options, ticket.request if ticket else run.last_request, policy)
        if ticket and ticket.terms and not options:  # It goes on waiting for the same.
            request, terms = ticket.request, Terms(ticket.terms.time_limit_s)
        if key := needs_a_restart(request, run.limits):
            raise Refused(
                f"A take cannot change {key}. Leave it out, or stop the workspace and choose again."
            )
        return replace(request, image=None, cpus=None), terms

    def take(self, workload: Workload | None, request: Request, terms: Terms, defaults: Defaults) -> bool:
        """Returns True once the workspace has that GPU, and False if it waits for it."""
        run = running(self._table, workload)
        is_the_same = bool(run.last_request and run.last_request.gpu_options() == request.gpu_options())
        if run.terms.by_program and not (terms.by_program or run.release_reason):
            if not is_the_same:
                self._lifecycle.give_back(run.workload, leased_at=run.leased_at)
            elif self._lifecycle.change_terms(run.workload, self._for_staying(run, terms)):
                return True
        elif run.grant.devices and not terms.by_program:
            self._take_again(run, terms, is_the_same)
            return True
        try:
            self._lifecycle.take(run.workload, request, defaults, terms)
        except Clash:
            raise
        except (Busy, Cancelled):
            self._join(running(self._table, workload), request, defaults, terms)
            return False
        return True

    def _take_again(self, run: Run, terms: Terms, is_the_same: bool) -> None:
        """Raises Clash unless a take asks for the GPU that its run has. Another time limit counts from now."""
        if run.is_leaving:
            raise Clash("Its GPU is being given back. Take one when that is done.")
        if not is_the_same:
            raise has_a_gpu(run)
        if terms.time_limit_s is None or terms.time_limit_s == run.terms.time_limit_s:
            return
        ends_at = run.leased_at + (self._allocator.timing.policy_of(run).max_lease or math.inf)
        if time.time() + terms.time_limit_s > ends_at and self._allocator.current().is_wanted(run):
            raise Clash(
                "This workspace has that GPU already. Its time cannot grow while another waits for it."
            )
        self._table.runs.note_lease(run, renew=True)
        self._lifecycle.change_terms(run.workload, terms)

    def _for_staying(self, run: Run, terms: Terms) -> Terms:
        """Returns the terms on which a GPU that a program asked for stays. Its lease has begun already."""
        most_s = self._allocator.policy_of(run.workload.account).max_lease
        limit_s = terms.time_limit_s and time.time() - run.leased_at + terms.time_limit_s
        return Terms(limit_s and min(limit_s, most_s or limit_s))

    def _join(self, run: Run, request: Request, defaults: Defaults, terms: Terms) -> None:
        workload = run.workload
        self._table.tickets.join(
            workload,
            request.to_options(),
            self._allocator.unless_usual(defaults_for(run, defaults, terms)),
            terms=terms,
            keep_place=self._allocator.current().ticket_for(workload, request, terms) is not None,
            most=self._allocator.policy.for_groups(workload.account.groups).max_queued,
        )

    def release(self, workload: Workload | None, by: str | None, *, force: bool) -> None:
        """Has a workspace stop waiting, and give back what it has. `by` is who asks, unless that is its owner.

        Without `force`, it raises InUse while a program holds the GPU.
        """
        run = running(self._table, workload)
        if self._table.tickets.of(run.workload):
            self._table.tickets.leave(run.workload, because("taken_out", by=by) if by else own_leaving(run))
        if run.grant.devices:
            control = self._engine.device_control(run)
            if force or (by and not control.holders()):  # The order is also what tells its owner.
                self._table.runs.order_release(run, because("released", by=by, by_owner=not by))
        # Even with none, since its turn may have come just now.
        self._lifecycle.give_back(run.workload)

    def holders(self, workload: Workload | None) -> list[Program]:
        """Returns the processes that a forced release would end."""
        with suppress(Refused, Clash):
            if (run := running(self._table, workload)).grant.devices:
                return with_notebooks(self._engine, run, self._engine.device_control(run).holders())
        return []
