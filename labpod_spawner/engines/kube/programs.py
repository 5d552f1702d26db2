"""Puts our own programs into a pod, with no change to its image and no further right for the Hub.

Each file travels as an annotation, which the kubelet mounts:
https://kubernetes.io/docs/concepts/workloads/pods/downward-api/
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import V1DownwardAPIVolumeSource, V1EnvVar, V1Volume, V1VolumeMount

from ...workspace import COMMAND_PATH, command, job
from ...workspace.jupyter_files import VARIABLES, jupyter_files

VOLUME = "labpod-programs"
RUNNER_PATH = "/run/labpod-job.py"
JUPYTER_VOLUME = "labpod-jupyter"
JUPYTER_PATH = "/run/labpod-jupyter"
_SOURCES = {
    path: Path(module.__file__ or "").read_text(encoding="utf-8")
    for path, module in ((COMMAND_PATH, command), (RUNNER_PATH, job))
}
_JUPYTER_FILES = jupyter_files()


def annotations_for(*, is_job: bool) -> dict[str, str]:
    """Returns the annotations that hold a pod's programs."""
    files = {path: _SOURCES[path] for path in _paths(is_job)} | ({} if is_job else _JUPYTER_FILES)
    return {_key(path): text for path, text in files.items()}


def mount_programs(pod: Any, *, is_job: bool) -> None:
    """Mounts the programs of `annotations_for` in the pod's own container."""
    paths, container = _paths(is_job), pod.spec.containers[0]
    pod.spec.volumes.append(_volume(VOLUME, (Path(path).name for path in paths)))
    container.volume_mounts += [
        V1VolumeMount(name=VOLUME, mount_path=path, sub_path=Path(path).name, read_only=True)
        for path in paths
    ]
    if is_job:
        return
    pod.spec.volumes.append(_volume(JUPYTER_VOLUME, _JUPYTER_FILES))
    container.volume_mounts.append(
        V1VolumeMount(name=JUPYTER_VOLUME, mount_path=JUPYTER_PATH, read_only=True)
    )
    for name in VARIABLES:
        given = next((each for each in container.env if each.name == name), None)
        if given is None:
            container.env.append(V1EnvVar(name, JUPYTER_PATH))
        elif given.value:
            given.value += f":{JUPYTER_PATH}"


def _volume(name: str, paths: Iterable[str]) -> V1Volume:
    items: Any = [
        {"path": path, "mode": 0o755, "fieldRef": {"fieldPath": f"metadata.annotations['{_key(path)}']"}}
        for path in paths
    ]
    return V1Volume(name=name, downward_api=V1DownwardAPIVolumeSource(items=items))


def _paths(is_job: bool) -> list[str]:
    return [COMMAND_PATH, RUNNER_PATH] if is_job else [COMMAND_PATH]


def _key(path: str) -> str:
    """No two of the files have the same name."""
    return f"labpod.program.{Path(path).name}"
