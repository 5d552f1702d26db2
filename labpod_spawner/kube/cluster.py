"""A cluster as a venue: the table, the watched nodes and pods, and Prometheus."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import Refused
from ..core.grant import Defaults
from ..core.policy import Policy
from ..core.request import Request
from ..host import labels
from ..host.activity import Server
from ..hub.published import ClusterSettings
from ..lifecycle.line import Line
from ..lifecycle.venue import Venue
from ..store.records import Holding, Placed, Ticket
from .metrics import Usage
from .objects import Pod
from .seating import Seating
from .watch import State, Watch


class Cluster(Venue):
    """A grant's `Placed` has its pod's name as the container's id."""

    def __init__(
        self, state_dir: Path, settings: ClusterSettings, policy: Policy, defaults: Defaults
    ) -> None:
        super().__init__(state_dir, policy, defaults)
        self.namespace = settings.namespace
        self.watch = Watch(settings)
        self.usage = Usage()
        self._seating = Seating()

    def survey(self, live: Sequence[Holding], to_start: Request | None = None) -> tuple[State, Usage]:
        return self.watch.state(), self.usage

    def line_of(
        self, survey: tuple[State, Usage], live: Sequence[Holding], tickets: Sequence[Ticket]
    ) -> Line:
        state, usage = survey
        inventory, seated = self._seating.seat_all(state.nodes, state.pods.values(), live, usage)
        return Line(self.policy, self.defaults, inventory, seated, tickets)

    def our_pods(self) -> list[Pod]:
        pods = self.watch.state().pods.values()
        return [
            pod for pod in pods if (pod.namespace, pod.labels.get(labels.HUB)) == (self.namespace, self.hub)
        ]

    def stray_pods(self) -> list[Pod]:
        """Those whose grant is released. A start that was given up may have made its pod all the same."""
        pods, live = self.our_pods(), {holding.id for holding in self.table.live()}
        return [
            pod
            for pod in pods
            if (grant_id := pod.labels[labels.GRANT]) not in live
            and (holding := self.table.holding(grant_id))
            and holding.state == "released"
        ]

    def _grants_in_containers(self) -> list[Holding]:
        return [holding for pod in self.our_pods() if (holding := labels.holding_in(pod.labels, _place(pod)))]

    def server_of(self, placed: Placed) -> Server:
        pod = self.watch.state().pods.get(f"{self.namespace}/{placed.container_id}")
        # With no address it cannot be asked, which never counts as idle.
        return Server.of(placed.port, dict(pod.environment), pod.ip) if pod and pod.ip else Server(0, "/", "")

    def cores_used(self, placed: Placed) -> float | None:
        return self.usage.cores.get(placed.container_id)

    def drained(self) -> Mapping[str, str]:
        return {}

    def drain(self, card: str, drained: bool) -> None:
        raise Refused("On Kubernetes, take a node out of service with `kubectl cordon`.")


def _place(pod: Pod) -> Placed | None:
    port = urlsplit(pod.environment.get("JUPYTERHUB_SERVICE_URL", "")).port
    return Placed(pod.name, 0, port or 0) if pod.ip else None
