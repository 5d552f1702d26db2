"""Decides whether a container can be made so that GPUs enter and leave it, and makes it so."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.errors import Refused, StartFailed, TryAgain, Unavailable
from ...core.requests.request import MODES
from ...core.wording.reasons import because
from ...store.records import Run
from . import failures
from .client import TAKES_GPUS, PodmanRefused
from .container_dev import ContainerDev, Tampered
from .driver import Driver
from .host import PodmanHost
from .spec import LaunchSettings

# With these a process can neither make a device node, nor change a file of another user's, nor change its mounts.
HARMLESS_CAPABILITIES = {
    *("AUDIT_WRITE", "IPC_LOCK", "KILL", "NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW", "PERFMON", "SETGID"),
    *("SYS_NICE", "SYS_PTRACE", "SYS_RESOURCE"),
}


def movable_driver(host: PodmanHost, cdi_kind: str, capabilities: Iterable[str]) -> Driver:
    """Returns the driver for a container with these settings, or raises Refused with why its GPUs must stay."""
    version: tuple[int, ...] = ()
    with suppress(Unavailable):  # While Podman is down nothing starts, and each start says so.
        version = host.info.version
        if host.info.rootless_network:
            raise Refused(
                "Rootless Podman can only lend the machine's own device nodes, and never take one back."
            )
    if os.geteuid() != 0:
        raise Refused("Only a Hub that runs as root can make device nodes.")
    if harmful := {each.upper().removeprefix("CAP_") for each in capabilities} - HARMLESS_CAPABILITIES:
        names = " and ".join(sorted(harmful))
        raise Refused(f"With {names} in c.LabPodSpawner.capabilities, a workspace could keep a card.")
    return Driver.of(cdi_kind, version)


def driver_for(host: PodmanHost, run: Run, launch: LaunchSettings) -> Driver | None:
    """Returns the driver that a run starts with, or None if its devices stay as they are. One on demand is refused."""
    if launch.job or not host.offers(*MODES[1:]):
        return None
    try:
        return movable_driver(host, launch.cdi_kind, launch.capabilities)
    except Refused as why:
        if run.is_on_demand:
            raise StartFailed(because("gpus_stay", why=str(why))) from why
        return None


def create(host: PodmanHost, run: Run, spec: dict[str, Any], driver: Driver) -> str | None:
    """Returns a new container with the run's devices, in which nothing has run. None is that a plain one must do."""
    try:
        nodes = driver.nodes_of(run.grant.devices)
        container_id = host.podman.create(_with_driver(spec, driver))
        with ContainerDev.of(container_id, host.podman.initialize(container_id)) as dev:
            dev.take_over(driver)
            dev.grant(run.grant, nodes)
    except PodmanRefused as error:
        if run.is_on_demand or isinstance(failures.container_failed(run, error), TryAgain):
            raise
        said = error.detail
    except (OSError, Tampered) as error:
        said = str(error)
        if run.is_on_demand:
            raise failures.gpu_not_attached(said) from error
    else:
        return container_id
    host.warn_once(f"A workspace starts so that it cannot take or give back a GPU: {said}")
    host.podman.discard(spec["name"])
    return None


def _with_driver(spec: dict[str, Any], driver: Driver) -> dict[str, Any]:
    """Returns the argument of `Podman.create` with the driver, no card, and rules that allow every card.

    It raises OSError if the driver's spec is stale, or if the container would have other nodes for those rules.
    """
    with_nodes = {folder for path in driver.host_paths() for folder in (path, *path.parents)}
    for mount in spec["mounts"]:
        if mount["type"] == "bind" and Path(mount["source"]).resolve() in with_nodes:
            raise OSError(f"It mounts {mount['source']}, which has the machine's own GPU nodes")
    # One rule for each card would not last through `systemctl daemon-reload`, for lack of its link in /dev/char.
    majors = sorted({node.major for node in driver.all_nodes()})
    return {
        **spec,
        "labels": {**spec["labels"], TAKES_GPUS: "1"},
        "devices": [driver.write_own_spec()],
        "device_cgroup_rule": [
            {"allow": True, "type": "c", "major": each, "access": "rw"} for each in majors
        ],
    }
