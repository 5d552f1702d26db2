"""Where workspaces run: one machine or a cluster. The queue, reclaim and the service's desk need no more than this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.grant import Defaults
from ..core.policy import Policy
from ..core.reclaim import Deadline
from ..core.request import Request
from ..core.resources import Disk, HomeUse, ResourceUse
from ..core.status import Activity
from ..store.records import ContainerLocation, GrantRecord, Ticket
from ..store.table import AllocationTable
from . import labels
from .allocations import AllocationSnapshot
from .server import Server


class Allocator(ABC):
    """Making one touches nothing. Its methods block."""

    def __init__(self, state_dir: Path, policy: Policy, defaults: Defaults) -> None:
        self.state_dir, self.hub = state_dir, labels.hub_id(state_dir)
        self.policy, self.defaults = policy, defaults
        self.table = AllocationTable(state_dir / "allocations.sqlite", self._grants_in_containers)
        self._lined: tuple[object, AllocationSnapshot] | None = None
        # The service's loops keep these current. Homes are by name, and the other mappings by grant.
        self.warnings: Sequence[str] = ()
        self.homes: Mapping[str, HomeUse] = {}
        self.homes_disk: Disk | None = None
        self.resources: Mapping[str, ResourceUse] = {}
        self.activity: Mapping[str, Activity] = {}
        self.active_at: Mapping[str, float] = {}
        self.deadlines: Mapping[str, Sequence[Deadline]] = {}
        self.touched_at: dict[str, float] = {}

    def line(self) -> AllocationSnapshot:
        """The same object for as long as nothing changes."""
        live, tickets = self.table.snapshot()
        sources, lined = (self.survey(live), live, tickets), self._lined
        if lined is None or lined[0] != sources:
            lined = self._lined = sources, self.line_of(*sources)
        return lined[1]

    @abstractmethod
    def survey(self, live: Sequence[GrantRecord], to_start: Request | None = None) -> Any:
        """What `line_of` needs to know of the devices. Getting it may take long."""

    @abstractmethod
    def line_of(
        self, survey: Any, live: Sequence[GrantRecord], tickets: Sequence[Ticket]
    ) -> AllocationSnapshot:
        """It waits for nothing, since it runs inside a reservation."""

    @abstractmethod
    def _grants_in_containers(self) -> list[GrantRecord]: ...

    @abstractmethod
    def server_of(self, location: ContainerLocation) -> Server: ...

    @abstractmethod
    def cores_used(self, location: ContainerLocation) -> float | None:
        """The workspace's recent CPU use, at least since the last call."""

    @abstractmethod
    def drained(self) -> Mapping[str, str]:
        """Why each card that is out of service is."""

    @abstractmethod
    def drain(self, card: str, drained: bool) -> None: ...
