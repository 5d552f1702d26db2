"""This machine's parts, joined: the table, Podman and the cards."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..core.grant import Defaults, Limits
from ..core.inventory import Inventory
from ..core.policy import Policy
from ..core.reclaim import Deadline
from ..core.status import Activity
from ..host import labels
from ..host.faults import Faults
from ..host.gpus import Gpus
from ..host.podman import Container, Engine, Podman
from ..host.processes import Attribution
from ..store.claims import Claims
from ..store.records import Holding, Ticket
from ..store.table import AllocationTable
from .line import Line

# Pages may show figures this old. A start always reads afresh.
PAGE_MAX_AGE_S = 0.6

log = logging.getLogger(__name__)


class Machine:
    """Making one touches nothing. Its methods block."""

    def __init__(self, state_dir: Path, podman_url: str, policy: Policy, defaults: Defaults) -> None:
        self.state_dir = state_dir
        self.kit_dir = state_dir / "kit"
        self.guard_dir = state_dir / "guard"
        self.hub = labels.hub_id(state_dir)
        self.policy, self.defaults = policy, defaults
        self.table = AllocationTable(state_dir / "allocations.sqlite", self._grants_in_containers)
        self.claims = Claims(state_dir / "claims")
        self.podman = Podman(podman_url)
        self.gpus = Gpus()
        self.faults = Faults(state_dir / "faults")
        self._line: Line | None = None
        self._attribution = Attribution()
        self._attributed: tuple[object, Inventory] = None, Inventory()
        # The grants whose servers this process is waiting for.
        self.booting: set[str] = set()
        # The service's loops keep these current. All but the admin's warnings are by grant.
        self.warnings: Sequence[str] = ()
        self.activity: Mapping[str, Activity] = {}
        self.active_at: Mapping[str, float] = {}
        self.deadlines: Mapping[str, Sequence[Deadline]] = {}
        self.touched_at: dict[str, float] = {}

    def containers(self) -> dict[str, Container]:
        """This hub's containers, by the id of their grant."""
        found = self.podman.containers(labels.HUB, self.hub)
        return {container.labels.get(labels.GRANT, container.id): container for container in found}

    def _grants_in_containers(self) -> list[Holding]:
        return list(filter(None, map(labels.holding_of, self.containers().values())))

    def container_of(self, holding: Holding) -> Container | None:
        return next(iter(self.podman.containers(labels.GRANT, holding.id)), None)

    def unapplied_limits(self, limits: Limits) -> tuple[str, ...]:
        """Podman drops a limit without a word where it has no cgroup controller for it."""
        wanted = ["memory", "cpu", "pids"] if limits.cpus else ["memory", "pids"]
        unapplied = tuple(name for name in wanted if name not in self.engine.cgroup_controllers)
        if unapplied:
            log.warning(
                "This host cannot apply a workspace's %s limit: Podman has no cgroup controller for it. "
                "Use rootful Podman, or cgroup v2 with these controllers delegated to the Hub's user.",
                " or ".join(unapplied),
            )
        return unapplied

    @cached_property
    def engine(self) -> Engine:
        return self.podman.engine()

    def inventory(self, live: Sequence[Holding], max_age_s: float = PAGE_MAX_AGE_S) -> Inventory:
        """The same object for as long as nothing changes."""
        sources = self.gpus.inventory(max_age_s), self.faults.reasons(), live
        before, inventory = self._attributed
        if sources != before:
            read, out, _ = sources
            cards = (replace(card, healthy=False) if card.uuid in out else card for card in read.cards)
            placed = [(holding.placed, holding.id) for holding in live if holding.placed]
            inventory = self._attribution.apply(
                replace(read, cards=tuple(cards)),
                by_container={place.container_id: grant_id for place, grant_id in placed},
                by_pid={place.pid: grant_id for place, grant_id in placed},
            )
            self._attributed = sources, inventory
        return inventory

    def line_of(self, inventory: Inventory, live: Sequence[Holding], tickets: Sequence[Ticket]) -> Line:
        return Line(self.policy, self.defaults, inventory, live, tickets)

    def line(self) -> Line:
        live, tickets = self.table.snapshot()
        inventory, line = self.inventory(live), self._line
        if not (line and line.inventory is inventory and (line.live, line.tickets) == (live, tickets)):
            line = self._line = self.line_of(inventory, live, tickets)
        return line
