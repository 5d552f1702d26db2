"""The Kubernetes engine's part of the runtime."""

import logging

from kubernetes_asyncio.client import ApiException
from kubespawner.clients import shared_client

from ..core.errors import StartFailed
from ..host import labels
from ..hub.runtime import Runtime
from ..store.records import LIVE_STATES, Holding
from .cluster import Cluster

log = logging.getLogger(__name__)


class ClusterRuntime(Runtime):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.cluster = cluster

    async def release(self, holding: Holding) -> None:
        """A pod that lingers still counts against its node, as anyone's pod does."""
        await self.run(lambda: self.cluster.table.advance(holding, LIVE_STATES, "released"))

    async def release_forgotten(self, holding: Holding) -> None:
        for pod in await self.run(self.cluster.our_pods):
            if pod.labels.get(labels.GRANT) == holding.id:
                log.warning("Deleting the pod %s: the Hub has no such server.", pod.name)
                try:
                    await shared_client("CoreV1Api").delete_namespaced_pod(pod.name, pod.namespace)
                except Exception as error:
                    if not (isinstance(error, ApiException) and error.status == 404):
                        raise StartFailed(f"The pod {pod.name} could not be deleted: {error}") from error
        await self.release(holding)
