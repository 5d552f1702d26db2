"""What the service's routes may see and do. It is their Observer."""

import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.admission import admit
from ..core.errors import Busy, Refused
from ..core.inventory import Inventory
from ..core.pool import Pool
from ..core.request import Request, parse_request
from ..core.resources import HomeUse, ResourceUse, disk_notices
from ..core.status import (
    Activity,
    Notice,
    QueuePlace,
    WorkspaceState,
    WorkspaceStatus,
    device_use,
    ready_notice,
)
from ..core.usage import DayUse
from ..scheduling.allocations import is_wanted
from ..scheduling.allocator import Allocator
from ..store.records import Account, GrantRecord, GrantState, Ticket, Workspace

_SHOWN_STATE: dict[GrantState, WorkspaceState] = {
    "reserved": "starting",
    "starting": "starting",
    "running": "running",
    "releasing": "stopping",
    "released": "stopped",
}


class WorkspaceService:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self.policy, self.defaults = allocator.policy, allocator.defaults

    @property
    def warnings(self) -> Sequence[str]:
        return self._allocator.warnings

    def stamp(self) -> object:
        allocator = self._allocator
        figures = allocator.activity, allocator.resources, allocator.homes, allocator.homes_disk
        return allocator.table.overview(), allocator.line(), figures, allocator.deadlines, allocator.warnings

    def pool(self) -> Pool:
        return self._allocator.line().as_it_is()

    def pool_for(self, user: str, server: str) -> Pool:
        workspace, _ = self._find(user, server)
        return self._allocator.line().pool_for(workspace.account if workspace else Account("", user), server)

    def homes(self) -> list[HomeUse]:
        known = [home for home in self._allocator.homes.values() if home.used_mb is not None]
        return sorted(known, key=lambda home: (-(home.used_mb or 0), home.name))

    def usage(self, since_day: str, user: str | None, daily: bool) -> list[DayUse]:
        return self._allocator.table.usage.since(since_day, user, daily)

    def drained(self) -> Mapping[str, str]:
        return self._allocator.drained()

    def drain(self, card: str, drained: bool) -> None:
        if card not in {each.uuid for each in self.pool().inventory.cards}:
            raise Refused("There is no such card. Give its UUID.")
        self._allocator.drain(card, drained)

    def check_possible(self, user: Mapping[str, Any], server: str, request: Request) -> None:
        _, record = self._find(user["name"], server)
        if record and (record.grant.devices or not request.wants_gpu):
            raise Refused(
                "This workspace is running. Only a CPU workspace can wait for a GPU, so stop it first."
            )
        with suppress(Busy):
            admit(request, self._allocator.line().pool_for(self._account(user)).idle(), self.defaults)

    def join_queue(self, user: Mapping[str, Any], server: str, request: Request) -> None:
        table = self._allocator.table
        workspace, record = self._find(user["name"], server)
        if not (workspace and record):
            workspace = table.save_request(self._account(user), server, request.to_options())
        table.tickets.join(workspace, request.to_options())

    def _account(self, user: Mapping[str, Any]) -> Account:
        """The Hub's API does not give the key, so someone new goes by name until the Hub first starts them."""
        known = self._allocator.table.overview(user["name"])
        key = known[0][0].account.key if known else f"named:{uuid.uuid4()}"
        return Account(key, user["name"], tuple(sorted(user["groups"])))

    def leave_queue(self, user: str, server: str) -> None:
        if workspace := self._find(user, server)[0]:
            self._allocator.table.tickets.leave(workspace)

    def keep(self, user: str, server: str, *, renew: bool) -> None:
        if (record := self._find(user, server)[1]) is None:
            raise Refused("This workspace is not running.")
        self._allocator.touched_at[record.id] = time.time()
        if renew:
            if is_wanted(record, self._allocator.line().turns):
                raise Refused("Someone is waiting for a GPU, so the lease cannot be renewed now.")
            self._allocator.table.renew(record)

    def _find(self, user: str, server: str) -> tuple[Workspace | None, GrantRecord | None]:
        return next(
            (pair for pair in self._allocator.table.overview(user) if pair[0].server == server), (None, None)
        )

    def workspaces(self, users: Collection[str] | None = None) -> list[WorkspaceStatus]:
        table, now = self._allocator.table, time.time()
        overview = [
            pair
            for pair in table.overview(next(iter(users)) if users and len(users) == 1 else None)
            if users is None or pair[0].account.name in users
        ]
        tickets = table.snapshot()[1]
        places = {ticket.workspace.id: (number, ticket) for number, ticket in enumerate(tickets, 1)}
        on_gpus = any(record and record.grant.devices for _, record in overview)
        line = self._allocator.line() if on_gpus else None
        inventory, seated = (line.inventory, line.by_grant) if line else (Inventory(), {})
        found = []
        for workspace, record in overview:
            record = record and seated.get(record.id, record)
            status = self._record(workspace, record, inventory, now) if record else _stopped(workspace)
            if workspace.id in places:
                status = self._in_line(status, *places[workspace.id], now)
            found.append(self._with_resources(status, workspace, record))
        return found

    def _with_resources(
        self, status: WorkspaceStatus, workspace: Workspace, record: GrantRecord | None
    ) -> WorkspaceStatus:
        allocator = self._allocator
        use = (record and allocator.resources.get(record.id)) or ResourceUse()
        home = allocator.homes.get(workspace.home)
        notices = *status.notices, *use.notices, *disk_notices(home, allocator.homes_disk, use.home_is_full)
        return replace(status, resources=use, home=home, notices=notices)

    def _record(
        self, workspace: Workspace, record: GrantRecord, inventory: Inventory, now: float
    ) -> WorkspaceStatus:
        allocator = self._allocator
        active_at = allocator.active_at.get(record.id, record.active_at)
        near = allocator.deadlines.get(record.id, ())
        return WorkspaceStatus(
            workspace.account.name,
            workspace.server or "",
            state=_SHOWN_STATE[record.state],
            request=workspace.request,
            message=workspace.message,
            grant=record.grant,
            limits=record.limits,
            unapplied_limits=record.location.unapplied_limits if record.location else (),
            devices=device_use(record.id, record.grant, inventory),
            activity=allocator.activity.get(record.id) or Activity(),
            notices=tuple(
                Notice(each.reason, each.warning(now)) for each in near if each.reason != "unopened"
            ),
            idle_s=None if active_at is None else max(0, now - active_at),
        )

    def _in_line(self, status: WorkspaceStatus, position: int, ticket: Ticket, now: float) -> WorkspaceStatus:
        status = replace(
            status, place=QueuePlace(position, parse_request(ticket.options), now - ticket.joined_at)
        )
        if status.state == "stopped":
            return replace(
                status, state="queued", waiting=False, message=f"It is number {position} in the queue."
            )
        if ticket.ready_at:
            return replace(status, notices=(ready_notice(ticket.ready_at + self.policy.queue_hold - now),))
        return status


def _stopped(workspace: Workspace) -> WorkspaceStatus:
    user, server = workspace.account.name, workspace.server or ""
    return WorkspaceStatus(
        user, server, request=workspace.request, message=workspace.message, waiting=workspace.waiting
    )
