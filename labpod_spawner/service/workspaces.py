"""What the service's routes may see and do."""

import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.admission import admit
from ..core.errors import Busy, Refused
from ..core.grant import Defaults
from ..core.inventory import Inventory
from ..core.pool import Pool
from ..core.request import Request, parse_request
from ..core.resources import HomeUse, Notice, ResourceUse, disk_notices
from ..core.status import Activity, QueuePlace, WorkspaceState, WorkspaceStatus, device_use, ready_notice
from ..scheduling.allocator import Allocator
from ..scheduling.idleness import Idleness
from ..scheduling.sampler import Sampler, Snapshot
from ..store.records import Account, GrantRecord, GrantState, Ticket, Workspace

_SHOWN_STATE: dict[GrantState, WorkspaceState] = {
    "reserved": "starting",
    "starting": "starting",
    "running": "running",
    "releasing": "stopping",
    "released": "stopped",
}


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

    @property
    def warnings(self) -> list[str]:
        """The current warnings for the admin."""
        return [text for texts in self._sampler.latest.warnings.values() for text in texts]

    def stamp(self) -> object:
        """Returns something cheap that stays equal for as long as every answer here does."""
        return self._table.overview(), self._sampler.current()

    def pool(self) -> Pool:
        """Returns the cards as they are now."""
        return self._allocator.current().as_it_is()

    def pool_for(self, user: str, server: str) -> Pool:
        """Returns what the queue leaves for that workspace."""
        workspace, _ = self._find(user, server)
        account = workspace.account if workspace else Account("", user)
        return self._allocator.current().pool_for(account, server)

    def homes(self) -> list[HomeUse]:
        """Returns the homes whose size is known, the largest first."""
        known = [home for home in self._sampler.latest.homes.values() if home.used_mb is not None]
        return sorted(known, key=lambda home: (-(home.used_mb or 0), home.name))

    def drain(self, card: str, drained: bool) -> None:
        """Takes a card out of service, or puts it back."""
        if card not in {each.uuid for each in self.pool().inventory.cards}:
            raise Refused("There is no such card. Give its UUID.")
        self._allocator.engine.drain(card, drained)

    def check_possible(
        self, user: Mapping[str, Any], server: str, request: Request, defaults: Defaults
    ) -> None:
        """Raises Refused if waiting could not help. `user` is the Hub's model of them."""
        _, record = self._find(user["name"], server)
        if record and (record.grant.devices or not request.wants_gpu):
            raise Refused(
                "This workspace is running. Only a CPU workspace can wait for a GPU, so stop it first."
            )
        with suppress(Busy):
            admit(request, self._allocator.current().pool_for(self._account(user)).idle(), defaults)

    def join_queue(self, user: Mapping[str, Any], server: str, request: Request, defaults: Defaults) -> None:
        """Gives a workspace a ticket. Unless it is running, the request is saved as well."""
        workspace, record = self._find(user["name"], server)
        if not (workspace and record):
            workspace = self._table.save_request(self._account(user), server, request.to_options())
        self._table.tickets.join(workspace, request.to_options(), self._allocator.unless_usual(defaults))

    def _account(self, user: Mapping[str, Any]) -> Account:
        """The Hub's API does not give the key, so someone new goes by name until the Hub first starts them."""
        known = self._table.overview(user["name"])
        key = known[0][0].account.key if known else f"named:{uuid.uuid4()}"
        return Account(key, user["name"], tuple(sorted(user["groups"])))

    def leave_queue(self, user: str, server: str) -> None:
        """Ends a workspace's ticket, if it has one."""
        if workspace := self._find(user, server)[0]:
            self._table.tickets.leave(workspace)

    def keep(self, user: str, server: str, *, renew: bool) -> None:
        """Notes that its owner is there. With `renew` the lease starts again too, or Refused says why not."""
        if (record := self._find(user, server)[1]) is None:
            raise Refused("This workspace is not running.")
        self._idleness.touch(record)
        if renew:
            if self._allocator.current().is_wanted(record):
                raise Refused("Someone is waiting for a GPU, so the lease cannot be renewed now.")
            self._table.renew(record)

    def _find(self, user: str, server: str) -> tuple[Workspace | None, GrantRecord | None]:
        return next((pair for pair in self._table.overview(user) if pair[0].server == server), (None, None))

    def workspaces(self, users: Collection[str] | None = None) -> list[WorkspaceStatus]:
        """Returns those users' workspaces, or everyone's."""
        now = time.time()
        overview = [
            pair
            for pair in self._table.overview(next(iter(users)) if users and len(users) == 1 else None)
            if users is None or pair[0].account.name in users
        ]
        tickets = self._table.snapshot()[1]
        places = {ticket.workspace.id: (number, ticket) for number, ticket in enumerate(tickets, 1)}
        on_gpus = any(record and record.grant.devices for _, record in overview)
        snapshot = self._sampler.current() if on_gpus else self._sampler.latest
        found = []
        for workspace, record in overview:
            status = _running(workspace, record, snapshot, now) if record else _stopped(workspace)
            if workspace.id in places:
                status = self._in_queue(status, *places[workspace.id], now)
            home = snapshot.homes.get(workspace.home)
            on_disk = disk_notices(home, snapshot.homes_disk, status.resources.home_is_full)
            notices = status.notices + status.resources.notices + on_disk
            found.append(replace(status, home=home, notices=notices))
        return found

    def _in_queue(
        self, status: WorkspaceStatus, position: int, ticket: Ticket, now: float
    ) -> WorkspaceStatus:
        place = QueuePlace(position, parse_request(ticket.options), now - ticket.joined_at)
        status = replace(status, place=place)
        if status.state == "stopped":
            message = f"It is number {position} in the queue."
            return replace(status, state="queued", waiting=False, message=message)
        if ticket.ready_at:
            return replace(status, notices=(ready_notice(ticket.ready_at + self.policy.queue_hold - now),))
        return status


def _running(workspace: Workspace, record: GrantRecord, snapshot: Snapshot, now: float) -> WorkspaceStatus:
    gpu = snapshot.gpu_use.get(record.id)
    active_at = snapshot.active_at.get(record.id, record.active_at)
    near = snapshot.deadlines.get(record.id, ())
    return WorkspaceStatus(
        workspace.account.name,
        workspace.server or "",
        state=_SHOWN_STATE[record.state],
        request=workspace.request,
        message=workspace.message,
        grant=gpu.grant if gpu else record.grant,
        devices=gpu.devices if gpu else device_use(record.id, record.grant, Inventory()),
        limits=record.limits,
        unapplied_limits=record.location.unapplied_limits if record.location else (),
        activity=snapshot.activity.get(record.id) or Activity(),
        resources=snapshot.resources.get(record.id) or ResourceUse(),
        notices=tuple(Notice(each.reason, each.warning(now)) for each in near if each.reason != "unopened"),
        idle_s=None if active_at is None else max(0, now - active_at),
    )


def _stopped(workspace: Workspace) -> WorkspaceStatus:
    user, server = workspace.account.name, workspace.server or ""
    return WorkspaceStatus(
        user, server, request=workspace.request, message=workspace.message, waiting=workspace.waiting
    )
