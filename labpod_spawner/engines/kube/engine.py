"""A cluster as a venue: the table, the watched nodes and pods, and Prometheus."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from ...core.errors import Refused
from ...core.grant import Defaults
from ...core.policy import Policy
from ...core.request import Request
from ...hub.service_settings import ClusterSettings
from ...scheduling import labels
from ...scheduling.allocations import AllocationSnapshot
from ...scheduling.allocator import Allocator
from ...scheduling.server import Server
from ...store.records import ContainerLocation, GrantRecord, Ticket
from .metrics import Usage
from .objects import Pod
from .pod_placement import PodPlacement
from .watch import State, Watch


class KubeEngine(Allocator):
    """A grant's `ContainerLocation` has its pod's name as the container's id."""

    def __init__(
        self, state_dir: Path, settings: ClusterSettings, policy: Policy, defaults: Defaults
    ) -> None:
        super().__init__(state_dir, policy, defaults)
        self.namespace = settings.namespace
        self.watch = Watch(settings)
        self.usage = Usage()
        self._placement = PodPlacement()

    def survey(self, live: Sequence[GrantRecord], to_start: Request | None = None) -> tuple[State, Usage]:
        return self.watch.state(), self.usage

    def line_of(
        self, survey: tuple[State, Usage], live: Sequence[GrantRecord], tickets: Sequence[Ticket]
    ) -> AllocationSnapshot:
        state, usage = survey
        inventory, placed = self._placement.place_all(state.nodes, state.pods.values(), live, usage)
        return AllocationSnapshot(self.policy, self.defaults, inventory, placed, tickets)

    def our_pods(self) -> list[Pod]:
        pods = self.watch.state().pods.values()
        return [
            pod for pod in pods if (pod.namespace, pod.labels.get(labels.HUB)) == (self.namespace, self.hub)
        ]

    def stray_pods(self) -> list[Pod]:
        """Those whose grant is released. A start that was given up may have made its pod all the same."""
        pods, live = self.our_pods(), {record.id for record in self.table.live()}
        return [
            pod
            for pod in pods
            if (grant_id := pod.labels[labels.GRANT]) not in live
            and (record := self.table.record(grant_id))
            and record.state == "released"
        ]

    def _grants_in_containers(self) -> list[GrantRecord]:
        return [record for pod in self.our_pods() if (record := labels.record_in(pod.labels, _place(pod)))]

    def server_of(self, location: ContainerLocation) -> Server:
        pod = self.watch.state().pods.get(f"{self.namespace}/{location.container_id}")
        # With no address it cannot be asked, which never counts as idle.
        return (
            Server.of(location.port, dict(pod.environment), pod.ip) if pod and pod.ip else Server(0, "/", "")
        )

    def cores_used(self, location: ContainerLocation) -> float | None:
        return self.usage.cores.get(location.container_id)

    def drained(self) -> Mapping[str, str]:
        return {}

    def drain(self, card: str, drained: bool) -> None:
        raise Refused("On Kubernetes, take a node out of service with `kubectl cordon`.")


def _place(pod: Pod) -> ContainerLocation | None:
    port = urlsplit(pod.environment.get("JUPYTERHUB_SERVICE_URL", "")).port
    return ContainerLocation(pod.name, 0, port or 0) if pod.ip else None
