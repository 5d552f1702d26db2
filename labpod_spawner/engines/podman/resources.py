"""Follows each running workspace's RAM, CPU and report, for the pages and for notices."""

import logging
import time
from dataclasses import dataclass, field

from ...core import resources
from ...core.resources import Notice, ResourceUse
from ...scheduling.server import CpuMeter
from ...store.records import ContainerLocation, GrantRecord
from .cgroups import Cgroup
from .engine import PodmanEngine

MEASURE_EVERY_S = 2
# With more workspaces than this, it slows down in proportion.
FEW_WORKSPACES = 16
# A finer figure would have every open page drawn again at each look.
MEMORY_STEP_MB = 10

log = logging.getLogger(__name__)


@dataclass
class _Followed:
    cgroup: Cgroup
    memory_kills: int = 0
    refused_forks: int = 0
    events: dict[str, Notice] = field(default_factory=dict)


class ResourceMonitor:
    def __init__(self, machine: PodmanEngine) -> None:
        self._machine = machine
        self._cpu = CpuMeter()
        self._followed: dict[str, _Followed] = {}
        self._due_at = 0.0

    def look(self) -> None:
        if time.monotonic() < self._due_at:
            return
        machine = self._machine
        running = [
            (each, each.location)
            for each in machine.table.live()
            if each.state == "running" and each.location
        ]
        self._due_at = time.monotonic() + MEASURE_EVERY_S * (len(running) / FEW_WORKSPACES - 1)
        self._followed = {
            record.id: self._followed.get(record.id) or _Followed(Cgroup.of(location.pid))
            for record, location in running
        }
        machine.resources = {record.id: self._measure(record, location) for record, location in running}
        foreign = [
            each for each, _ in running if resources.FOREIGN_HOME in machine.resources[each.id].notices
        ]
        machine.warn("ownership", filter(None, map(machine.ownership_fix, foreign)))

    def _measure(self, record: GrantRecord, location: ContainerLocation) -> ResourceUse:
        followed = self._followed[record.id]
        self._note_events(record, followed)
        notices = list(followed.events.values())
        if report := self._machine.report_of(record):
            notices += [resources.SAFE_MODE] * report.safe_mode
            notices += [resources.FOREIGN_HOME] * report.home_is_foreign
            notices += [resources.INSTALLED_OUTSIDE_HOME] * report.installed_outside_home
        memory_mb = followed.cgroup.memory_used_mb()
        cpus = self._cpu.cores_used(location.pid)
        return ResourceUse(
            None if memory_mb is None else memory_mb - memory_mb % MEMORY_STEP_MB,
            None if cpus is None else round(cpus, 1),
            bool(report and report.home_is_full),
            tuple(notices),
        )

    def _note_events(self, record: GrantRecord, followed: _Followed) -> None:
        """Each stays for as long as the workspace runs, since its owner may be away for the night."""
        if (kills := followed.cgroup.memory_kills() or 0) > followed.memory_kills:
            followed.memory_kills = kills
            followed.events["memory"] = resources.memory_notice(record.limits.memory_mb, time.time())
            log.info("A process of %r was ended for lack of RAM.", record.workspace.account.name)
        if (refused := followed.cgroup.refused_forks() or 0) > followed.refused_forks:
            followed.refused_forks = refused
            followed.events["processes"] = resources.processes_notice(
                followed.cgroup.pids_limit(), time.time()
            )
