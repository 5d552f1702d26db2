"""The engine for a cluster. KubeSpawner makes each pod, and this follows, explains and deletes it."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from kubernetes_asyncio.client import ApiException

from ...core.errors import Cancelled, Refused, StartFailed, Unavailable
from ...core.placement.inventory import Inventory
from ...core.placement.pool import Pool
from ...core.wording.reasons import Reason, because
from ...hub.service_settings import ServiceSettings
from ...scheduling.engine import Container, Engine, Pipe, ShareControl, Start
from ...scheduling.labels import HUB, RUN, hub_id
from ...scheduling.server import JupyterServer
from ...store.records import ContainerLocation, Run
from . import failures, pipes
from .api import UNREACHABLE, ClusterApi, not_answering
from .jobs import JobSecrets
from .manifest import Target, target_for
from .metrics import Usage
from .objects import environment_of, read_container
from .pod_placement import PodPlacement
from .watch import State, Watch

LOOK_EVERY_S = 0.1
PROBE_EVERY_S = 0.2
# A pod on a node that is down never goes away.
GONE_WITHIN_S = 30

log = logging.getLogger(__name__)


@dataclass
class PodLaunch:
    """How one spawner makes its pod. `make` begins that, and its future has the server's URL once the pod runs.

    `is_made` is false while the pod may still be deleted and made again. `events` gives the pod's events so far.
    `deadline` is on the monotonic clock.
    """

    start_timeout_s: float
    scheduling_timeout_s: float
    boot_timeout_s: float = 0
    make: Callable[[Run, Target | None], Future[str]] | None = None
    is_made: Callable[[], bool] = lambda: True
    events: Callable[[], Sequence[Any]] = tuple
    deadline: float = math.inf
    url: str = ""


class KubeEngine(Engine[PodLaunch]):
    """A container's id is its pod's name, and its `details` are the pod as the apiserver sent it."""

    def __init__(self, settings: ServiceSettings) -> None:
        assert settings.cluster
        self.cluster = settings.cluster
        self.prometheus_url = settings.prometheus_url
        self.hub = hub_id(settings.state_dir)
        self.usage = Usage()
        self.api = ClusterApi(self.cluster)
        self._secrets = JobSecrets(self.api, settings.state_dir)
        self.watch = Watch(self.api, self.cluster, self._read_ours)
        self._placement = PodPlacement()
        # The runs whose pod the apiserver would not make.
        self._refused: set[str] = set()

    def _read_ours(self, pod: Any) -> Container | None:
        annotations = pod["metadata"].get("annotations", {})
        return read_container(pod) if annotations.get(HUB) == self.hub and RUN in annotations else None

    def read_devices(self, live: Sequence[Run], max_age_s: float) -> tuple[State, Usage]:
        return self.watch.state(), self.usage

    def place(self, devices: tuple[State, Usage], live: Sequence[Run]) -> tuple[Inventory, Sequence[Run]]:
        state, usage = devices
        return self._placement.place_all(state.nodes, state.pods.values(), live, usage)

    def out_of_service(self) -> Mapping[str, str]:
        return {}

    def keeps_home(self, home: str) -> bool:
        return not self.cluster.delete_pvc

    def drain(self, card: str, drained: bool) -> None:
        raise Refused("On Kubernetes, take a node out of service with `kubectl cordon`.")

    def create(
        self, run: Run, pool: Pool, start: Start[PodLaunch], confirm: Callable[[], None]
    ) -> ContainerLocation:
        launch = start.spec
        assert launch.make
        target = target_for(run.grant, pool, self.watch.state().nodes)
        confirm()
        making = launch.make(run, target)

        def is_done() -> object:
            # A Hub that shuts down cancels it. The next one goes on with the pod.
            return making.done() and not making.cancelled() and making.result()

        try:
            location = self._follow(run, launch, start.abort, is_done)
        except ApiException as error:
            if error.status and error.status < 500:
                self._refused.add(run.id)
            raise failures.not_created(error) from error
        except UNREACHABLE as error:
            raise not_answering(str(error)) from error
        finally:
            making.cancel()
        launch.url = "" if run.workload.is_job else making.result()
        return location

    def wait_for_server(self, run: Run, start: Start[PodLaunch]) -> ContainerLocation:
        launch = start.spec
        url = urlsplit(launch.url)
        server = JupyterServer(url.port or 80, self.server_of(run).path, host=url.hostname or "")
        deadline = time.monotonic() + launch.boot_timeout_s

        def answers() -> bool:
            if time.monotonic() > deadline:
                raise failures.no_answer(launch.url, launch.boot_timeout_s)
            return server.answers()

        return self._follow(run, launch, start.abort, answers, PROBE_EVERY_S)

    def resume(self, run: Run, container: Container, abort: threading.Event) -> ContainerLocation:
        # The Hub would wait only for an answer, and not for a node or an image.
        launch = PodLaunch(self.cluster.start_timeout_s, self.cluster.scheduling_timeout_s)
        return self._follow(run, launch, abort, lambda: True)

    def _follow(
        self,
        run: Run,
        launch: PodLaunch,
        abort: threading.Event,
        is_done: Callable[[], object],
        every_s: float = LOOK_EVERY_S,
    ) -> ContainerLocation:
        """Returns once the pod runs and `is_done`. Raises as soon as the pod shows why it never will."""
        placeable_at = time.monotonic()
        deadline = min(launch.deadline, placeable_at + launch.start_timeout_s)
        was_there = run.location is not None
        while True:
            container = self.watch.containers().get(run.id)
            pod = container.details if container else None
            if pod and run.workload.job_id:
                self._secrets.give(run.workload.job_id, pod)
            if container and run.workload.is_job and (container.location or container.exit_code is not None):
                return container.location or ContainerLocation(container.id, 0, 0)
            if failure := pod and (failures.crashed(pod) or failures.stuck(pod)):
                raise failure
            if was_there and not pod and launch.is_made():
                raise StartFailed(because("pod_deleted"))
            was_there = bool(pod) and launch.is_made()
            if is_done() and container and container.location:
                return container.location
            now = time.monotonic()
            refusal = pod and failures.unplaced(pod)
            placeable_at = placeable_at if refusal else now
            if now - placeable_at > launch.scheduling_timeout_s or now > deadline:
                raise refusal or failures.too_slow(launch.start_timeout_s, launch.events())
            if abort.wait(every_s):
                raise Cancelled

    def containers(self) -> dict[str, Container]:
        # A hub in another namespace may have the same id. A pod that a hook put elsewhere is found by its run.
        alive = {run_id: each for run_id, each in self.watch.containers().items() if each.is_alive}
        here = self.cluster.namespace
        return {
            run_id: each for run_id, each in alive.items() if each.details["metadata"]["namespace"] == here
        }

    def find(self, run: Run) -> Container | None:
        # The watch may not have heard of it yet.
        if found := self.watch.containers().get(run.id):
            return found
        ours = filter(None, map(self._read_ours, self.api.list_pods()))
        return next((each for each in ours if each.labels[RUN] == run.id), None)

    def server_of(self, run: Run) -> JupyterServer:
        container = self.watch.containers().get(run.id)
        # With no address it cannot be asked, which never counts as idle.
        if not (container and container.location):
            return JupyterServer(0)
        pod = container.details
        return JupyterServer.of(container.location.port, environment_of(pod), pod["status"]["podIP"])

    def explain_end(self, run: Run, container: Container | None) -> Reason:
        return failures.why_it_ended(run, container)

    def never_ran(self, run: Run, container: Container | None) -> bool:
        return not container.details["spec"].get("nodeName") if container else run.id in self._refused

    def job_output(self, run: Run) -> bytes | None:
        try:
            container = self.watch.containers().get(run.id)
            if container and (container.location or container.exit_code is not None):
                return self.api.pod_log(container.details)
        except Unavailable as error:  # A node that is down must not keep its job from ending.
            log.warning("A job's output cannot be read. The Hub needs to get pods/log. %s", error.detail)
        return None

    @asynccontextmanager
    async def open_pipe(self, run: Run, command: Sequence[str]) -> AsyncIterator[Pipe]:
        if not (container := await asyncio.to_thread(self.find, run)):
            raise Unavailable(because("pod_deleted"))
        async with pipes.open_pipe(self.cluster, container.details, command) as pipe:
            yield pipe

    def share_control(self, run: Run) -> ShareControl:
        raise Refused(
            "On Kubernetes a running pod's GPU cannot be resized. For another size, stop it and choose again."
        )

    def why_gpus_stay(self) -> str:
        return "Kubernetes fixes a pod's devices when it makes the pod."

    def terminate(self, container: Container, grace_s: int | None) -> None:
        """Deletes the pod. One that lingers still counts against its node, as anyone's pod does."""
        pod = container.details
        if pod["metadata"].get("deletionTimestamp"):
            return
        self.api.delete_pod(pod, grace_s)
        own_s = pod["spec"].get("terminationGracePeriodSeconds", 0)
        deadline = time.monotonic() + (own_s if grace_s is None else grace_s) + GONE_WITHIN_S
        while container.labels[RUN] in self.watch.containers() and time.monotonic() < deadline:
            time.sleep(LOOK_EVERY_S)

    def remove(self, run: Run, container: Container | None) -> None:
        self._refused.discard(run.id)
        # Nothing would ever replace a job's pod, since each has a name of its own.
        is_kept = not (self.cluster.delete_stopped_pods or run.workload.is_job)
        if container and not container.is_alive and not is_kept:
            self.terminate(container, 0)
        if container:
            self._secrets.remove(container.details)
