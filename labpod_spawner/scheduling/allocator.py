"""Joins the table, the policy and an engine's devices: what is free now, and what a request gets."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import WrongValue
from ..core.limits.exceptions import raised_at
from ..core.limits.gpu_time import PastUse
from ..core.limits.memory import Ram, budget_mb
from ..core.limits.policy import Policy
from ..core.placement.grant import Defaults
from ..core.planning.timeline import Timeline
from ..core.requests.request import Request
from ..core.reservations.reservation import Reservation
from ..store.records import Account, Owner, Run, Ticket, Workload
from ..store.table import AllocationTable
from ..store.workspace_ram import WorkspaceRam
from .allocations import AllocationSnapshot
from .engine import SYSTEMS_GRACE_S, Engine
from .fair_share import FairShare
from .labels import rebuilt
from .timing import CLOCK_STEP_S, Timing

# Pages may show figures this old. A start always reads afresh.
PAGE_MAX_AGE_S = 0.6
ANY_AGE = math.inf
# From this many tickets on, no form or submission waits for a pass. A form shows one from at most this long ago.
LONG_QUEUE = 32
FORM_MAX_AGE_S = 4


class Surroundings(NamedTuple):
    """The devices as their engine read them, the reservations, the owners and their past use by name, and the RAM."""

    devices: Any
    reservations: Sequence[Reservation]
    owners: Mapping[str, Owner]
    past_use: Mapping[str, PastUse]
    ram: Ram | None


class Allocator:
    """Owns the allocation table. Making one touches nothing, and its methods block.

    `defaults` are the hub's own, for a workspace that has none from its groups or from a function.
    """

    def __init__(
        self,
        state_dir: Path,
        engine: Engine[Any],
        policy: Policy,
        defaults: Defaults,
        grace_s: float = SYSTEMS_GRACE_S,
    ) -> None:
        self.state_dir = state_dir
        self.engine = engine
        self.policy = policy
        self.defaults = defaults
        self.table = AllocationTable(state_dir / "allocations.sqlite", self._runs_in_containers)
        self.workspace_ram = WorkspaceRam(state_dir)
        # It is 0 in a cluster.
        self.ram_budget_mb = budget_mb(defaults.host_memory_mb, policy.total_memory_gb)
        self.grace_s = grace_s
        self.timing = Timing(policy, grace_s)
        self._last: tuple[object, AllocationSnapshot] | None = None
        self._for_forms: tuple[float, AllocationSnapshot | None] = 0, None

    def current(self, max_age_s: float = PAGE_MAX_AGE_S) -> AllocationSnapshot:
        """Returns the allocations as they are now. It is the same object for as long as nothing changes."""
        live, tickets = self.table.snapshot()
        return self.combine(self.surroundings(live, max_age_s), live, tickets)

    def prepare_for_forms(self) -> None:
        """Makes the pass that forms show while the queue is long. It can take as long as ten forms."""
        began_at, found = (
            time.monotonic(),
            self.current() if len(self.table.snapshot()[1]) >= LONG_QUEUE else None,
        )
        if found:
            found.judge_the_front()
        self._for_forms = began_at, found

    def for_form(self, account: Account, workspace: Workload | None) -> AllocationSnapshot:
        """Returns the allocations for a form. They are never from before what its user did to their workspaces."""

        def own(live: Sequence[Run]) -> set[str]:
            return {it.id for it in live if it.workload.account.key == account.key and not it.workload.is_job}

        made_at, found = self._for_forms
        if found is None or time.monotonic() - made_at > FORM_MAX_AGE_S:
            return self.current()
        now = own(self.table.live()), workspace and self.table.tickets.of(workspace)
        return found if now == (own(found.live), found.ticket_of(workspace)) else self.current()

    def surroundings(self, live: Sequence[Run], max_age_s: float) -> Surroundings:
        """Reads what `combine` needs besides the rows. It may take long."""
        devices = self.engine.read_devices(live, max_age_s)
        ram = Ram(self.ram_budget_mb, self.workspace_ram.read()) if self.ram_budget_mb else None
        table = self.table
        return Surroundings(devices, table.reservations.all(), table.owners_by_name(), table.past_use(), ram)

    def combine(
        self, surroundings: Surroundings, live: Sequence[Run], tickets: Sequence[Ticket]
    ) -> AllocationSnapshot:
        """Returns the allocations for these rows. It waits for nothing, so it may run inside a transaction."""
        now = self.timing.now(surroundings.reservations)
        sources = surroundings, live, tickets, now, _last_end_of_an_exception(surroundings.owners)
        known, last = self._last or (None, None)
        found = last if last and known == sources else self._made_from(last, *sources)
        self._last = sources, found  # The newest, which the next call is likeliest to compare by identity.
        return found

    def _made_from(
        self,
        last: AllocationSnapshot | None,
        surroundings: Surroundings,
        live: Sequence[Run],
        tickets: Sequence[Ticket],
        now: float,
        exception_ended_at: float,
    ) -> AllocationSnapshot:
        """Keeps each part of the last snapshot, with all that was derived from it, whose facts are still the same."""
        devices, reservations, owners, past_use, ram = surroundings
        inventory, live = self.engine.place(devices, live)
        # GPU time is as of the latest change, which all processes see alike.
        changes = (
            exception_ended_at,
            *(each.joined_at for each in tickets[-1:]),
            *(each.grant_began_at for each in live),
            *(at for each in past_use.values() for at in (*each.own.times[-1:], *each.borrowed.times[-1:])),
        )
        as_of = max([now, *(at for at in changes if at < now + 2 * CLOCK_STEP_S)])
        fair = FairShare(self.policy, as_of, live, owners, past_use)
        fair = last.fair if last and last.fair == fair else fair
        has_jobs = any(each.workload.is_job for each in tickets)
        if ram:  # What workspaces use decides only for jobs.
            inventory = replace(inventory, ram=ram if has_jobs else Ram(ram.budget_mb))
        calendar = self.timing.calendar(
            now if has_jobs or self.timing.matters(live, tickets, reservations) else 0,
            live,
            tickets,
            reservations,
        )
        calendar = last.calendar if last and last.calendar == calendar else calendar
        if not (last and last.calendar is calendar and last.inventory.without_use == inventory.without_use):
            return AllocationSnapshot(
                self.timing, inventory, live, tickets, fair, Timeline(inventory, calendar, self.defaults)
            )
        answers = last.answers if last.fair is fair and last.tickets == tickets else {}
        return replace(last, inventory=inventory, live=live, tickets=tickets, fair=fair, answers=answers)

    def fair_share(self, live: Sequence[Run]) -> FairShare:
        """Returns everyone's GPU time as of this moment. It needs no devices."""
        return FairShare(self.policy, time.time(), live, self.table.owners_by_name(), self.table.past_use())

    def policy_of(self, account: Account) -> Policy:
        """Returns a user's policy, with the exceptions that they have now."""
        owner = self.table.owner_named(account.name)
        return self.policy.for_groups(
            account.groups, raised_at(owner.exceptions if owner else (), time.time())
        )

    def check_on_demand(self, request: Request) -> None:
        """Raises Refused for a request on demand where no GPU can come to a live workspace."""
        if request.on_demand and (why := self.engine.why_gpus_stay()):
            problem = f"This hub cannot bring a GPU to a running workspace. {why}"
            raise WrongValue(f"on_demand is not offered. {problem}", "on_demand", problem)

    def unless_usual(self, defaults: Defaults) -> Defaults | None:
        """Returns what to store with a ticket. With None, the ticket follows the hub's settings as they change."""
        return None if defaults == self.defaults else defaults

    def _runs_in_containers(self) -> list[Run]:
        found = (rebuilt(self.engine, each) for each in self.engine.containers().values())
        return [run for run in found if run]


def _last_end_of_an_exception(owners: Mapping[str, Owner]) -> float:
    now = time.time()
    return max((it.until for each in owners.values() for it in each.exceptions if it.until <= now), default=0)
