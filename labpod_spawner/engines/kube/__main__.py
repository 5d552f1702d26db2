"""The service on Kubernetes: with the loops that read Prometheus and follow each workspace's use."""

import os
from pathlib import Path

from ...hub.service_settings import VARIABLE, ServiceSettings
from ...scheduling.sampler import Tracker
from ...service.process import run
from .engine import KubeEngine
from .metrics import Usage, read_usage

MEASURE_EVERY_S = 5
TRACK_EVERY_S = 1


def cluster_of(published: ServiceSettings) -> KubeEngine:
    assert published.cluster
    return KubeEngine(Path(published.state_dir), published.cluster, published.policy, published.defaults)


def main() -> None:
    published = ServiceSettings.from_json(os.environ[VARIABLE])
    cluster = cluster_of(published)
    tracker = Tracker(cluster)

    def measure() -> None:
        usage = Usage()
        try:
            if published.prometheus_url:
                usage = read_usage(published.prometheus_url, cluster.namespace)
        finally:
            cluster.usage = usage

    def track() -> None:
        cluster.warnings = tuple(cluster.watch.problems.values())
        line = cluster.line()
        tracker.see({record.id: record for record in line.live if record.grant.devices}, line.inventory)
        tracker.step({})

    run(cluster, published, [(measure, MEASURE_EVERY_S), (track, TRACK_EVERY_S)])


if __name__ == "__main__":
    main()
