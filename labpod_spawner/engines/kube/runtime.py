"""The Kubernetes engine's part of the runtime."""

import logging

from kubernetes_asyncio.client import ApiException, V1DeleteOptions, V1Preconditions
from kubespawner.clients import shared_client

from ...core.errors import StartFailed
from ...hub.runtime import Runtime
from ...scheduling import labels
from ...store.records import LIVE_STATES, GrantRecord
from .engine import KubeEngine
from .objects import Pod

DELETE_WITHIN_S = 10

log = logging.getLogger(__name__)


class ClusterRuntime(Runtime):
    def __init__(self, cluster: KubeEngine) -> None:
        super().__init__(cluster)
        self.cluster = cluster
        self._deleted: set[str] = set()

    async def release(self, record: GrantRecord) -> None:
        """A pod that lingers still counts against its node, as anyone's pod does."""
        await self.run(lambda: self.cluster.table.advance(record, LIVE_STATES, "released"))

    async def release_forgotten(self, record: GrantRecord) -> None:
        for pod in await self.run(self.cluster.our_pods):
            if pod.labels.get(labels.GRANT) == record.id:
                await self._delete(pod)
        await self.release(record)

    async def remove_strays(self) -> None:
        strays = await self.run(self.cluster.stray_pods)
        self._deleted &= {pod.uid for pod in strays}
        for pod in strays:
            if pod.uid not in self._deleted:
                await self._delete(pod)

    async def _delete(self, pod: Pod) -> None:
        log.warning("Deleting the pod %s: the Hub has no such server.", pod.name)
        # A newer pod may have its name by now.
        options = V1DeleteOptions(preconditions=V1Preconditions(uid=pod.uid))
        try:
            await shared_client("CoreV1Api").delete_namespaced_pod(
                pod.name, pod.namespace, body=options, _request_timeout=DELETE_WITHIN_S
            )
        except Exception as error:
            if not (isinstance(error, ApiException) and error.status in (404, 409)):
                raise StartFailed(f"The pod {pod.name} could not be deleted: {error}") from error
        self._deleted.add(pod.uid)
