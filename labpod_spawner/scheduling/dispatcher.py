"""Moves the queue along."""

import time

from ..core.errors import Busy, Refused
from ..core.inventory import Inventory
from ..core.picker import pick
from ..core.policy import Policy
from ..core.pool import Pool
from ..core.queue import Turn
from ..core.request import MODES, parse_request
from ..core.status import ready_notice
from ..core.wording import duration
from ..store.records import Ticket
from .allocator import Allocator
from .commands import HubCommand


class Dispatcher:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator

    def look(self) -> list[HubCommand]:
        if not self._allocator.table.tickets.all():
            return []
        line, now = self._allocator.line(), time.time()
        running = {record.workspace.id: record.state for record in line.live}
        return [
            each
            for ticket, turn in line.turns
            for each in self._see_to(ticket, turn, running.get(ticket.workspace.id), line.inventory, now)
        ]

    def _see_to(
        self, ticket: Ticket, turn: Turn, state: str | None, inventory: Inventory, now: float
    ) -> list[HubCommand]:
        tickets, policy, workspace = self._allocator.table.tickets, self._allocator.policy, ticket.workspace
        # Cards come back after a driver upgrade or a new MIG layout, so only policy ends a ticket early.
        if isinstance(turn.obstacle, Refused) and _machine_could_grant(ticket, inventory):
            tickets.leave(
                workspace, f"It left the queue, because it can no longer be granted. {turn.obstacle}"
            )
        elif not ticket.ready_at and now - ticket.joined_at > policy.queue_timeout:
            tickets.leave(workspace, f"It left the queue after waiting {duration(policy.queue_timeout)}.")
        elif turn.obstacle:
            if ticket.ready_at:
                tickets.mark_ready(ticket, None)
        elif state is None:
            return [HubCommand("start", workspace, ticket.options)]
        elif state != "running":
            pass  # It is on its way up on CPU, or on its way down to make the switch.
        elif ticket.ready_at is None:
            tickets.mark_ready(ticket, now)
            return [
                HubCommand(
                    "notify", workspace, {"kind": "ready", "text": ready_notice(policy.queue_hold).text}
                )
            ]
        elif now - ticket.ready_at > policy.queue_hold:
            tickets.leave(
                workspace,
                f"A GPU was held for you for {duration(policy.queue_hold)}, and then went to the next in line.",
            )
        return []


def _machine_could_grant(ticket: Ticket, inventory: Inventory) -> bool:
    try:
        pick(parse_request(ticket.options), Pool(inventory, Policy(gpu_modes=MODES)).idle())
    except (Busy, Refused):
        return False
    return True
