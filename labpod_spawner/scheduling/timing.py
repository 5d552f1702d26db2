"""Turns the table's rows into what the scheduling pass takes: grants with their ends, waiters, and the time."""

import math
import time
from collections.abc import Sequence

from ..core.derived import derived
from ..core.limits.exceptions import raised_at
from ..core.limits.policy import Policy, Raised
from ..core.placement.grant import Defaults
from ..core.planning.order import Standing
from ..core.planning.waiter import Waiter
from ..core.requests.request import Request
from ..core.requests.take import Terms
from ..core.reservations.calendar import LOOK_AHEAD_S, STOP_MARGIN_S, Calendar, Held
from ..core.reservations.reservation import WEEK_S, Reservation
from ..store.records import NO_TERMS, Account, Run, Ticket, Workload
from .fair_share import FairShare

CLOCK_STEP_S = 30
# A pass's time is up to a step behind, and a start takes a moment.
START_MARGIN_S = 2 * CLOCK_STEP_S


class Timing:
    """Knows how long things last. `grace_s` is from SIGTERM to SIGKILL at a stop by the system."""

    def __init__(self, policy: Policy, grace_s: float) -> None:
        self.policy = policy
        self.handover_s = grace_s + STOP_MARGIN_S
        # Whether a limit counts RAM or CPUs. If none does, CPU workspaces and the queue are never in each other's way.
        self.counts_cpu_workspaces = self.anyone_has("memory_overcommit", "max_memory_gb", "max_cpus")
        self._step: tuple[Sequence[Reservation], float, float] = (), 0, 0

    def anyone_has(self, *settings: str) -> bool:
        """Tells whether one of these limits is set for the hub, or for any group."""
        policies = vars(self.policy), *self.policy.group_policies.values()
        return any(policy.get(name) for policy in policies for name in settings)

    def now(self, reservations: Sequence[Reservation]) -> float:
        """Returns the time for a pass. It moves in steps, so that a pass lasts a while and all processes agree.

        A step also ends where a reservation's cards close, where it begins and where it ends.
        """
        now, (known, first, last) = time.time(), self._step
        if not (first <= now < last and known == reservations):
            step, closing_s = now - now % CLOCK_STEP_S, self.handover_s + self.policy.idle_gpu_warning
            near = (it for each in reservations for it in each.coming(step, step + closing_s + CLOCK_STEP_S))
            edges = [step, step + CLOCK_STEP_S, *(at for it in near for at in (it.start - closing_s, *it))]
            first, last = max(at for at in edges if at <= now), min(at for at in edges if at > now)
            self._step = reservations, first, last
        return first

    def matters(
        self, live: Sequence[Run], tickets: Sequence[Ticket], reservations: Sequence[Reservation]
    ) -> bool:
        """Tells whether anything has an end. If not, a pass is for time 0, and lasts until the table changes."""
        held = (it.workload.is_job or it.terms.time_limit_s for it in live)
        asked = (it.terms.time_limit_s for it in tickets if it.terms)
        return any((self.anyone_has("max_lease", "max_gpu_hours"), reservations, *held, *asked))

    def policy_of(self, run: Run) -> Policy:
        """Returns the policy for a run's grant. An exception holds for a lease that began before its end."""
        raised = raised_at(run.workload.exceptions, run.leased_at)
        return run.terms.applied_to(self.policy.for_groups(run.workload.account.groups, raised))

    def calendar(
        self, now: float, live: Sequence[Run], tickets: Sequence[Ticket], reservations: Sequence[Reservation]
    ) -> Calendar:
        """Returns the grants and the reservations, as far ahead as the longest job could meet them."""
        weeks = math.ceil(max((each.workload.time_limit_s or 0 for each in tickets), default=0) / WEEK_S)
        counted = (it for it in live if it.grant.devices or it.workload.is_job or self.counts_cpu_workspaces)
        held = [self._held(run, now) for run in counted]
        return Calendar(now, reservations, self.policy, self.handover_s, held, LOOK_AHEAD_S + weeks * WEEK_S)

    def stops_at(self, run: Run, now: float) -> float | None:
        """Returns when a run's time limit or lease ends its grant, if someone waits. A warning always comes first."""
        if limit_s := run.workload.time_limit_s:
            return (run.started_at or max(now, run.created_at + CLOCK_STEP_S)) + limit_s
        policy = self.policy_of(run)
        if not (policy.max_lease and run.grant.devices):
            return None
        after_a_warning = now + CLOCK_STEP_S + policy.warning_s(policy.max_lease)
        return run.lease_stops_at or max(run.leased_at + policy.max_lease, after_a_warning)

    def _held(self, run: Run, now: float) -> Held:
        account, is_job, is_stopping = (
            run.workload.account,
            run.workload.is_job,
            run.state == "stopping" or bool(run.reason or run.release_reason),
        )
        ends_at = (now if is_stopping else self.stops_at(run, now) or math.inf) + self.handover_s
        may_stay = not (is_job or is_stopping)
        return Held(
            run.id,
            account.name,
            run.grant,
            run.limits,
            is_job,
            run.granted_at,
            ends_at,
            may_stay,
            account.groups,
            is_stopping,
        )

    def waiter(
        self,
        account: Account,
        workload: Workload | None,
        request: Request,
        defaults: Defaults | None,
        run_id: str | None,
        terms: Terms | None = None,
        raised: Raised = (),
        budget_back_at: float = 0,
    ) -> Waiter:
        """Returns a request as the pass sees it. `run_id` is of the run that its workload has meanwhile.

        A take has `terms`. Any other GPU for a live run may have to wait for its owner to switch.
        """
        limit_s = workload.time_limit_s if workload else None
        lease_s = (terms or NO_TERMS).time_limit_s or self.policy.for_groups(account.groups, raised).max_lease
        length_s = limit_s or (request.wants_gpu and lease_s) or math.inf
        held_s = self.policy.queue_hold + self.handover_s if run_id and not terms else 0
        runs_for_s = START_MARGIN_S + held_s + length_s + self.handover_s
        return Waiter(
            account.name,
            request,
            bool(limit_s),
            runs_for_s,
            account.groups,
            defaults,
            run_id,
            raised,
            budget_back_at,
            bool(workload and workload.preemptible and request.wants_gpu),
        )

    def standings(
        self, fair: FairShare, tickets: Sequence[Ticket], also: Ticket | None = None
    ) -> list[Standing]:
        """Returns the tickets that wait, oldest first. Paused and starting ones are left out, but for `also`."""
        runs = {run.workload.id: run for run in fair.live}
        starting = {
            ticket.id: ticket.workload.account.name
            for ticket in tickets
            if (run := runs.get(ticket.workload.id))
            and run.state != "stopping"
            and ticket.is_served_by(run.grant)
        }
        being_served = {user for ticket_id, user in starting.items() if not (also and also.id == ticket_id)}
        accounts = {each.workload.account.name: each.workload.account for each in tickets}
        owners = {name: (fair.use(account), fair.raised(name)) for name, account in accounts.items()}

        def standing(ticket: Ticket) -> Standing:
            workload = ticket.workload
            (use, raised), run = owners[workload.account.name], runs.get(workload.id)
            waiter = _waiter(ticket, self, run.id if run else None, raised)
            waiter = waiter._replace(budget_back_at=use.budget_back_at) if use.budget_back_at else waiter
            served_at = math.inf if waiter.user in being_served else ticket.served_at or 0
            return Standing(
                workload.id, waiter, served_at, ticket.ready_at, ticket.first_at, ticket.protected_at, use
            )

        return [
            standing(each) for each in tickets if each is also or not (each.paused or each.id in starting)
        ]

    def borrowers(self, fair: FairShare) -> list[Standing]:
        """Returns the jobs that run on a loan, oldest first, as they stand in line to have it as their own."""
        found = []
        for run in sorted((it for it in fair.live if it.grant.borrowed), key=lambda it: it.granted_at):
            workload, account = run.workload, run.workload.account
            if run.state == "running" and workload.request and (owner := fair.owners.get(account.name)):
                use, raised = fair.use(account), fair.raised(account.name)
                waiter = self.waiter(
                    account, workload, workload.request, None, None, None, raised, use.budget_back_at
                )
                found.append(Standing(workload.id, waiter, owner.served_at or 0, use=use, loan=run.id))
        return found


@derived
def _waiter(ticket: Ticket, timing: Timing, run_id: str | None, raised: Raised) -> Waiter:
    """It leaves out the budget, whose time can move at every step while a ticket waits for days."""
    workload = ticket.workload
    return timing.waiter(
        workload.account, workload, ticket.request, ticket.defaults, run_id, ticket.terms, raised
    )
