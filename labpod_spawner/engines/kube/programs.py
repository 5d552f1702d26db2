"""Puts our own programs into a pod, with no change to its image and no further right for the Hub.

Each file travels as an annotation, which the kubelet mounts:
https://kubernetes.io/docs/concepts/workloads/pods/downward-api/
All of a pod's annotations together may take 256 KB, so ours are compressed.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import V1DownwardAPIVolumeSource, V1EnvVar, V1Volume, V1VolumeMount

from ...workspace import COMMAND_PATH
from ...workspace.jupyter_files import VARIABLES, jupyter_files
from ...workspace.program_files import COMMAND, FOLDER, program_files, script
from .packing import with_packed

VOLUME = "labpod-programs"
RUNNER_PATH = f"{FOLDER}/run_job.py"
STOP_PATH = f"{FOLDER}/stop_programs.py"
JUPYTER_VOLUME = "labpod-jupyter"
JUPYTER_PATH = "/run/labpod-jupyter"
_ONLY_FOR_PODMAN = ("checkup", "home", "installs", "launch", "pip_hook", "relay", "supervisor")
_PROGRAMS = {
    **{path: text for path, text in program_files().items() if Path(path).stem not in _ONLY_FOR_PODMAN},
    Path(RUNNER_PATH).name: script("job", "sys.argv[1]"),
    Path(STOP_PATH).name: script("pod", "sys.argv[1:]"),
}
_ONLY_FOR_JOBS = ("job", "job_code", "job_exec", "run_job", "shortages", "snapshot_job", "snapshot_mirror")
_JOBS_PROGRAMS = with_packed("workspace", _PROGRAMS)
_WORKSPACES_PROGRAMS = with_packed(
    "workspace", {path: text for path, text in _PROGRAMS.items() if Path(path).stem not in _ONLY_FOR_JOBS}
)
_JUPYTER_FILES = with_packed("labpod_server", jupyter_files())


def annotations_for(*, is_job: bool) -> dict[str, str]:
    """Returns the annotations that hold a pod's programs."""
    files = _JOBS_PROGRAMS if is_job else _WORKSPACES_PROGRAMS | _JUPYTER_FILES
    return {_key(path): text for path, text in files.items()}


def mount_programs(pod: Any, *, is_job: bool) -> None:
    """Mounts the programs of `annotations_for` in the pod's own container."""
    container = pod.spec.containers[0]
    pod.spec.volumes.append(_volume(VOLUME, _JOBS_PROGRAMS if is_job else _WORKSPACES_PROGRAMS))
    container.volume_mounts += [
        V1VolumeMount(name=VOLUME, mount_path=FOLDER, read_only=True),
        V1VolumeMount(name=VOLUME, mount_path=COMMAND_PATH, sub_path=COMMAND, read_only=True),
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


def add_stop_hook(pod: Any, port: int, lifecycle: dict[str, Any]) -> None:
    """Has the kubelet stop a workspace's programs before its server. `lifecycle` has its hooks so far, as JSON.

    A container has one such hook. Ours runs the admin's command, and gives way to a hook of another kind.
    """
    theirs = lifecycle.get("preStop") or {}
    if theirs.keys() <= {"exec"}:
        command = ["python3", "-I", STOP_PATH, str(port), *theirs.get("exec", {}).get("command", ())]
        if STOP_PATH not in command[3:]:  # KubeSpawner may ask for the same pod twice.
            pod.spec.containers[0].lifecycle = {**lifecycle, "preStop": {"exec": {"command": command}}}


def _volume(name: str, paths: Iterable[str]) -> V1Volume:
    items: Any = [
        {"path": path, "mode": 0o755, "fieldRef": {"fieldPath": f"metadata.annotations['{_key(path)}']"}}
        for path in paths
    ]
    return V1Volume(name=name, downward_api=V1DownwardAPIVolumeSource(items=items))


def _key(path: str) -> str:
    """A key has at most 63 characters, so only the file's own folder is in it."""
    return ".".join(["labpod.program", *Path(path).parts[-2:]])
