"""The service on Kubernetes: with the loops that read Prometheus and follow each workspace's use."""

import os
from pathlib import Path

from ..hub.published import VARIABLE, Published
from ..lifecycle.tracker import Tracker
from ..service.process import run
from .cluster import Cluster
from .metrics import Usage, read_usage

MEASURE_EVERY_S = 5
TRACK_EVERY_S = 1


def cluster_of(published: Published) -> Cluster:
    assert published.cluster
    return Cluster(Path(published.state_dir), published.cluster, published.policy, published.defaults)


def main() -> None:
    published = Published.from_json(os.environ[VARIABLE])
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
        tracker.see({holding.id: holding for holding in line.live if holding.grant.devices}, line.inventory)
        tracker.step({})

    run(cluster, published, [(measure, MEASURE_EVERY_S), (track, TRACK_EVERY_S)])


if __name__ == "__main__":
    main()
