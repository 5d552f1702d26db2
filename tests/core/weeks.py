"""A lab over weeks, around the real pass and the real count of GPU time. It jumps from one event to the next."""

import itertools
import math
import random
from collections import defaultdict
from dataclasses import dataclass, replace

from labpod_spawner.core.limits.gpu_time import PastUse
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Defaults
from labpod_spawner.core.placement.inventory import Card, Inventory
from labpod_spawner.core.planning.borrowing import Borrowed
from labpod_spawner.core.planning.fairness import Holding, use_of
from labpod_spawner.core.planning.order import Standing
from labpod_spawner.core.planning.passed_over import passed_over
from labpod_spawner.core.planning.scheduler import schedule, to_stay_protected
from labpod_spawner.core.planning.timeline import Timeline
from labpod_spawner.core.planning.waiter import Waiter
from labpod_spawner.core.requests.request import MODES, Request
from labpod_spawner.core.reservations.calendar import Calendar, Held

from .world import whole

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
CARD, SHARE = whole(1), Request(size="light")
POLICY = Policy(gpu_modes=MODES, max_compute_percent=None)
DEFAULTS = Defaults("image", host_memory_mb=2**20)
# A borrower uses all of its grace time, in which its card does no useful work.
GRACE_S, HANDOVER_S = 60, 75
KEPT_WAITING = 3


@dataclass(frozen=True)
class Habit:
    """What someone sends. Half of their jobs have a time limit of twice their length, and the rest that of a day."""

    user: str
    requests: list
    shortest_s: float
    longest_s: float
    groups: tuple = ()
    preemptible: bool = False


@dataclass
class Job:
    id: int
    waiter: Waiter
    left_s: float
    sent_at: float
    protected_at: float | None = None
    held: Held | None = None
    leaves_at: float = math.inf


class Weeks:
    """Does what the dispatcher and the store do with a pass. Those with a habit in `busy` always have jobs waiting."""

    def __init__(self, cards, policy, busy, seed):
        self.inventory = Inventory(tuple(Card(f"GPU-{at}", at, "Card", 80_000) for at in range(cards)))
        self.policy, self.busy, self.chance = policy, busy, random.Random(seed)
        self.now, self.jobs, self._ids, self._groups = 1.0, [], itertools.count(1), {}
        self.past, self.served_at, self.waits = defaultdict(PastUse), defaultdict(float), defaultdict(list)
        self.in_use_s = self.granted_s = 0

    def send(self, habit):
        length_s = habit.shortest_s * (habit.longest_s / habit.shortest_s) ** self.chance.random()
        limit_s = self.chance.choice([min(DAY, 2 * length_s), DAY]) + 2 * HANDOVER_S
        request = self.chance.choice(habit.requests)
        waiter = Waiter(habit.user, request, True, limit_s, habit.groups, may_borrow=habit.preemptible)
        self._groups[habit.user] = habit.groups
        self.jobs.append(Job(next(self._ids), waiter, length_s, self.now))

    def has_work(self, user):
        return any(job.waiter.user == user for job in self.jobs)

    def _holdings(self, user):
        return [
            Holding(it.held.grant, it.held.since, it.held.ends_at - self.now)
            for it in self.jobs
            if it.held and it.waiter.user == user
        ]

    def use(self, user):
        return use_of(
            self.past[user], self._holdings(user), self.policy.for_groups(self._groups[user]), self.now
        )

    def had_s(self, user, borrowed=False):
        ended = self.past[user].borrowed if borrowed else self.past[user].own
        live = (it for it in self._holdings(user) if it.grant.borrowed == borrowed)
        return ended.total_at(self.now) + sum(it.grant.counts_as_cards * (self.now - it.since) for it in live)

    def run_until(self, end):
        while self.now < end:
            while self._dispatch():
                pass
            running = [job for job in self.jobs if job.held]
            step_s = min([end - self.now, *(min(it.left_s, it.leaves_at - self.now) for it in running)])
            working = [job for job in running if not job.held.is_stopping]
            self.in_use_s += step_s * len({card for job in working for card in job.held.grant.cards})
            self.granted_s += step_s * sum(job.held.grant.counts_as_cards for job in working)
            self.now += step_s
            for job in working:
                job.left_s -= step_s
            for job in (it for it in running if min(it.left_s, it.leaves_at - self.now) < 1e-6):
                self._count(job)
                job.held, job.leaves_at = None, math.inf
            self.jobs = [job for job in self.jobs if job.left_s >= 1e-6]

    def _count(self, job):
        user, grant = job.waiter.user, job.held.grant
        self.past[user] = self.past[user].plus(
            job.held.since, self.now, grant.counts_as_cards, borrowed=grant.borrowed
        )

    def _pass(self):
        for habit in self.busy:
            for _ in range(
                KEPT_WAITING - sum(not it.held and it.waiter.user == habit.user for it in self.jobs)
            ):
                self.send(habit)
        uses = {user: self.use(user) for user in {job.waiter.user for job in self.jobs}}
        in_line = [it for it in self.jobs if it.held and it.held.grant.borrowed] + [
            it for it in self.jobs if not it.held
        ]
        standings = [
            Standing(
                job.id,
                job.waiter,
                self.served_at[job.waiter.user],
                protected_at=job.protected_at,
                use=uses[job.waiter.user],
                loan=job.held and job.held.id,
            )
            for job in in_line
        ]
        calendar = Calendar(
            self.now, (), self.policy, HANDOVER_S, [job.held for job in self.jobs if job.held]
        )
        return schedule(Timeline(self.inventory, calendar, DEFAULTS), standings)

    def _dispatch(self):
        """Returns whether anything has changed."""
        found, by_id = self._pass(), {job.id: job for job in self.jobs}
        overdue = passed_over(found)
        for index, name in enumerate(overdue or to_stay_protected(found)):
            by_id[name].protected_at = self.now + index / 1000
        if overdue:
            return True
        for job in (by_id[int(name)] for name in found.owned):
            self._count(job)
            job.held = replace(job.held, grant=replace(job.held.grant, borrowed=False), since=self.now)
        for ticket, (obstacle, kept, _) in found.turns:
            if isinstance(obstacle, Borrowed):
                for job in (by_id[int(it.id)] for it in obstacle.leaving if not it.is_stopping):
                    job.held, job.leaves_at = replace(job.held, is_stopping=True), self.now + GRACE_S
            elif not obstacle:
                job, user = by_id[ticket.id], ticket.waiter.user
                job.held = Held(str(job.id), user, kept.grant, kept.limits, True, self.now, kept.end)
                job.protected_at = None
                self.waits[user].append(self.now - job.sent_at)
                if not kept.grant.borrowed:
                    self.served_at[user] = self.now + job.id / 1e9
        return any(not turn.obstacle for _, turn in found.turns)
