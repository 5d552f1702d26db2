"""Our programs fit in a pod's annotations, and run from the files that the kubelet makes of them."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from kubernetes_asyncio.client import V1Container

from labpod_spawner.engines.kube import programs


@pytest.mark.parametrize("is_job", [False, True])
def test_every_module_in_a_pod_has_what_it_imports_and_an_eighth_of_the_room_is_left(tmp_path, is_job):
    container = V1Container(
        name="notebook", env=[], volume_mounts=[], ports=[SimpleNamespace(container_port=1)]
    )
    pod = SimpleNamespace(spec=SimpleNamespace(volumes=[], containers=[container]))
    programs.mount_programs(pod, is_job=is_job)
    annotations = programs.annotations_for(is_job=is_job)
    assert sum(len(key) + len(text.encode()) for key, text in annotations.items()) < 224 * 1024
    assert all(re.fullmatch(r"\w[\w.-]{,61}[a-z]", key) for key in annotations)
    for key, text in annotations.items():
        if key.endswith(".py"):
            compile(text, key, "exec")
    items = [item for volume in pod.spec.volumes for item in volume.downward_api.items]
    assert len(items) == len(annotations)
    for item in pod.spec.volumes[0].downward_api.items:
        (tmp_path / item["path"]).parent.mkdir(exist_ok=True)
        (tmp_path / item["path"]).write_text(annotations[item["fieldRef"]["fieldPath"].split("'")[1]])
    modules = {each.stem: each.read_text() for each in tmp_path.glob("workspace/*.py")}
    imports = re.findall(r"^\s*from \.(\w*) import ([\w, ]*)", "".join(modules.values()), re.M)
    named = {
        name.split()[0] for module, names in imports for name in ([module] if module else names.split(", "))
    }
    assert named - modules.keys() == set()
    # Those that run notebooks also need Jupyter's packages.
    imported = "import workspace.command, workspace.pod" + ", workspace.job, workspace.job_exec" * is_job
    subprocess.run([sys.executable, "-S", "-c", imported], cwd=tmp_path, check=True)


def test_the_stop_hook_runs_the_admins_command_once_and_keeps_their_other_hooks():
    container = V1Container(name="notebook")
    pod = SimpleNamespace(spec=SimpleNamespace(containers=[container]))
    container.lifecycle = {"postStart": {"sleep": {"seconds": 1}}, "preStop": {"exec": {"command": ["sync"]}}}
    for _ in range(2):
        programs.add_stop_hook(pod, 8888, container.lifecycle)
    ours = {"exec": {"command": ["python3", "-I", programs.STOP_PATH, "8888", "sync"]}}
    assert container.lifecycle == {"postStart": {"sleep": {"seconds": 1}}, "preStop": ours}
    container.lifecycle = theirs = {"preStop": {"httpGet": {"port": 80}}}
    programs.add_stop_hook(pod, 8888, theirs)
    assert container.lifecycle == theirs
