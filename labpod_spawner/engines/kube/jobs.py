"""How a job's pod differs from a workspace's, and what it needs of the volumes. No I/O."""

from collections.abc import Sequence
from typing import Any

from ...core.errors import Refused
from ...core.wording import listed

_TOKENS = ("JUPYTERHUB_API_TOKEN", "JPY_API_TOKEN")
_FOR_SEVERAL_NODES = {"ReadWriteMany", "ReadOnlyMany"}


def make_job_pod(pod: Any, command: list[str], grace_s: int) -> None:
    """Makes a workspace's pod run this command, once, and with nothing that expects a server."""
    container = pod.spec.containers[0]
    # As `args`, so that the image's entrypoint stays.
    container.args = command
    container.env = [each for each in container.env if getattr(each, "name", None) not in _TOKENS]
    container.ports = container.readiness_probe = container.liveness_probe = container.startup_probe = None
    # With its workspace's name, it would get that one's connections through a Service.
    pod.metadata.labels["hub.jupyter.org/servername"] = pod.metadata.name
    pod.spec.restart_policy = "Never"
    pod.spec.termination_grace_period_seconds = grace_s


def claims_in(volumes: Sequence[Any]) -> list[str]:
    """Returns the names of the volume claims among a pod's volumes."""
    return [
        each["persistentVolumeClaim"]["claimName"] for each in volumes if each.get("persistentVolumeClaim")
    ]


def check_shareable(claim: str, modes: Sequence[str] | None) -> None:
    """Raises Refused for a claim that a job could not mount beside a workspace. None stands for unknown modes.

    https://kubernetes.io/docs/concepts/storage/persistent-volumes/#access-modes
    """
    if modes and _FOR_SEVERAL_NODES.isdisjoint(modes):
        raise Refused(
            f"Jobs cannot run on this hub: the volume {claim} is {listed(modes)}, so a job on another node could "
            "not mount it beside your workspace. Please ask your admin for homes that are ReadWriteMany."
        )


def lasting_folders(volumes: Sequence[Any], mounts: Sequence[Any]) -> list[str]:
    """Returns the folders that two pods of one user both have."""
    own = {each["name"] for each in volumes if {"emptyDir", "ephemeral"} & each.keys()}
    return [each["mountPath"] for each in mounts if each["name"] not in own]
