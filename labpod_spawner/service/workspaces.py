"""What the service's routes may see and do."""

import threading
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ..core.derived import LastAnswer
from ..core.errors import Busy, Refused
from ..core.limits.admission import admit
from ..core.limits.policy import Policy
from ..core.limits.reclaim import parse_keep
from ..core.placement.grant import Defaults, check_choices
from ..core.placement.pool import Pool
from ..core.planning.borrowing import Borrowed
from ..core.planning.estimates import Estimates
from ..core.requests.offers import Offers
from ..core.requests.request import Request
from ..core.requests.resize import Change, largest_now
from ..core.requests.take import Terms
from ..core.status.overview import Board
from ..core.status.resources import HomeUse
from ..core.status.workload import Program, QueuePlace, WorkloadStatus
from ..core.wording.reasons import Reason
from ..scheduling.allocator import Allocator
from ..scheduling.gpu_requests import GpuRequests, own_leaving
from ..scheduling.idleness import Idleness
from ..scheduling.resizer import Resizer
from ..scheduling.sampler import Sampler
from ..store.records import Account, Run, Workload
from .statuses import statuses_of

# A status also has figures that move by themselves, such as its VRAM and how long it has been idle.
FIGURES_STAND_S = 0.25


class WorkspaceService:
    """Joins the table's rows with the sampler's figures, and makes the changes that routes ask for. Methods block."""

    def __init__(self, allocator: Allocator, sampler: Sampler, idleness: Idleness) -> None:
        self.policy = allocator.policy
        self.defaults = allocator.defaults
        self.usage = allocator.table.usage
        self.drained = allocator.engine.out_of_service
        self._allocator = allocator
        self._table = allocator.table
        self._sampler = sampler
        self._idleness = idleness
        self.allocations = allocator.current
        self.policy_for = allocator.policy_of
        self.reservations = allocator.table.reservations.all
        self.statuses_of = partial(statuses_of, allocator, sampler)
        self.why_gpus_stay = allocator.engine.why_gpus_stay
        # Whoever sets this has the queue looked at now.
        self.room_was_freed = threading.Event()
        self._resizer = Resizer(allocator)
        self._gpus = GpuRequests(allocator)
        self._board: LastAnswer[Board] = LastAnswer()
        self._everyones: LastAnswer[list[WorkloadStatus]] = LastAnswer()

    @property
    def warnings(self) -> list[Reason | str]:
        """The current warnings for the admin."""
        return [text for texts in self._sampler.latest.warnings.values() for text in texts]

    def stamp(self) -> object:
        """Returns something cheap that stays equal for as long as every answer here does."""
        return (
            self._table.overview(),
            self._table.snapshot(),
            self._table.jobs.news(),
            self.reservations(),
            self.drained(),
            self._sampler.current(),
        )

    def room_stamp(self) -> object:
        """Returns something that stays equal while the grants, tickets and reservations do. It does not block."""
        known = self._sampler.latest.allocations
        return known and (known.timeline, known.tickets)

    def pool(self) -> Pool:
        """Returns the cards as they are now."""
        return self._allocator.current().as_it_is()

    def estimates(self) -> Estimates:
        """Returns the expected starts, which may be some seconds old. It does not block."""
        return self._sampler.latest.estimates

    def board(self, everyones: list[WorkloadStatus]) -> Board:
        """Returns the board of an answer of `workspaces`. For the same answer, it is the same board."""
        sources = id(everyones), everyones  # Statuses that differ only in their clocks are equal.
        return self._board.of(
            sources, lambda: Board.of(self.pool(), everyones, self.drained(), self.allocations().kept_cards())
        )

    def pool_for(self, user: str, server: str) -> Pool:
        """Returns what the queue leaves for that workspace."""
        return self._allocator.current().pool_for(self._last_seen(user), self._find(user, server)[0])

    def check_start(self, user: str, server: str, request: Request, defaults: Defaults) -> None:
        """Raises what a start of that workspace would now."""
        with suppress(Borrowed):  # A start waits for that.
            self._allocator.current().admit(
                self._last_seen(user), self._find(user, server)[0], request, defaults
            )

    def _last_seen(self, user: str) -> Account:
        owner = self._table.owner_named(user)
        return owner.account if owner else Account("", user)

    def policy_of(self, user: str) -> Policy:
        """Returns the policy for the groups that the user was last seen in."""
        return self.policy_for(self._last_seen(user))

    def homes(self) -> list[HomeUse]:
        """Returns the homes whose size is known, the largest first."""
        known = [home for home in self._sampler.latest.homes.values() if home.used_mb is not None]
        return sorted(known, key=lambda home: (-(home.used_mb or 0), home.name))

    def drain(self, card: str, drained: bool, by: str = "") -> None:
        """Takes a card out of service, or puts it back, `by` an admin's wish."""
        if card not in {each.uuid for each in self.pool().inventory.cards}:
            raise Refused("There is no such card. Give its UUID.")
        self._allocator.engine.drain(card, drained)
        self._table.events.of_card(card, "drained" if drained else "put_back", by=by)

    def check_possible(
        self, user: Mapping[str, Any], server: str, request: Request, defaults: Defaults
    ) -> None:
        """Raises Refused if waiting could not help. `user` is the Hub's model of them."""
        _, run = self._find(user["name"], server)
        if run and (run.grant.devices or not request.wants_gpu):
            way = "give its GPU back" if run.takes_gpus and request.wants_gpu else "stop it"
            raise Refused(
                f"This workspace is running. Only a CPU workspace can wait for a GPU, so {way} first."
            )
        self._allocator.check_on_demand(request)
        account, allocations = self._account(user), self._allocator.current()
        policy = self.policy_for(account)
        if self.reservations() and allocations.has_seat_coming(account, request, defaults):
            check_choices(request, policy, defaults)
        else:
            self.check_grantable(request, policy, defaults)
        self._table.tickets.check_room(user["name"], server, policy.max_queued)

    def check_grantable(
        self, request: Request, policy: Policy, defaults: Defaults, *, may_borrow: bool = False
    ) -> None:
        """Raises Refused if the request could not be granted even with every card free."""
        if may_borrow:
            policy = policy.raising(policy.lifted_for_borrowers)
        with suppress(Busy):
            admit(request, Pool(self._allocator.current().inventory, policy).idle(), defaults)

    def join_queue(self, user: Mapping[str, Any], server: str, request: Request, defaults: Defaults) -> None:
        """Gives a workspace a ticket. Unless it is running, the request is saved as well.

        One that has a ticket keeps its place if it asks for no more than before, and otherwise goes to the back.
        """
        account = self._account(user)
        workspace, run = self._find(account.name, server)
        has_ticket = workspace and self._table.tickets.of(workspace)
        keep_place = bool(has_ticket and self._allocator.current().ticket_for(workspace, request))
        if not (workspace and run):
            workspace = self._table.save_request(account, server, request.to_options())
        self._table.tickets.join(
            workspace,
            request.to_options(),
            self._allocator.unless_usual(defaults),
            keep_place=keep_place,
            most=self.policy.for_groups(account.groups).max_queued,
        )

    def _account(self, user: Mapping[str, Any]) -> Account:
        """The Hub's API does not give the key, so someone new goes by name until the Hub first starts them."""
        key = self._last_seen(user["name"]).key or f"named:{uuid.uuid4()}"
        return Account(key, user["name"], tuple(sorted(user["groups"])))

    def leave_queue(self, user: str, server: str, reason: Reason | None = None) -> None:
        """Ends a workspace's ticket, if it has one. Its owner is told the reason."""
        workspace, run = self._find(user, server)
        if workspace:
            self._table.tickets.leave(workspace, reason or own_leaving(run))

    def move_to_front(self, user: str, server: str) -> None:
        """Makes a workspace's ticket the next to be served, or raises Refused if it has none."""
        workspace, _ = self._find(user, server)
        if not (workspace and self._table.tickets.move_to_front(workspace)):
            raise Refused("This workspace is not in the queue.")

    def keep(self, user: str, server: str, *, renew: bool, length: object = None) -> None:
        """Notes that its owner is there, or raises Refused.

        With `renew` the lease starts again too. For a `length` of time, as its owner typed it, it is not idle.
        """
        if (run := self._find(user, server)[1]) is None:
            raise Refused("This workspace is not running.")
        if length is not None:
            self._table.runs.note(run, kept_until=time.time() + parse_keep(length, self.policy_of(user)))
        self._idleness.touch(run)
        if renew:
            if not run.grant.devices:
                raise Refused("This workspace has no GPU now, so it has no lease to renew.")
            allocations = self._allocator.current()
            if allocations.is_wanted(run, by_others=True):
                raise Refused("Someone is waiting for a GPU, so the lease cannot be renewed now.")
            if allocations.is_wanted(run):
                raise Refused(
                    "Nobody else waits, but a job or workspace of your own does, and could have this GPU. "
                    "To renew the lease, first cancel that. `labpod jobs` lists your jobs."
                )
            self._table.runs.note_lease(run, renew=True)

    def resize(self, user: str, server: str, change: Change, defaults: Defaults) -> None:
        """Gives a running share a new size, or raises with why not."""
        self._resizer.resize(self._find(user, server)[0], change, defaults)

    def read_take(self, user: str, server: str, options: Mapping[str, object]) -> tuple[Request, Terms]:
        """Returns what a take with these options asks for, or raises with why there can be none."""
        return self._gpus.read(self._find(user, server)[0], options)

    def take_gpu(self, user: str, server: str, request: Request, terms: Terms, defaults: Defaults) -> bool:
        """Returns True once a running workspace has the GPU, and False if it waits for it."""
        return self._gpus.take(self._find(user, server)[0], request, terms, defaults)

    def release_gpu(self, user: str, server: str, by: str | None, *, force: bool) -> None:
        """Has a running workspace give its GPU back, or stop waiting. `by` is who asks, unless that is its owner."""
        self._gpus.release(self._find(user, server)[0], by, force=force)
        self.room_was_freed.set()

    def gpu_holders(self, user: str, server: str) -> list[Program]:
        """Returns the programs that a forced release would end."""
        return self._gpus.holders(self._find(user, server)[0])

    def gpu_offers(self, user: str, server: str) -> Offers:
        """Returns what a take could ask for, and what is free for it."""
        return self._allocator.current().offers(
            self._last_seen(user), self._find(user, server)[0], self.defaults, None
        )

    def place_of(self, run: Run) -> QueuePlace | None:
        """Returns a running workspace's place in the queue."""
        return self.statuses_of([(run.workload, run)])[0].place

    def largest_share(self, user: str, server: str) -> tuple[int, int] | None:
        """Returns the most MB and percent that a workspace's share could have now, or None if it cannot be resized."""
        run = self._find(user, server)[1]
        with suppress(Refused, Busy):
            if run and run.state == "running" and run.grant.mode == "shared":
                self._allocator.engine.share_control(run)
                return largest_now(run.grant, self.pool_for(user, server))
        return None

    def chosen_image(self, user: str, server: str) -> str | None:
        """Returns the image that a workspace's owner chose for it, if they chose one."""
        workspace, _ = self._find(user, server)
        return workspace.request.image if workspace and workspace.request else None

    def _find(self, user: str, server: str) -> tuple[Workload | None, Run | None]:
        return next((pair for pair in self._table.overview(user) if pair[0].server == server), (None, None))

    def everyones(self) -> list[WorkloadStatus]:
        """Returns all workspaces. Callers who come together share one answer, since a long queue's is large."""
        facts = self._table.overview(), self._table.snapshot(), self.drained()
        return self._everyones.of((facts, time.monotonic() // FIGURES_STAND_S), self.workspaces)

    def workspaces(self, users: Collection[str] | None = None) -> list[WorkloadStatus]:
        """Returns those users' workspaces. With None it is everyone's, and the jobs that wait or hold a grant."""
        rows = self._table.overview(next(iter(users)) if users and len(users) == 1 else None)
        if users is not None:
            return self.statuses_of([pair for pair in rows if pair[0].account.name in users])
        live, tickets = self._table.snapshot()
        jobs: dict[int, tuple[Workload, Run | None]]
        jobs = {each.workload.id: (each.workload, None) for each in tickets if each.workload.is_job}
        jobs |= {each.workload.id: (each.workload, each) for each in live if each.workload.is_job}
        return self.statuses_of([*rows, *jobs.values()])
