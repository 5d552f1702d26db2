"""The table's grants and tickets, as the rules in `core/` see them."""

from collections.abc import Sequence
from functools import cached_property

from ..core.grant import Defaults
from ..core.inventory import Inventory
from ..core.offers import Offers, make_offers
from ..core.policy import Policy
from ..core.pool import Pool, UserGrant
from ..core.queue import Turn, Waiter, plan
from ..core.request import Request, parse_request
from ..store.records import Account, GrantRecord, Ticket


class AllocationSnapshot:
    """The devices, the live grants and the tickets at one moment, and what follows from them."""

    def __init__(
        self,
        policy: Policy,
        defaults: Defaults,
        inventory: Inventory,
        live: Sequence[GrantRecord],
        tickets: Sequence[Ticket],
    ) -> None:
        self._policy = policy
        self._defaults = defaults
        self.inventory = inventory
        self.live = live
        self.tickets = tickets
        self._offers: dict[object, Offers] = {}
        self._held = {
            each.workspace.id: UserGrant(each.workspace.account.name, each.grant, each.limits)
            for each in live
        }

    @cached_property
    def turns(self) -> list[tuple[Ticket, Turn]]:
        """Each ticket, with whether it can start now and what it keeps from those behind."""
        waiters = [
            Waiter(
                ticket.workspace.account.name,
                parse_request(ticket.options),
                self._policy.for_groups(ticket.workspace.account.groups),
                self._held.get(ticket.workspace.id),
                ticket.defaults,
            )
            for ticket in self.tickets
        ]
        turns = plan(waiters, self.inventory, list(self._held.values()), self._defaults)
        return list(zip(self.tickets, turns, strict=True))

    @cached_property
    def _users(self) -> set[str]:
        everyones: list[GrantRecord | Ticket] = [*self.live, *self.tickets]
        return {each.workspace.account.name for each in everyones}

    def offers_for(self, account: Account, server: str, defaults: Defaults) -> Offers:
        """Returns what the form offers. All of the same groups who hold and await nothing are offered the same."""
        key = (account.name, server) if account.name in self._users else None, account.groups, defaults
        if key not in self._offers:
            self._offers[key] = make_offers(self.pool_for(account, server), defaults)
        return self._offers[key]

    def as_it_is(self) -> Pool:
        """Returns the cards with what is granted on them, whoever waits."""
        return Pool.of(self.inventory, self._policy, list(self._held.values()), None)

    def pool_for(self, account: Account, server: str | None = None, request: Request | None = None) -> Pool:
        """Returns what is left after everyone ahead. A request that has no ticket is behind them all."""
        me = (account.name, server)
        held = [self._held[each.workspace.id] for each in self.live if each.workspace.names != me]
        for ticket, turn in self.turns:
            if ticket.workspace.names != me:
                held += filter(None, [turn.kept])
            elif request and request.to_options() == ticket.options:
                break
        return Pool.of(self.inventory, self._policy.for_groups(account.groups), held, account.name)

    def is_wanted(self, record: GrantRecord) -> bool:
        """Tells whether anyone in the queue could use one of this grant's devices."""
        return any(not turn.could_use.isdisjoint(record.grant.devices) for _, turn in self.turns)
