"""This machine's parts, joined: the table, Podman and the cards."""

import logging
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...core.grant import Defaults, Limits
from ...core.inventory import Inventory
from ...core.policy import Policy
from ...core.request import Request
from ...gpu.faults import Faults
from ...gpu.processes import Attribution
from ...gpu.reader import GpuReader
from ...scheduling import labels
from ...scheduling.allocations import AllocationSnapshot
from ...scheduling.allocator import Allocator
from ...scheduling.server import CpuMeter, Server
from ...store.locks import WorkspaceLocks
from ...store.records import ContainerLocation, GrantRecord, Ticket
from ...workspace.report import Report
from .client import Container, Podman, PodmanInfo
from .homes import HomePlaces, chown_command

# Pages may show figures this old. A start always reads afresh.
PAGE_MAX_AGE_S = 0.6

log = logging.getLogger(__name__)


class PodmanEngine(Allocator):
    def __init__(
        self,
        state_dir: Path,
        podman_url: str,
        policy: Policy,
        defaults: Defaults,
        *,
        home_root: str | None = None,
        host_users: bool = False,
    ) -> None:
        super().__init__(state_dir, policy, defaults)
        self.home_root = Path(home_root) if home_root else None
        self.host_users = host_users
        self.report_dir = state_dir / "reports"
        self.kit_dir = state_dir / "kit"
        self.guard_dir = state_dir / "guard"
        self.claims = WorkspaceLocks(state_dir / "claims")
        self.podman = Podman(podman_url)
        self.gpus = GpuReader()
        self.faults = Faults(state_dir / "faults")
        self._cpu = CpuMeter()
        self._attribution = Attribution()
        self._attributed: tuple[object, Inventory] = None, Inventory()
        # The grants whose servers this process is waiting for.
        self.booting: set[str] = set()
        self._logged: set[str] = set()
        self._warnings: dict[str, tuple[str, ...]] = {}

    def warn_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            log.warning("%s", text)

    def warn(self, topic: str, texts: Iterable[str]) -> None:
        """Replaces what admins' pages say on a topic. It is logged when there is more than before."""
        now = tuple(dict.fromkeys(texts))
        if len(now) > len(self._warnings.get(topic, ())):
            log.warning("%s", " ".join(now))
        self._warnings = warnings = {**self._warnings, topic: now}
        self.warnings = tuple(text for each in warnings.values() for text in each)

    @cached_property
    def home_places(self) -> HomePlaces:
        return HomePlaces(self.home_root, self.host_users, Path(self.engine.volume_dir))

    def report_of(self, record: GrantRecord) -> Report | None:
        return Report.read(str(self.report_dir / record.id))

    def ownership_fix(self, record: GrantRecord) -> str | None:
        """Tells the admin how to mend a home that its workspace found to be someone else's."""
        report, workspace = self.report_of(record), record.workspace
        folder = self.home_places.folder(workspace.home, workspace.account.name)
        if not (report and report.home_is_foreign and folder):
            return None
        command = chown_command(folder, report.uid, report.gid, rootless=bool(self.engine.rootless_network))
        return f"Files in {workspace.account.name}'s home do not belong to the workspace's user. Run `{command}`."

    def grants_with_files(self) -> set[str]:
        return {path.name for folder in (self.guard_dir, self.report_dir) for path in folder.glob("*")}

    def remove_files(self, grant_id: str) -> None:
        shutil.rmtree(self.guard_dir / grant_id, ignore_errors=True)
        with suppress(OSError):
            (self.report_dir / grant_id).unlink()

    def containers(self) -> dict[str, Container]:
        """This hub's containers, by the id of their grant."""
        found = self.podman.containers(labels.HUB, self.hub)
        return {container.labels.get(labels.GRANT, container.id): container for container in found}

    def _grants_in_containers(self) -> list[GrantRecord]:
        return list(filter(None, map(labels.record_of, self.containers().values())))

    def container_of(self, record: GrantRecord) -> Container | None:
        return next(iter(self.podman.containers(labels.GRANT, record.id)), None)

    def unapplied_limits(self, limits: Limits) -> tuple[str, ...]:
        """Podman drops a limit without a word where it has no cgroup controller for it."""
        wanted = ["memory", "cpu", "pids"] if limits.cpus else ["memory", "pids"]
        unapplied = tuple(name for name in wanted if name not in self.engine.cgroup_controllers)
        if unapplied:
            log.warning(
                "This host cannot apply a workspace's %s limit: Podman has no cgroup controller for it. "
                "Use rootful Podman, or cgroup v2 with these controllers delegated to the Hub's user.",
                " or ".join(unapplied),
            )
        return unapplied

    @cached_property
    def engine(self) -> PodmanInfo:
        return self.podman.engine()

    def inventory(self, live: Sequence[GrantRecord], max_age_s: float = PAGE_MAX_AGE_S) -> Inventory:
        """The same object for as long as nothing changes."""
        sources = self.gpus.inventory(max_age_s), self.faults.reasons(), live
        before, inventory = self._attributed
        if sources != before:
            read, out, _ = sources
            cards = (replace(card, healthy=False) if card.uuid in out else card for card in read.cards)
            location = [(record.location, record.id) for record in live if record.location]
            inventory = self._attribution.apply(
                replace(read, cards=tuple(cards)),
                by_container={place.container_id: grant_id for place, grant_id in location},
                by_pid={place.pid: grant_id for place, grant_id in location},
            )
            self._attributed = sources, inventory
        return inventory

    def survey(self, live: Sequence[GrantRecord], to_start: Request | None = None) -> Inventory:
        if to_start is None:
            return self.inventory(live)
        # A CPU workspace starts even while the driver hangs.
        return self.inventory(live, max_age_s=0) if to_start.wants_gpu else self.gpus.latest

    def line_of(
        self, survey: Inventory, live: Sequence[GrantRecord], tickets: Sequence[Ticket]
    ) -> AllocationSnapshot:
        return AllocationSnapshot(self.policy, self.defaults, survey, live, tickets)

    def server_of(self, location: ContainerLocation) -> Server:
        return Server.of(location.port, self.podman.environment(location.container_id))

    def cores_used(self, location: ContainerLocation) -> float | None:
        return self._cpu.cores_used(location.pid)

    def drained(self) -> Mapping[str, str]:
        return self.faults.reasons()

    def drain(self, card: str, drained: bool) -> None:
        if drained:
            self.faults.record(card, "Drained", until_reboot=False)
        else:
            self.faults.clear(card)
