"""Puts our own programs into a pod, with no change to its image and no further right for the Hub.

Each is one file. It travels as an annotation, which the kubelet mounts:
https://kubernetes.io/docs/concepts/workloads/pods/downward-api/
"""

from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import V1DownwardAPIVolumeSource, V1Volume, V1VolumeMount

from ...workspace import COMMAND_PATH, command, job

VOLUME = "labpod-programs"
RUNNER_PATH = "/run/labpod-job.py"
_SOURCES = {
    path: Path(module.__file__ or "").read_text(encoding="utf-8")
    for path, module in ((COMMAND_PATH, command), (RUNNER_PATH, job))
}


def annotations_for(*, is_job: bool) -> dict[str, str]:
    """Returns the annotations that hold a pod's programs."""
    return {_key(path): _SOURCES[path] for path in _paths(is_job)}


def mount_programs(pod: Any, *, is_job: bool) -> None:
    """Mounts the programs of `annotations_for` in the pod's own container."""
    paths = _paths(is_job)
    items: Any = [
        {
            "path": Path(path).name,
            "mode": 0o755,
            "fieldRef": {"fieldPath": f"metadata.annotations['{_key(path)}']"},
        }
        for path in paths
    ]
    pod.spec.volumes.append(V1Volume(name=VOLUME, downward_api=V1DownwardAPIVolumeSource(items=items)))
    pod.spec.containers[0].volume_mounts += [
        V1VolumeMount(name=VOLUME, mount_path=path, sub_path=Path(path).name, read_only=True)
        for path in paths
    ]


def _paths(is_job: bool) -> list[str]:
    return [COMMAND_PATH, RUNNER_PATH] if is_job else [COMMAND_PATH]


def _key(path: str) -> str:
    return f"labpod.program.{Path(path).name}"
