"""The service on one machine: with the loops that watch Podman, the disks and the cards."""

import os
import threading
import time
from pathlib import Path

from ...core.policy import names_device
from ...gpu.xids import Xids
from ...guard.pacer import Pacer
from ...hub.service_settings import VARIABLE, ServiceSettings
from ...scheduling.reconciler import Reconciler
from ...service.process import Loop, log, run
from .disks import CHECK_DISKS_EVERY_S, MEASURE_HOMES_EVERY_S, HomeMonitor, check_disks
from .engine import PodmanEngine
from .gpu_monitor import MONITOR_EVERY_S, Monitor
from .resources import MEASURE_EVERY_S, ResourceMonitor

RECONCILE_EVERY_S = 2


def machine_of(published: ServiceSettings) -> PodmanEngine:
    return PodmanEngine(
        Path(published.state_dir),
        published.podman_url,
        published.policy,
        published.defaults,
        home_root=published.home_root,
        host_users=published.host_users,
    )


def _warn_of_unused_exclusions(machine: PodmanEngine) -> None:
    devices = [device for _, device in machine.gpus.inventory(0).devices()]
    for entry in machine.policy.exclude_gpus:
        if not any(names_device(entry, device) for device in devices):
            log.warning("c.LabPod.exclude_gpus has %r, which matches no card or slice here.", entry)


def main() -> None:
    published = ServiceSettings.from_json(os.environ[VARIABLE])
    machine, pacer, xids = machine_of(published), Pacer(), Xids()
    monitor = Monitor(machine, pacer)
    loops: list[Loop] = [
        (Reconciler(machine).look, RECONCILE_EVERY_S),
        (lambda: check_disks(machine), CHECK_DISKS_EVERY_S),
        (HomeMonitor(machine).look, MEASURE_HOMES_EVERY_S),
        (ResourceMonitor(machine).look, MEASURE_EVERY_S),
        (monitor.look, MONITOR_EVERY_S),
        (lambda: monitor.report_faults(xids.collect()), MONITOR_EVERY_S),
        (lambda: time.sleep(pacer.tick()), 0),
    ]
    threading.Thread(target=_warn_of_unused_exclusions, args=[machine], daemon=True).start()
    run(machine, published, loops)


if __name__ == "__main__":
    main()
