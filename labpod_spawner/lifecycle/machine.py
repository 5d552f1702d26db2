"""This machine's parts, joined: the table, Podman and the cards."""

import logging
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..core.grant import Defaults, Limits
from ..core.inventory import Inventory
from ..core.policy import Policy
from ..core.request import Request
from ..host import labels
from ..host.activity import CpuMeter, Server
from ..host.faults import Faults
from ..host.gpus import Gpus
from ..host.homes import HomePlaces, chown_command
from ..host.podman import Container, Engine, Podman
from ..host.processes import Attribution
from ..store.claims import Claims
from ..store.records import Holding, Placed, Ticket
from ..workspace.report import Report
from .line import Line
from .venue import Venue

# Pages may show figures this old. A start always reads afresh.
PAGE_MAX_AGE_S = 0.6

log = logging.getLogger(__name__)


class Machine(Venue):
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
        self.claims = Claims(state_dir / "claims")
        self.podman = Podman(podman_url)
        self.gpus = Gpus()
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

    def report_of(self, holding: Holding) -> Report | None:
        return Report.read(str(self.report_dir / holding.id))

    def ownership_fix(self, holding: Holding) -> str | None:
        """Tells the admin how to mend a home that its workspace found to be someone else's."""
        report, workspace = self.report_of(holding), holding.workspace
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

    def _grants_in_containers(self) -> list[Holding]:
        return list(filter(None, map(labels.holding_of, self.containers().values())))

    def container_of(self, holding: Holding) -> Container | None:
        return next(iter(self.podman.containers(labels.GRANT, holding.id)), None)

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
    def engine(self) -> Engine:
        return self.podman.engine()

    def inventory(self, live: Sequence[Holding], max_age_s: float = PAGE_MAX_AGE_S) -> Inventory:
        """The same object for as long as nothing changes."""
        sources = self.gpus.inventory(max_age_s), self.faults.reasons(), live
        before, inventory = self._attributed
        if sources != before:
            read, out, _ = sources
            cards = (replace(card, healthy=False) if card.uuid in out else card for card in read.cards)
            placed = [(holding.placed, holding.id) for holding in live if holding.placed]
            inventory = self._attribution.apply(
                replace(read, cards=tuple(cards)),
                by_container={place.container_id: grant_id for place, grant_id in placed},
                by_pid={place.pid: grant_id for place, grant_id in placed},
            )
            self._attributed = sources, inventory
        return inventory

    def survey(self, live: Sequence[Holding], to_start: Request | None = None) -> Inventory:
        if to_start is None:
            return self.inventory(live)
        # A CPU workspace starts even while the driver hangs.
        return self.inventory(live, max_age_s=0) if to_start.wants_gpu else self.gpus.latest

    def line_of(self, survey: Inventory, live: Sequence[Holding], tickets: Sequence[Ticket]) -> Line:
        return Line(self.policy, self.defaults, survey, live, tickets)

    def server_of(self, placed: Placed) -> Server:
        return Server.of(placed.port, self.podman.environment(placed.container_id))

    def cores_used(self, placed: Placed) -> float | None:
        return self._cpu.cores_used(placed.pid)

    def drained(self) -> Mapping[str, str]:
        return self.faults.reasons()

    def drain(self, card: str, drained: bool) -> None:
        if drained:
            self.faults.record(card, "Drained", until_reboot=False)
        else:
            self.faults.clear(card)
