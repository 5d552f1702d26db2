"""Brings a GPU to a workspace on demand when a program waits for it, and takes it away once none needs it.

Each look goes by how things stand, so a restart of the service loses no program's request.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..core.errors import Busy, Refused, Unavailable
from ..core.requests.take import Terms
from ..core.status.workload import QueuePlace
from ..core.wording.reasons import Reason, because, for_a_terminal
from ..store.records import Run, Ticket, Workload
from .allocator import Allocator
from .engine import Demand
from .gpu_requests import GpuRequests
from .lifecycle import Lifecycle
from .live_grants import with_notebooks
from .notices import missed_notice, wait_notice

DEMAND_EVERY_S = 0.5
# An estimate that moves by less is not worth another line in a program's output.
NOTABLE_CHANGE_S = 300
FIRST_ESTIMATE_WITHIN_S = 2
# That reads all of a workspace's processes, and a kernel that missed the GPU may stay for days.
NAME_MISSED_EVERY_S = 2
WAY_OUT = "Ctrl-C, or a notebook's interrupt button, ends the wait."


@dataclass
class _Followed:
    demand: Demand
    needed_at: float
    has_joined: bool = False
    told: QueuePlace | None = None
    text: str = ""


class OnDemand:
    """Follows the programs of each workspace on demand.

    `begin` runs a slow step in the background, and `place_of` gives a run's place in the queue as it is shown.
    """

    def __init__(
        self,
        allocator: Allocator,
        begin: Callable[[Workload, Callable[[], object]], None],
        place_of: Callable[[Run], QueuePlace | None],
    ) -> None:
        self._allocator = allocator
        self._table = allocator.table
        self._engine = allocator.engine
        self._requests = GpuRequests(allocator)
        self._lifecycle = Lifecycle(allocator)
        self._begin = begin
        self._place_of = place_of
        self._followed: dict[str, _Followed] = {}
        self._name_at = 0.0

    def look(self) -> None:
        """Sees to each running workspace on demand."""
        live, tickets = self._table.snapshot()
        runs = [it for it in live if it.state == "running" and not it.reason]
        waiting = {it.workload.id: it for it in tickets if not it.workload.is_job}
        known, self._followed = self._followed, {}
        if names := time.monotonic() >= self._name_at:
            self._name_at = time.monotonic() + NAME_MISSED_EVERY_S
        for run in runs:
            with suppress(Refused, Unavailable):  # It has just ended, or must not hold up the others.
                if run.is_on_demand:
                    followed = known.get(run.id) or _Followed(self._engine.demand_of(run), time.monotonic())
                    self._followed[run.id] = followed
                    self._see_to(run, followed, waiting.get(run.workload.id))
                if names:
                    self._name_those_that_gave_up(run)

    def look_and_wait(self) -> None:
        """Looks, and waits until the next look is due. A program that begins to wait makes it so."""
        self.look()
        self._engine.wait_for_a_demand(DEMAND_EVERY_S)

    def _see_to(self, run: Run, followed: _Followed, ticket: Ticket | None) -> None:
        demand, now = followed.demand, time.monotonic()
        if run.grant.devices:
            followed.has_joined, followed.told = False, None
            if run.release_reason and demand.is_waited_for():
                demand.tell("This workspace's GPU is being given back. This program then asks for it anew.")
            if run.is_half_way or not run.terms.by_program or demand.is_wanted():
                followed.needed_at = now
            elif (
                min(now - followed.needed_at, time.time() - run.leased_at)
                >= self._allocator.policy.gpu_linger
            ):
                self._begin(run.workload, partial(self._give_back, run, followed))
        elif not demand.is_waited_for():
            followed.has_joined, followed.told = False, None
            if ticket and ticket.terms and ticket.terms.by_program:
                self._table.tickets.leave(run.workload)
        elif ticket:
            followed.has_joined = True
            self._tell(run, followed)
        elif followed.has_joined and run.workload.reason:
            followed.has_joined, followed.told = False, None
            self._refuse(demand, run.workload.reason)
        else:
            self._begin(run.workload, partial(self._take, run, followed))

    def _take(self, run: Run, followed: _Followed) -> None:
        assert run.workload.request
        request = run.workload.request.gpu_part()
        try:
            has_it = self._requests.take(
                run.workload, request, Terms(by_program=True), self._allocator.defaults
            )
            followed.has_joined = not has_it
        except Refused as refusal:
            self._refuse(followed.demand, refusal.reason)
        except Busy:
            pass  # It has stopped, or its owner has taken one meanwhile.
        except Unavailable as outage:
            followed.demand.tell(for_a_terminal(("Waiting for a GPU.", outage.reason, WAY_OUT)))
            raise

    def _refuse(self, demand: Demand, why: Reason) -> None:
        demand.refuse(for_a_terminal(because("gpu_refused", why=why)))

    def _give_back(self, run: Run, followed: _Followed) -> None:
        try:
            self._lifecycle.give_back(run.workload, leased_at=run.leased_at)
        except (Busy, Refused):
            followed.needed_at = time.monotonic()

    def _tell(self, run: Run, followed: _Followed) -> None:
        place, told = self._place_of(run), followed.told
        if place is None or place.reason is None:  # Its turn has come.
            return
        if place.when is None and place.waited_s < FIRST_ESTIMATE_WITHIN_S:
            return
        is_the_same = told and told.position == place.position and bool(told.when) == bool(place.when)
        if not (
            told and is_the_same and abs((told.starts_by or 0) - (place.starts_by or 0)) < NOTABLE_CHANGE_S
        ):
            followed.told = place
            notice = wait_notice(place, self._table.runs.usual_visit_s())
            followed.text = for_a_terminal((notice, WAY_OUT))
        followed.demand.tell(followed.text)  # Each time, for a program that has only just begun to wait.

    def _name_those_that_gave_up(self, run: Run) -> None:
        """Keeps the notice of the programs that missed the GPU up to date.

        On demand it does not wait for a GPU to come: an interrupted cell that is run again uses the CPU, and is silent.
        """
        named = next((each.figures["count"] for each in run.gpu_notices if each.code == "gpu_missed"), 0)
        if (named or run.is_on_demand) and len(now := self._engine.device_control(run).gave_up()) != named:
            self._table.runs.note_missed(run, missed_notice(with_notebooks(self._engine, run, now)))
