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
    """Starts the tickets whose turn has come, and ends those that expired or can never be granted."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator

    def look(self) -> list[HubCommand]:
        """Returns the workspaces to start, and the notices to send."""
        if not self._allocator.table.tickets.all():
            return []
        allocations = self._allocator.current()
        states = {record.workspace.id: record.state for record in allocations.live}
        commands = []
        for ticket, turn in allocations.turns:
            commands += self._see_to(ticket, turn, states.get(ticket.workspace.id), allocations.inventory)
        return commands

    def _see_to(self, ticket: Ticket, turn: Turn, state: str | None, cards: Inventory) -> list[HubCommand]:
        now = time.time()
        tickets = self._allocator.table.tickets
        policy = self._allocator.policy
        workspace = ticket.workspace
        # Cards come back after a driver upgrade or a new MIG layout, so only policy ends a ticket early.
        if isinstance(turn.obstacle, Refused) and _machine_could_grant(ticket, cards):
            why = f"It left the queue, because it can no longer be granted. {turn.obstacle}"
            tickets.leave(workspace, why)
        elif not ticket.ready_at and now - ticket.joined_at > policy.queue_timeout:
            tickets.leave(workspace, f"It left the queue after waiting {duration(policy.queue_timeout)}.")
        elif turn.obstacle:
            if ticket.ready_at:
                tickets.change(ticket, ready_at=None)
        elif state is None:
            return [HubCommand("start", workspace, ticket.options)]
        elif state != "running":
            pass  # It is on its way up on CPU, or on its way down to make the switch.
        elif ticket.ready_at is None:
            tickets.change(ticket, ready_at=now)
            notice = {"kind": "ready", "text": ready_notice(policy.queue_hold).text}
            return [HubCommand("notify", workspace, notice)]
        elif now - ticket.ready_at > policy.queue_hold:
            held = duration(policy.queue_hold)
            tickets.leave(workspace, f"A GPU was held for you for {held}, and then went to the next in line.")
        return []


def _machine_could_grant(ticket: Ticket, inventory: Inventory) -> bool:
    try:
        pick(parse_request(ticket.options), Pool(inventory, Policy(gpu_modes=MODES)).idle())
    except (Busy, Refused):
        return False
    return True
