"""How a job's pod differs from a workspace's, what it needs of the volumes, and the Secret that it owns."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import V1SecretVolumeSource, V1Volume, V1VolumeMount

from ...core.errors import Refused, StartFailed, Unavailable
from ...core.wording.figures import listed
from ...core.wording.reasons import because
from ...store.job_files import JobFiles
from ...workspace.job_command import PRIVATE_FOLDER
from .api import ClusterApi

PRIVATE_VOLUME = "labpod-private"
_TOKENS = ("JUPYTERHUB_API_TOKEN", "JPY_API_TOKEN")
_FOR_SEVERAL_NODES = {"ReadWriteMany", "ReadOnlyMany"}


def make_job_pod(pod: Any, command: list[str], grace_s: int) -> None:
    """Makes a workspace's pod run this command, once, and with nothing that expects a server."""
    container = pod.spec.containers[0]
    # As `args`, so that the image's entrypoint stays.
    container.args = command
    container.env = [each for each in container.env if getattr(each, "name", None) not in _TOKENS]
    secret = V1SecretVolumeSource(secret_name=pod.metadata.name)
    pod.spec.volumes.append(V1Volume(name=PRIVATE_VOLUME, secret=secret))
    container.volume_mounts.append(
        V1VolumeMount(name=PRIVATE_VOLUME, mount_path=PRIVATE_FOLDER, read_only=True)
    )
    container.ports = container.readiness_probe = container.liveness_probe = container.startup_probe = None
    # With its workspace's name, it would get that one's connections through a Service.
    pod.metadata.labels["hub.jupyter.org/servername"] = pod.metadata.name
    pod.spec.restart_policy = "Never"
    pod.spec.termination_grace_period_seconds = grace_s


class JobSecrets:
    """Gives a job's pod the job's private part, in a Secret of the pod's name. Methods block.

    The pod comes first, so that it owns the Secret from the start and Kubernetes deletes the two together. The kubelet
    waits for it: https://kubernetes.io/docs/concepts/configuration/secret/#restriction-secret-must-exist
    """

    def __init__(self, api: ClusterApi, state_dir: Path) -> None:
        self._api = api
        self._files = JobFiles(state_dir)
        # A start looks at its pod many times a second.
        self._create_once = lru_cache(maxsize=256)(self._create)

    def give(self, job_id: str, pod: Any) -> None:
        """Makes the pod's Secret, unless it has one."""
        if _has_secret(pod):
            self._create_once(job_id, *(pod["metadata"][key] for key in ("namespace", "name", "uid")))

    def _create(self, job_id: str, namespace: str, name: str, uid: str) -> None:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
        files = self._files.for_container(job_id)
        secret = {
            "metadata": {"name": name, "ownerReferences": [owner]},
            "immutable": True,
            "data": {key: base64.b64encode(path.read_bytes()).decode() for key, path in files.items()},
        }
        answer = self._api.call("create_namespaced_secret", (403, 409), namespace=namespace, body=secret)
        if answer.get("code") == 403:
            raise StartFailed(
                because(
                    "fault",
                    text="Kubernetes refused the Secret that has the job's command and variables.",
                    said=answer["message"],
                )
            )

    def remove(self, pod: Any) -> None:
        """Deletes a pod's Secret at once, if it has one. If that fails, Kubernetes does it after the pod."""
        if _has_secret(pod):
            where = {key: pod["metadata"][key] for key in ("name", "namespace")}
            with suppress(Unavailable):
                self._api.call("delete_namespaced_secret", (404,), **where)


def _has_secret(pod: Any) -> bool:
    return any(each["name"] == PRIVATE_VOLUME for each in pod["spec"].get("volumes", ()))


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
