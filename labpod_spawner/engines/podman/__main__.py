"""The service on one machine, with the loops that measure the cards, the containers and the disks."""

import time

from ...gpu.xids import Xids
from ...guard.measure import MONITOR_EVERY_S
from ...guard.pacer import Pacer
from ...scheduling.allocator import Allocator
from ...scheduling.sampler import Sampler
from ...service.loops import Loop
from ...service.process import run
from .context_monitor import MEASURE_CONTEXTS_EVERY_S, ContextMonitor
from .disks import CHECK_DISKS_EVERY_S, MEASURE_HOMES_EVERY_S, HomeMonitor, check_disks
from .engine import PodmanEngine
from .fault_monitor import FaultMonitor
from .gpu_monitor import GpuMonitor
from .memory_groups import REMOVE_GROUPS_EVERY_S, remove_groups
from .memory_watcher import MemoryWatcher
from .mounted_files import CUT_EVERY_S, MountedFiles
from .resources import MEASURE_EVERY_S, ResourceMonitor
from .strays import END_STRAYS_EVERY_S, end_strays


def loops(engine: PodmanEngine, allocator: Allocator, sampler: Sampler) -> list[Loop]:
    """Returns the loops that this engine adds to the service."""
    pacer = Pacer()
    gpus = GpuMonitor(engine, allocator, sampler, pacer)
    ram = MemoryWatcher(engine.host, allocator)
    return [
        Loop("disks", lambda: check_disks(engine.host, sampler), CHECK_DISKS_EVERY_S),
        Loop("homes", HomeMonitor(engine.host, allocator.table, sampler).look, MEASURE_HOMES_EVERY_S),
        Loop("resources", ResourceMonitor(engine.host, allocator.table, sampler, ram).look, MEASURE_EVERY_S),
        Loop("ram", lambda: time.sleep(ram.look()), 0),
        Loop(
            "cgroups", lambda: remove_groups(engine.host.hub, allocator.table.live()), REMOVE_GROUPS_EVERY_S
        ),
        Loop("mounted-files", MountedFiles(engine.host, allocator.table).look, CUT_EVERY_S),
        Loop("strays", lambda: end_strays(engine.host, allocator.table), END_STRAYS_EVERY_S),
        Loop("gpus", lambda: time.sleep(gpus.look()), 0),
        Loop("contexts", ContextMonitor(engine, allocator).look, MEASURE_CONTEXTS_EVERY_S),
        Loop("xids", FaultMonitor(allocator.table, engine.faults, Xids().collect).look, MONITOR_EVERY_S),
        Loop("pacer", lambda: time.sleep(pacer.tick()), 0),
    ]


if __name__ == "__main__":
    run(PodmanEngine, loops)
