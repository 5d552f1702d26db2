"""Turns a run into the arguments that create its container. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.jobs.snapshot import CodeSnapshot
from ...core.paths import for_user
from ...core.placement.grant import SHARE_ENVIRONMENT
from ...core.wording.figures import MB
from ...guard.files import GUARD_PATH
from ...scheduling.engine import OWNERS_GRACE_S, SYSTEMS_GRACE_S
from ...scheduling.labels import labels_for
from ...store.records import Run
from ...workspace import COMMAND_PATH
from ...workspace.home import SCRATCH
from ...workspace.launch import JOB_FLAG
from ...workspace.program_files import COMMAND
from .homes import Home
from .images import Image
from .own_homes import volume_name

CPU_PERIOD_US = 100_000
KIT_PATH = "/run/labpod"
SCRATCH_MB = 64
LOG_MB = 16
LAYER_QUOTA_MB = 50 * 1024
CPU_SHARES = 1024
Mount = dict[str, Any]


@dataclass(frozen=True)
class LaunchSettings:
    """What the admin's spawner settings say about one container. The engine fills in `image`.

    With `job`, it runs that and not the server.
    """

    command: Sequence[str]
    environment: Mapping[str, str]
    port: int = 8888
    cdi_kind: str = "nvidia.com/gpu"
    home_path: str = "/home/jovyan"
    home_root: Path | None = None
    data_mounts: Mapping[str, str] = field(default_factory=dict)
    memory_guarantee_mb: int | None = None
    relay_hub: bool = True
    boot_timeout_s: float = 120
    team_mounts: Mapping[str, str] = field(default_factory=dict)
    as_host_user: bool = False
    network: str | None = None
    capabilities: Sequence[str] = ()
    pids_limit: int = 4096
    home_lasts: bool = True
    home_quota_mb: int | None = None
    layer_quota_mb: int | None = LAYER_QUOTA_MB
    cpu_guarantee: float | None = None
    owners_grace_s: int = OWNERS_GRACE_S
    systems_grace_s: int = SYSTEMS_GRACE_S
    safe_mode: bool = False
    job: str | None = None
    snapshot: CodeSnapshot | None = None
    image: Image = field(default_factory=lambda: Image(""))


@dataclass(frozen=True)
class HostSetup:
    """What this machine adds. A limit in `unapplied_limits` is one that its cgroups cannot hold.

    `mounts` are the files that were made for this one run.
    """

    hub: str
    kit_dir: Path
    unapplied_limits: tuple[str, ...]
    home: Home
    mounts: Sequence[Mount]
    rootless_network: str | None
    timezone: str | None
    can_limit_layer: bool
    has_guard: bool = False


def name_for(run: Run) -> str:
    """Returns the name of a run's container."""
    return f"labpod-{run.workload.home}-{run.id[:8]}"


def own_network(run_id: str) -> str:
    """Returns the name of a run's network."""
    return f"labpod-{run_id}"


def needs_guard(run: Run) -> bool:
    """Tells whether a run must not start without the guard. Any other has it only for a share that it may take."""
    return run.grant.mode == "shared" or run.is_on_demand


def container_spec(run: Run, launch: LaunchSettings, setup: HostSetup) -> dict[str, Any]:
    """Returns the argument of `Podman.create`."""
    home = run.workload.home
    home_path = for_user(launch.home_path, home)

    def binds(folders: Mapping[str, str], *, read_only: bool) -> list[Mount]:
        return [
            bind(*(for_user(path, home) for path in pair), read_only=read_only) for pair in folders.items()
        ]

    mounts = [
        bind(setup.kit_dir, KIT_PATH),
        bind(setup.kit_dir / COMMAND, COMMAND_PATH),
        _tmpfs(SCRATCH, size=f"{SCRATCH_MB}m"),
        *binds(launch.data_mounts, read_only=True),
        *binds(launch.team_mounts, read_only=False),
        *setup.mounts,
    ]
    volumes = {}
    if not launch.home_lasts:
        mounts.append(_tmpfs(home_path))
    elif setup.home.folder:
        mounts.append(bind(setup.home.folder, home_path, read_only=False, chown=setup.home.changes_owner))
    else:
        modes = {"mode": "rw", "extended_mode": ["U"] * setup.home.changes_owner}
        volumes[volume_name(home)] = {"bind": home_path, **modes}
    limits_layer = setup.can_limit_layer and launch.layer_quota_mb
    return {
        "name": name_for(run),
        "image": run.limits.image,
        # The image's entrypoint stays: docker-stacks images set up conda there.
        "command": [
            "python3",
            "-I",
            f"{KIT_PATH}/launch.py",
            *([JOB_FLAG, launch.job] if launch.job else launch.command),
        ],
        "environment": _environment(run, launch, setup),
        "labels": labels_for(run, setup.hub),
        "working_dir": home_path,
        "mounts": mounts,
        "volumes": volumes,
        "devices": [f"{launch.cdi_kind}={uuid}" for uuid in run.grant.devices],
        "ports": {} if launch.job else {f"{launch.port}/tcp": ("127.0.0.1", 0)},
        "shm_size": run.limits.shm_mb * MB,
        # Without an init, SIGTERM is ignored and each stop waits for SIGKILL.
        "init": True,
        "stop_timeout": launch.systems_grace_s,
        # The journal, which is the default under systemd, has no limit for one container.
        "log_config": {"Type": "k8s-file", "Config": {"size": LOG_MB * MB}},
        **({"storage_opts": {"size": f"{launch.layer_quota_mb}m"}} if limits_layer else {}),
        "timezone": setup.timezone,
        # The docker-stacks images' check runs Python every 3 s, which would make an idle workspace look busy.
        "healthcheck": {"Test": ["NONE"]},
        # SELinux would otherwise deny the GPU's device nodes and the Hub's socket.
        "security_opt": ["disable"],
        "no_new_privileges": True,
        "cap_drop": ["ALL"],
        "cap_add": list(launch.capabilities),
        "group_add": list(map(str, setup.home.groups)),
        **({"user": setup.home.user} if setup.home.user else {}),
        **_network(run, launch, setup),
        **_resources(run, launch, setup),
    }


def _network(run: Run, launch: LaunchSettings, setup: HostSetup) -> dict[str, Any]:
    """Containers on one bridge could reach each other. Rootless ones each have a private stack anyway."""
    if setup.rootless_network and not launch.network:
        return {"network_mode": setup.rootless_network}
    return {"network_mode": "bridge", "networks": {launch.network or own_network(run.id): {}}}


def bind(source: Path | str, target: str, *, read_only: bool = True, chown: bool = False) -> Mount:
    """Returns one bind mount, as podman-py takes it."""
    return {"type": "bind", "source": str(source), "target": target, "read_only": read_only, "chown": chown}


def _tmpfs(target: str, **options: str) -> Mount:
    # The runtime ignores the mode if the image has that folder, as one that was committed from a workspace does.
    return {"type": "tmpfs", "source": "tmpfs", "target": target, "mode": "1777", "chown": True, **options}


def _environment(run: Run, launch: LaunchSettings, setup: HostSetup) -> dict[str, str]:
    limits = run.limits
    return {
        "HOME": for_user(launch.home_path, run.workload.home),
        # A server cannot start without writing here, and a home can be full.
        "JUPYTER_RUNTIME_DIR": f"{SCRATCH}/runtime",
        **limits.thread_defaults(launch.image.environment),
        # Their tini would warn that it is not the first process.
        "TINI_SUBREAPER": "1",
        **(SHARE_ENVIRONMENT if setup.has_guard and run.grant.mode in ("shared", "none") else {}),
        # With GEN_CERT, a docker-stacks server would speak HTTPS.
        **{name: value for name, value in launch.environment.items() if name != "GEN_CERT"},
        **({"LABPOD_SAFE_MODE": "1", "PYTHONNOUSERSITE": "1"} if launch.safe_mode else {}),
        "LABPOD_STOP_GRACE_S": str(launch.owners_grace_s),
        "MEM_LIMIT": str(limits.memory_mb * MB),
        **({"CPU_LIMIT": str(limits.cpus)} if limits.cpus else {}),
        **({"LABPOD_HUB_SOCKET": f"{KIT_PATH}/hub.sock"} if launch.relay_hub else {}),
        **({"LABPOD_GUARD": GUARD_PATH} if needs_guard(run) else {}),
        "LABPOD_CARDS": str(len(run.grant.cards)),
        **({"LABPOD_UMASK": "002"} if launch.team_mounts else {}),
        # With NVIDIA's legacy hook installed, an image's own "all" would expose every card.
        "NVIDIA_VISIBLE_DEVICES": "void",
    }


def _resources(run: Run, launch: LaunchSettings, setup: HostSetup) -> dict[str, int]:
    limits, resources = run.limits, {}
    if "memory" not in setup.unapplied_limits:
        # Swap would otherwise come on top of the limit.
        resources["mem_limit"] = resources["memswap_limit"] = limits.memory_mb * MB
        if launch.memory_guarantee_mb:
            resources["mem_reservation"] = min(launch.memory_guarantee_mb, limits.memory_mb) * MB
    if "pids" not in setup.unapplied_limits:
        resources["pids_limit"] = launch.pids_limit
    if limits.cpus and "cpu" not in setup.unapplied_limits:
        resources["cpu_period"] = CPU_PERIOD_US
        resources["cpu_quota"] = round(limits.cpus * CPU_PERIOD_US)
    if launch.cpu_guarantee and "cpu" not in setup.unapplied_limits:
        # A weight, against 1 for a workspace that has no guarantee.
        resources["cpu_shares"] = max(2, round(launch.cpu_guarantee * CPU_SHARES))
    return resources
