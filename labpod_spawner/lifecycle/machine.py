"""This machine's parts, joined: the table, Podman and the cards. It is the service's Observer."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..core.errors import Refused
from ..core.grant import Limits
from ..core.inventory import Inventory
from ..core.policy import Policy
from ..core.pool import Pool
from ..core.request import parse_request
from ..core.status import Activity, WorkspaceState, WorkspaceStatus, device_use
from ..host import labels
from ..host.faults import Faults
from ..host.gpus import Gpus
from ..host.podman import Container, Engine, Podman
from ..host.processes import attribute
from ..store.claims import Claims
from ..store.records import GrantState, Holding, Workspace
from ..store.table import AllocationTable

# Pages may show figures this old. A start always reads afresh.
PAGE_MAX_AGE_S = 0.5

log = logging.getLogger(__name__)

_SHOWN_STATE: dict[GrantState, WorkspaceState] = {
    "reserved": "starting",
    "starting": "starting",
    "running": "running",
    "releasing": "stopping",
    "released": "stopped",
}


class Machine:
    """Making one touches nothing. Its methods block."""

    def __init__(self, state_dir: Path, podman_url: str, policy: Policy) -> None:
        self.state_dir = state_dir
        self.kit_dir = state_dir / "kit"
        self.guard_dir = state_dir / "guard"
        # By grant. In the service, the monitor keeps this current.
        self.activity: Mapping[str, Activity] = {}
        self.hub = labels.hub_id(state_dir)
        self.policy = policy
        self.table = AllocationTable(state_dir / "allocations.sqlite", self._grants_in_containers)
        self.claims = Claims(state_dir / "claims")
        self.podman = Podman(podman_url)
        self.gpus = Gpus()
        self.faults = Faults(state_dir / "faults")
        # For the admin. In the service, the upkeep keeps these current.
        self.warnings: Sequence[str] = ()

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
        placed = [(holding.placed, holding.id) for holding in live if holding.placed]
        return attribute(
            self.faults.applied_to(self.gpus.inventory(max_age_s)),
            by_container={place.container_id: grant_id for place, grant_id in placed},
            by_pid={place.pid: grant_id for place, grant_id in placed},
        )

    def pool_of(self, inventory: Inventory, live: Sequence[Holding], user: str | None) -> Pool:
        mine = [holding.grant for holding in live if holding.workspace.account.name == user]
        return Pool(inventory, self.policy, [holding.grant for holding in live], mine)

    def pool(self, user: str | None = None) -> Pool:
        live = self.table.live()
        return self.pool_of(self.inventory(live), live, user)

    def workspaces(self, user: str | None = None) -> list[WorkspaceStatus]:
        overview = self.table.overview(user)
        on_gpus = [holding for _, holding in overview if holding and holding.grant.devices]
        inventory = self.inventory(on_gpus) if on_gpus else Inventory()
        return [_status(workspace, holding, inventory, self.activity) for workspace, holding in overview]


def _status(
    workspace: Workspace, holding: Holding | None, inventory: Inventory, activity: Mapping[str, Activity]
) -> WorkspaceStatus:
    request = None
    with suppress(Refused):
        request = parse_request(workspace.options or {})
    user, server = workspace.account.name, workspace.server or ""
    if holding is None:
        return WorkspaceStatus(
            user, server, request=request, message=workspace.message, waiting=workspace.waiting
        )
    return WorkspaceStatus(
        user,
        server,
        state=_SHOWN_STATE[holding.state],
        request=request,
        grant=holding.grant,
        limits=holding.limits,
        unapplied_limits=holding.placed.unapplied_limits if holding.placed else (),
        devices=device_use(holding.id, holding.grant, inventory),
        message=workspace.message,
        activity=activity.get(holding.id, Activity()),
    )
