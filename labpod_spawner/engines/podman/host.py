"""The parts of this machine that the Podman engine works with: Podman itself, and our folders."""

import logging
from functools import cached_property
from pathlib import Path

from ...core.placement.grant import Limits
from ...gpu.processes import kill_in_container
from ...hub.service_settings import ServiceSettings
from ...scheduling.labels import hub_id
from ...store.records import ContainerLocation, Run
from ...workspace.report import Report
from .client import Podman, PodmanInfo
from .homes import HomePlaces, chown_command
from .own_homes import OwnHomes
from .volumes import VolumeMover

log = logging.getLogger(__name__)


class PodmanHost:
    """Knows where a hub's things are on this machine, and what its Podman can do. Making one touches nothing."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.hub = hub_id(settings.state_dir)
        self.report_dir = settings.state_dir / "reports"
        self.kit_dir = settings.state_dir / "kit"
        self.guard_dir = settings.state_dir / "guard"
        self.cards_dir = settings.state_dir / "guard-cards"
        self.podman = Podman(settings.podman_url)
        # Images in which the guard keeps every program from starting.
        self.unguarded_images: set[str] = set()
        self._logged: set[str] = set()

    @cached_property
    def info(self) -> PodmanInfo:
        """What Podman says of itself."""
        return self.podman.info()

    @cached_property
    def home_places(self) -> HomePlaces:
        """Where the homes are."""
        own = OwnHomes(Path(self.info.storage_dir), Path(self.info.volume_dir))
        return HomePlaces(
            self.settings.home_root, self.settings.host_users, own, bool(self.info.rootless_network)
        )

    @cached_property
    def volumes(self) -> VolumeMover:
        """What takes the homes out of Podman's volumes."""
        return VolumeMover(
            self.podman, self.home_places, self.settings.state_dir / "homes.lock", self.warn_once
        )

    def warn_once(self, text: str) -> None:
        """Logs a warning, unless this process has already."""
        if text not in self._logged:
            self._logged.add(text)
            log.warning("%s", text)

    def kill(self, location: ContainerLocation, pid: int, inner_pid: int | None = None) -> bool:
        """Kills one of a container's processes, and returns whether it did. `inner_pid` is its pid in there."""
        try:
            return kill_in_container(pid, location.container_id, location.pid)
        except OSError:  # A Hub that is not root cannot signal into a rootful container.
            if inner_pid:
                self.podman.kill_inside(location.container_id, inner_pid)
            return bool(inner_pid)

    def set_memory(self, location: ContainerLocation, memory_mb: int) -> None:
        """Changes a running container's RAM limit."""
        self.podman.set_memory(location.container_id, memory_mb, self.info)

    def offers(self, *modes: str) -> bool:
        """Tells whether the policy offers one of these modes to anyone."""
        policy = self.settings.policy
        offers = [policy.gpu_modes, *(each.get("gpu_modes", ()) for each in policy.group_policies.values())]
        return any(mode in each for mode in modes for each in offers)

    def report_of(self, run: Run) -> Report | None:
        """Returns what the launcher in a run's container has found, if it has run."""
        return Report.read(str(self.report_dir / run.id))

    def ownership_fix(self, run: Run) -> str | None:
        """Tells the admin how to mend a home that its workspace found to be someone else's."""
        report, workspace = self.report_of(run), run.workload
        folder = self.home_places.folder(workspace.home, workspace.account.name)
        if not (report and report.home_is_foreign and folder):
            return None
        command = chown_command(folder, report.uid, report.gid, rootless=bool(self.info.rootless_network))
        return f"Files in {workspace.account.name}'s home do not belong to the workspace's user. Run `{command}`."

    def unapplied_limits(self, limits: Limits) -> tuple[str, ...]:
        """Returns the limits that Podman would drop without a word, for lack of a cgroup controller."""
        wanted = ["memory", "cpu", "pids"] if limits.cpus else ["memory", "pids"]
        unapplied = tuple(name for name in wanted if name not in self.info.cgroup_controllers)
        if unapplied:
            log.warning(
                "This host cannot apply a workspace's %s limit: Podman has no cgroup controller for it. "
                "Use rootful Podman, or cgroup v2 with these controllers delegated to the Hub's user.",
                " or ".join(unapplied),
            )
        return unapplied
