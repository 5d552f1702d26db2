"""Turns a workspace's rows and figures into the status that routes show."""

from dataclasses import replace

from ..core.errors import Busy
from ..core.inventory import Inventory
from ..core.policy import Policy
from ..core.queue import Turn
from ..core.resources import Notice, ResourceUse
from ..core.status import (
    Activity,
    QueuePlace,
    WorkspaceState,
    WorkspaceStatus,
    device_use,
    paused_text,
    ready_notice,
)
from ..scheduling.line import Line
from ..scheduling.sampler import Snapshot
from ..store.records import GrantRecord, GrantState, Ticket, Workspace

_SHOWN_STATE: dict[GrantState, WorkspaceState] = {
    "reserved": "starting",
    "starting": "starting",
    "running": "running",
    "releasing": "stopping",
    "released": "stopped",
}


def running(workspace: Workspace, record: GrantRecord, snapshot: Snapshot, now: float) -> WorkspaceStatus:
    """Returns the status of a workspace that has a live grant."""
    gpu = snapshot.gpu_use.get(record.id)
    active_at = snapshot.active_at.get(record.id, record.active_at)
    near = snapshot.deadlines.get(record.id, ())
    return WorkspaceStatus(
        workspace.account.name,
        workspace.server or "",
        title=workspace.title,
        state=_SHOWN_STATE[record.state],
        from_queue=record.from_queue,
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


def stopped(workspace: Workspace) -> WorkspaceStatus:
    """Returns the status of a workspace that holds nothing."""
    return WorkspaceStatus(
        workspace.account.name,
        workspace.server or "",
        title=workspace.title,
        request=workspace.request,
        message=workspace.message,
        waiting=workspace.waiting,
    )


def with_ticket(
    status: WorkspaceStatus, ticket: Ticket, line: Line, policy: Policy, now: float
) -> WorkspaceStatus:
    """Adds a workspace's place in the queue to its status. One whose start is under way has no place."""
    position, turn = line.places.get(ticket.workspace.id, (None, None))
    if not (turn or ticket.paused):
        return replace(status, state="starting", from_queue=True) if status.state == "stopped" else status
    reason = _why_it_waits(ticket, turn) if turn else paused_text(policy.queue_hold)
    place = QueuePlace(position, ticket.request, now - ticket.joined_at, reason, bool(ticket.ready_at))
    if status.state == "stopped":
        message = f"It is number {position} in the queue. {reason}".rstrip() if position else reason
        saved_another = status.waiting and status.request != ticket.request
        return replace(status, place=place, state="queued", waiting=saved_another, message=message)
    if ticket.ready_at:
        return replace(
            status, place=place, notices=(ready_notice(ticket.ready_at + policy.queue_hold - now),)
        )
    return replace(status, place=place, message=status.message or (reason if ticket.paused else None))


def _why_it_waits(ticket: Ticket, turn: Turn) -> str:
    if turn.obstacle:
        return turn.obstacle.reason if isinstance(turn.obstacle, Busy) else str(turn.obstacle)
    if (ticket.failures or ticket.setbacks) and ticket.workspace.message:
        return f"Its turn has come, and its start will be tried again. {ticket.workspace.message}"
    return ""
