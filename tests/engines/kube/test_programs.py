"""Our programs fit in a pod's annotations, and run from the files that the kubelet makes of them."""

import ast
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from kubernetes_asyncio.client import V1Container

from labpod_spawner.engines.kube import programs
from labpod_spawner.workspace.jupyter_files import jupyter_files
from labpod_spawner.workspace.program_files import program_files


@pytest.mark.parametrize("is_job", [False, True])
def test_every_module_in_a_pod_has_what_it_imports_and_over_half_of_the_room_is_left(tmp_path, is_job):
    container = V1Container(
        name="notebook", env=[], volume_mounts=[], ports=[SimpleNamespace(container_port=1)]
    )
    pod = SimpleNamespace(spec=SimpleNamespace(volumes=[], containers=[container]))
    programs.mount_programs(pod, is_job=is_job)
    annotations = programs.annotations_for(is_job=is_job)
    assert sum(len(key) + len(text.encode()) for key, text in annotations.items()) < 126 * 1024
    assert all(re.fullmatch(r"\w[\w.-]{,61}[a-z]", key) for key in annotations)
    items = [item for volume in pod.spec.volumes for item in volume.downward_api.items]
    assert len(items) == len(annotations)
    for item in items:
        (tmp_path / item["path"]).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / item["path"]).write_text(annotations[item["fieldRef"]["fieldPath"].split("'")[1]])

    def printed(program):
        return subprocess.check_output([sys.executable, "-S", "-c", program], cwd=tmp_path)

    modules = json.loads(printed("import json, workspace; print(json.dumps(workspace._Packed.sources))"))
    imports = re.findall(r"^\s*from \.(\w*) import ([\w, ]*)", "".join(modules.values()), re.M)
    named = {
        name.split()[0] for module, names in imports for name in ([module] if module else names.split(", "))
    }
    assert {f"workspace.{name}" for name in named} - modules.keys() == set()
    # Those that run notebooks also need Jupyter's packages.
    own = "workspace.job, workspace.job_exec" if is_job else "labpod_server.sshd"
    assert printed(f"import workspace.command, workspace.pod, {own}; print(workspace.COMMAND_PATH)")


def test_all_that_a_container_gets_has_the_syntax_of_python_3_8():
    for path, text in (program_files() | jupyter_files() | programs.annotations_for(is_job=True)).items():
        if path.endswith(".py"):
            ast.parse(text, path, feature_version=(3, 8))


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
