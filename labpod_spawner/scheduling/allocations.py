"""The table's grants and tickets, as the rules in `core/` see them."""

from collections.abc import Sequence
from functools import cached_property

from ..core.grant import Defaults
from ..core.inventory import Inventory
from ..core.offers import Offers, make_offers
from ..core.pool import Pool, UserGrant
from ..core.queue import is_no_larger
from ..core.request import Request
from ..store.records import Account, GrantRecord, Ticket
from .line import Line, Planner, in_line


class AllocationSnapshot:
    """The devices, the live grants and the tickets at one moment, and what follows from them."""

    def __init__(
        self,
        planner: Planner,
        inventory: Inventory,
        live: Sequence[GrantRecord],
        tickets: Sequence[Ticket],
    ) -> None:
        self._planner = planner
        self._policy = planner.policy
        self.inventory = inventory
        self.live = live
        self.tickets = tickets
        self._offers: dict[object, Offers] = {}
        self._held = {
            each.workspace.id: UserGrant(
                each.workspace.account.name, each.grant, each.limits, is_job=bool(each.workspace.job_id)
            )
            for each in live
        }

    @cached_property
    def line(self) -> Line:
        """The tickets that wait, in order, with their turns."""
        return self._planner.line(in_line(self.tickets, self.live), self.inventory, self._held)

    @cached_property
    def _tickets(self) -> dict[tuple[str, str | None], Ticket]:
        return {ticket.workspace.names: ticket for ticket in self.tickets}

    def ticket_of(self, user: str, server: str | None) -> Ticket | None:
        """Returns a workspace's ticket, or None."""
        return self._tickets.get((user, server))

    def ticket_for(self, account: Account, server: str | None, request: Request) -> Ticket | None:
        """Returns the workspace's ticket if this request may take its place: it is the same, or a smaller GPU."""
        ticket = self.ticket_of(account.name, server)
        if ticket is None or request == ticket.request:
            return ticket
        pool = Pool(self.inventory, self._policy.for_groups(account.groups))
        defaults = ticket.defaults or self._planner.defaults
        return ticket if request.wants_gpu and is_no_larger(request, ticket.request, pool, defaults) else None

    @cached_property
    def _users(self) -> set[str]:
        everyones: list[GrantRecord | Ticket] = [*self.live, *self.tickets]
        return {each.workspace.account.name for each in everyones}

    def offers_for(
        self, account: Account, server: str, defaults: Defaults, model: str | None = None
    ) -> Offers:
        """Returns what the form offers. All of the same groups who hold and await nothing are offered the same."""
        key = (account.name, server) if account.name in self._users else None, account.groups, defaults, model
        if key not in self._offers:
            self._offers[key] = make_offers(self.pool_for(account, server), defaults, model)
        return self._offers[key]

    def as_it_is(self) -> Pool:
        """Returns the cards with what is granted on them, whoever waits."""
        return Pool.of(self.inventory, self._policy, list(self._held.values()), None)

    def pool_for(self, account: Account, server: str | None = None, request: Request | None = None) -> Pool:
        """Returns what is left after everyone ahead. A request that has no place of its own is behind them all."""
        me = (account.name, server)
        held = [self._held[each.workspace.id] for each in self.live if each.workspace.names != me]
        ticket = self.ticket_of(*me)
        mine, _ = self.line.places.get(ticket.workspace.id, (0, None)) if ticket else (0, None)
        keeps_place = mine and request and self.ticket_for(account, server, request)
        held += [kept for at, kept in self.line.kept if (at < mine if keeps_place else at != mine)]
        return Pool.of(self.inventory, self._policy.for_groups(account.groups), held, account.name)

    def is_wanted(self, record: GrantRecord) -> bool:
        """Tells whether anyone in the queue could use one of this grant's devices."""
        return not self.line.wanted.isdisjoint(record.grant.devices)
