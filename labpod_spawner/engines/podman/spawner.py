"""`LabPodSpawner`: the Podman engine's settings, and what they say about one container."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from traitlets import TraitError, default

from ...core import typed
from ...core.errors import StartFailed
from ...core.jobs.job import check_folder
from ...core.paths import for_user
from ...core.placement.grant import Defaults
from ...core.requests.request import Request
from ...core.wording.figures import MB, quoted
from ...core.wording.reasons import because
from ...gpu.processes import host_memory_mb
from ...hub import traits
from ...hub.base import BaseSpawner
from ...hub.traits import Setting, optional, or_function
from ...store.records import Run
from . import docker_settings
from .client import default_url
from .home_returns import finish_returns
from .images import unused_variables
from .runtime import PodmanRuntime
from .spec import LAYER_QUOTA_MB, LaunchSettings

ANSWER_AGAIN_S = 3
_LIMITS: dict[str, Callable[[Any], Any]] = {
    "mem_limit": optional(traits.memory_bytes),
    "cpu_limit": optional(lambda value: typed.number(value, 0.01)),
}


class LabPodSpawner(BaseSpawner):
    """Runs each workspace in a Podman container, with the GPUs that it was granted."""

    image = Setting(
        traits.image_name,
        "quay.io/jupyter/base-notebook:latest",
        help="The workspaces' image. It needs python3 and jupyterhub-singleuser on its PATH.",
    )
    podman_url = Setting(
        traits.matching(r"(http\+)?unix:///.+", "a local socket, such as unix:///run/podman/podman.sock"),
        default_url(),
        help="Podman's socket. The default is $CONTAINER_HOST, or else the usual socket of the Hub's user.",
    )
    cdi_kind = Setting(
        traits.matching(r"[\w.-]+/[\w.-]+", "a CDI kind, such as nvidia.com/gpu"),
        LaunchSettings.cdi_kind,
        help="The kind in the CDI spec that names the cards and slices by UUID.",
    )
    home_path = Setting(
        traits.container_path, LaunchSettings.home_path, help="Where the home is mounted in the container."
    )
    home_root = Setting(
        optional(traits.path_for_users),
        None,
        help="If set, homes are folders in this one, such as '/srv/homes', or are '/srv/{username}/home'. "
        "If not, they are in a folder beside Podman's storage.",
    )
    home_quota = Setting(
        optional(traits.quota_bytes),
        None,
        help="Each home's size, such as '200G'. It needs root, and XFS or ext4 mounted with prjquota.",
    )
    layer_quota = Setting(
        optional(traits.quota_bytes),
        f"{LAYER_QUOTA_MB // 1024}G",
        help="What a workspace may write outside its home, as in /tmp. It applies where a rootful Podman's "
        "storage is on XFS with prjquota.",
    )
    stop_grace = Setting(
        optional(traits.grace_seconds),
        None,
        help="From SIGTERM to SIGKILL at a stop, such as '2 min'. Unset, it is 10 s when the "
        "owner stops it, and otherwise 60 s.",
    )
    data_mounts = Setting(
        traits.mounts, {}, help="Host folders that every workspace can read, such as {'/srv/data': '/data'}."
    )
    team_mounts = Setting(
        traits.team_mounts,
        {},
        help="Folders that a Hub group's members can write, such as {'vision': {'/srv/vision': '/team'}}. "
        "Make each with mode 2775. Members' workspaces get its group, and umask 002.",
    )
    host_users = Setting(
        typed.flag,
        False,
        help="Run each workspace as the Unix account of its user's name, in that account's home or in home_root. "
        "It needs rootful Podman, and a uid from 1000.",
    )
    network = Setting(
        optional(traits.matching(r"[A-Za-z0-9][\w.-]*", "the name of a Podman network")),
        None,
        help="A Podman network for all workspaces, on which they can reach each other. Unset, each has its own.",
    )
    capabilities = Setting(
        traits.list_of(traits.matching(r"[A-Za-z_]+", "a Linux capability, such as SYS_PTRACE")),
        [],
        help="Linux capabilities for an image that needs some, such as ['CHOWN', 'SETUID', 'SETGID']. "
        "With most of them, a running workspace cannot take or give back a GPU.",
    )
    pids_limit = Setting(
        lambda value: typed.whole_number(value, 64),
        LaunchSettings.pids_limit,
        help="The most processes and threads in one workspace.",
    )
    mem_limit = Setting(
        or_function(_LIMITS["mem_limit"]),
        None,
        help="Each workspace's RAM, such as '32G', or a function of the spawner. /dev/shm is half of it. "
        "Unset, it is the workspace's part of all the cards times 80% of the host's RAM, and at least 8 GB. "
        "A job's is cut to what is left.",
    )
    cpu_limit = Setting(
        or_function(_LIMITS["cpu_limit"]),
        None,
        help="Each workspace's CPUs, such as 4, or a function of the spawner. Thread pools default to it.",
    )

    _service_module = "labpod_spawner.engines.podman"
    _instead = docker_settings.INSTEAD
    _runtime: PodmanRuntime
    _has_safe_mode = True
    # The admin's `http_timeout`, while a start has shortened that.
    _boot_timeout_s: int | None = None

    @default("ip")
    def _default_ip(self) -> str:
        """Inside the container. Podman publishes the port on the host's loopback alone."""
        return "0.0.0.0"

    @default("port")
    def _default_port(self) -> int:
        return LaunchSettings.port

    @default("start_timeout")
    def _default_start_timeout(self) -> int:
        """Long enough for a large download. Each step has a shorter deadline for making no progress."""
        return 3600

    def _check_settings(self) -> None:
        self.trait_values(config=True)
        if self.ip not in ("", "*", "0.0.0.0", "::") or not self.port:
            raise TraitError(
                f"c.Spawner.ip and port cannot be {self.ip!r} and {self.port}. Remove them: they apply inside "
                "the container, where the server must listen on every address and a fixed port. Podman publishes "
                "it on this machine's loopback alone."
            )

    def _settings_without_effect(self) -> Iterator[str]:
        yield from docker_settings.settings_without_effect(self.config, type(self))
        yield from unused_variables(self.environment, self.capabilities)
        if self.consecutive_failure_limit:
            yield (
                "c.Spawner.consecutive_failure_limit does not count the failures that labpod-spawner explains. "
                "Remove it: one user's broken home could otherwise stop the Hub."
            )

    def _make_runtime(self) -> PodmanRuntime:
        return PodmanRuntime(self._service_settings(podman_url=self.podman_url))

    def _engine_settings(self) -> dict[str, Any]:
        return {
            "podman_url": self.podman_url,
            "home_root": self.home_root,
            "host_users": self.host_users,
            "cdi_kind": self.cdi_kind,
            "capabilities": self.capabilities,
            "stop_grace_s": self._grace_s(by_owner=False),
        }

    def _defaults(self) -> Defaults:
        memory_bytes = self._limit("mem_limit")
        memory_mb = memory_bytes and memory_bytes // MB
        return Defaults(self.image, host_memory_mb(), memory_mb, self._limit("cpu_limit"))

    def _limit(self, name: str) -> Any:
        """Returns `mem_limit` or `cpu_limit`. A function has no value without a user."""
        value = getattr(self, name)
        if not callable(value):
            return value
        if not self.user:
            return None
        try:
            value = value(self)
            return _LIMITS[name](value)
        except Exception as error:
            wrong = f"returned {quoted(value)}, and must return {error}"
            what = f"raised {error!r}" if callable(value) else wrong
            raise StartFailed(
                because("no_limits"),
                f"c.Spawner.{name} {what}.",
            ) from error

    def _plain_launch(self) -> LaunchSettings:
        """Returns the part of a container's settings that is the same for every user."""
        return LaunchSettings(
            command=[*(self.cmd or ["jupyterhub-singleuser"])],
            environment={},
            port=self.port,
            cdi_kind=self.cdi_kind,
            home_path=self.home_path,
            home_root=Path(self.home_root) if self.home_root else None,
            data_mounts=self.data_mounts,
            memory_guarantee_mb=self.mem_guarantee and self.mem_guarantee // MB,
            relay_hub=self.hub_connect_url is None,
            boot_timeout_s=self.http_timeout,
            as_host_user=self.host_users,
            network=self.network,
            capabilities=self.capabilities,
            pids_limit=self.pids_limit,
            home_quota_mb=self.home_quota and self.home_quota // MB,
            layer_quota_mb=self.layer_quota and self.layer_quota // MB,
            cpu_guarantee=self.cpu_guarantee,
            owners_grace_s=self._grace_s(by_owner=True),
            systems_grace_s=self._grace_s(by_owner=False),
        )

    def _grace_s(self, *, by_owner: bool, now: bool = False) -> int:
        if self.stop_grace is None:
            return LaunchSettings.owners_grace_s if by_owner else LaunchSettings.systems_grace_s
        return self.stop_grace

    def _spec(self) -> LaunchSettings:
        for remark in docker_settings.set_by_hooks(self):
            self._runtime.host.warn_once(remark)
        plain = self._plain_launch()
        # The container gets the limit that it was granted.
        environment = {**self.get_env(), "CPU_LIMIT": None}
        if self._job:
            environment.update(JUPYTERHUB_API_TOKEN=None, JPY_API_TOKEN=None)
        return replace(
            plain,
            job=self._job_argument(),
            snapshot=self._job.request.snapshot if self._job else None,
            command=[*plain.command, *self.get_args()],
            environment={name: str(value) for name, value in environment.items() if value is not None},
            safe_mode=self._in_safe_mode,
            team_mounts=self._own_team_mounts(),
        )

    def _own_team_mounts(self) -> dict[str, str]:
        groups = self.user.groups
        return {
            source: target for it in groups for source, target in self.team_mounts.get(it.name, {}).items()
        }

    async def _check_job(self, cwd: str | None) -> None:
        home = await self._runtime.run(self._runtime.table.home_of, self._workspace[0])
        mounts = [*self.data_mounts.values(), *self._own_team_mounts().values()]
        check_folder(cwd, for_user(self.home_path, home), [for_user(each, home) for each in mounts])

    async def _url_of(self, run: Run) -> str | None:
        return f"http://127.0.0.1:{run.location.port}" if run.location else None

    async def _start_workspace(self, request: Request) -> str:
        # Whoever restarts to get their earlier home may be quicker than the service.
        await self._runtime.run(finish_returns, self._runtime.host, self._runtime.table)
        url = await super()._start_workspace(request)
        # The Hub now asks the server too. If it has died since it answered us, nobody should wait minutes.
        self._boot_timeout_s = self.http_timeout
        self.http_timeout = ANSWER_AGAIN_S
        return url

    def progress(self) -> AsyncIterator[dict[str, Any]]:
        """Yields the steps of the start, for the page that waits for it."""
        return self._progress.follow()

    def clear_state(self) -> None:
        super().clear_state()
        self.http_timeout = self._boot_timeout_s or self.http_timeout
        self._boot_timeout_s = None
