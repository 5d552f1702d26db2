"""Turns a grant into the arguments that create its container. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.paths import for_user
from ..store.records import Holding
from ..workspace import report
from ..workspace.home import SCRATCH
from .homes import Home, volume_name
from .images import Image
from .labels import labels_for

MB = 1024 * 1024
CPU_PERIOD_US = 100_000
KIT_PATH = "/run/labpod"
GUARD_PATH = "/run/labpod-guard"
SCRATCH_MB = 64
LOG_MB = 16
LAYER_QUOTA_MB = 50 * 1024
CPU_SHARES = 1024

# Both reserve nearly all the VRAM they can see at start-up, which would fill the usage bar.
SHARE_ENVIRONMENT = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class Launch:
    """What the admin's spawner settings say about one container."""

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
    owners_grace_s: int = 10
    systems_grace_s: int = 60
    safe_mode: bool = False


@dataclass(frozen=True)
class Site:
    """What this machine adds. A limit in `unapplied_limits` is one that its cgroups cannot hold."""

    hub: str
    kit_dir: Path
    unapplied_limits: tuple[str, ...] = ()
    home: Home = field(default_factory=Home)
    guard_dir: Path | None = None
    rootless_network: str | None = None
    report_file: Path | None = None
    timezone: str | None = None
    can_limit_layer: bool = False


def name_for(holding: Holding) -> str:
    return f"labpod-{holding.workspace.home}-{holding.id[:8]}"


def own_network(holding: Holding) -> str:
    return f"labpod-{holding.id}"


def container_spec(holding: Holding, launch: Launch, image: Image, site: Site) -> dict[str, Any]:
    """The argument of `Podman.create`."""
    home = holding.workspace.home
    home_path = for_user(launch.home_path, home)

    def binds(folders: Mapping[str, str], *, read_only: bool) -> list[dict[str, Any]]:
        return [
            bind(*(for_user(path, home) for path in pair), read_only=read_only) for pair in folders.items()
        ]

    mounts = [
        bind(site.kit_dir, KIT_PATH),
        _tmpfs(SCRATCH, size=f"{SCRATCH_MB}m"),
        *binds(launch.data_mounts, read_only=True),
        *binds(launch.team_mounts, read_only=False),
    ]
    if site.report_file:
        mounts.append(bind(site.report_file, report.PATH, read_only=False))
    if site.guard_dir:
        mounts += [
            bind(site.guard_dir, GUARD_PATH),
            bind(site.guard_dir / "ledger", f"{GUARD_PATH}/ledger", read_only=False),
            # Unlike LD_PRELOAD, this survives `env -i`, sudo and ssh.
            bind(site.guard_dir / "ld.so.preload", "/etc/ld.so.preload"),
        ]
    volumes = {}
    # Podman's chown gives a new home to the container's user. It walks the whole tree, so only then.
    if not launch.home_lasts:
        mounts.append(_tmpfs(home_path))
    elif site.home.folder:
        mounts.append(bind(site.home.folder, home_path, read_only=False, chown=site.home.is_new))
    else:
        volumes[volume_name(home)] = {
            "bind": home_path,
            "mode": "rw",
            "extended_mode": ["U"] * site.home.is_new,
        }
    limits_layer = site.can_limit_layer and launch.layer_quota_mb
    return {
        "name": name_for(holding),
        "image": holding.limits.image,
        # The image's entrypoint stays: docker-stacks images set up conda there.
        "command": ["python3", "-I", f"{KIT_PATH}/launch.py", *launch.command],
        "environment": _environment(holding, launch, image, site),
        "labels": labels_for(holding, site.hub),
        "working_dir": home_path,
        "mounts": mounts,
        "volumes": volumes,
        "devices": [f"{launch.cdi_kind}={uuid}" for uuid in holding.grant.devices],
        "ports": {f"{launch.port}/tcp": ("127.0.0.1", 0)},
        "shm_size": holding.limits.shm_mb * MB,
        # Without an init, SIGTERM is ignored and each stop waits for SIGKILL.
        "init": True,
        "stop_timeout": launch.systems_grace_s,
        # The journal, which is the default under systemd, has no limit for one container.
        "log_config": {"Type": "k8s-file", "Config": {"size": LOG_MB * MB}},
        **({"storage_opts": {"size": f"{launch.layer_quota_mb}m"}} if limits_layer else {}),
        "timezone": site.timezone,
        # The docker-stacks images' check runs Python every 3 s, which would make an idle workspace look busy.
        "healthcheck": {"Test": ["NONE"]},
        # SELinux would otherwise deny the GPU's device nodes and the Hub's socket.
        "security_opt": ["disable"],
        "no_new_privileges": True,
        "cap_drop": ["ALL"],
        "cap_add": list(launch.capabilities),
        "group_add": list(map(str, site.home.groups)),
        **({"user": site.home.user} if site.home.user else {}),
        **_network(holding, launch, site),
        **_resources(holding, launch, site),
    }


def _network(holding: Holding, launch: Launch, site: Site) -> dict[str, Any]:
    """Containers on one bridge could reach each other. Rootless ones each have a private stack anyway."""
    if site.rootless_network and not launch.network:
        return {"network_mode": site.rootless_network}
    return {"network_mode": "bridge", "networks": {launch.network or own_network(holding): {}}}


def bind(source: Path | str, target: str, *, read_only: bool = True, chown: bool = False) -> dict[str, Any]:
    return {"type": "bind", "source": str(source), "target": target, "read_only": read_only, "chown": chown}


def _tmpfs(target: str, **options: str) -> dict[str, Any]:
    return {"type": "tmpfs", "source": "tmpfs", "target": target, "mode": "1777", **options}


def _environment(holding: Holding, launch: Launch, image: Image, site: Site) -> dict[str, str]:
    limits = holding.limits
    return {
        "HOME": for_user(launch.home_path, holding.workspace.home),
        # A server cannot start without writing here, and a home can be full.
        "JUPYTER_RUNTIME_DIR": f"{SCRATCH}/runtime",
        **limits.thread_defaults(image.environment),
        # Their tini would warn that it is not the first process.
        "TINI_SUBREAPER": "1",
        **(SHARE_ENVIRONMENT if holding.grant.mode == "shared" else {}),
        # With GEN_CERT, a docker-stacks server would speak HTTPS.
        **{name: value for name, value in launch.environment.items() if name != "GEN_CERT"},
        **({"LABPOD_SAFE_MODE": "1", "PYTHONNOUSERSITE": "1"} if launch.safe_mode else {}),
        "LABPOD_STOP_GRACE_S": str(launch.owners_grace_s),
        "MEM_LIMIT": str(limits.memory_mb * MB),
        **({"CPU_LIMIT": str(limits.cpus)} if limits.cpus else {}),
        **({"LABPOD_HUB_SOCKET": f"{KIT_PATH}/hub.sock"} if launch.relay_hub else {}),
        **({"LABPOD_GUARD": GUARD_PATH} if site.guard_dir else {}),
        "LABPOD_CARDS": str(len(holding.grant.cards)),
        **({"LABPOD_UMASK": "002"} if launch.team_mounts else {}),
        # With NVIDIA's legacy hook installed, an image's own "all" would expose every card.
        "NVIDIA_VISIBLE_DEVICES": "void",
    }


def _resources(holding: Holding, launch: Launch, site: Site) -> dict[str, int]:
    limits, resources = holding.limits, {}
    if "memory" not in site.unapplied_limits:
        # Swap would otherwise come on top of the limit.
        resources["mem_limit"] = resources["memswap_limit"] = limits.memory_mb * MB
        if launch.memory_guarantee_mb:
            resources["mem_reservation"] = min(launch.memory_guarantee_mb, limits.memory_mb) * MB
    if "pids" not in site.unapplied_limits:
        resources["pids_limit"] = launch.pids_limit
    if limits.cpus and "cpu" not in site.unapplied_limits:
        resources["cpu_period"] = CPU_PERIOD_US
        resources["cpu_quota"] = round(limits.cpus * CPU_PERIOD_US)
    if launch.cpu_guarantee and "cpu" not in site.unapplied_limits:
        # A weight, against 1 for a workspace that has no guarantee.
        resources["cpu_shares"] = max(2, round(launch.cpu_guarantee * CPU_SHARES))
    return resources
