"""Starts and stops the cluster. It has a cgroup of its own on the machine, which it removes."""

import hashlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from ....simulator.hostfile import Device
from ...errors import CommandError
from ...init.certificate import self_signed
from ...programs import search_path
from ..podman import PrivatePodman, shared_store
from ..supervised import Supervised
from . import settings
from .settings import HUB_ACCOUNT, NAMESPACE, NODE, NODE_IP, PAUSE_IMAGE

HERE = Path(__file__).parent
PROGRAMS = (
    "etcd",
    "kube-apiserver",
    "kube-scheduler",
    "kubelet",
    "kubectl",
    "containerd",
    "ctr",
    "catatonit",
    "ip",
)
CNI_DIRS = ("/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin")
CGROUPS = Path("/sys/fs/cgroup")
READY_TIMEOUT_S = 180


def cluster_path() -> str:
    """scripts/demo installs Kubernetes beside the Python environment's own programs."""
    return f"{sys.prefix}/kubernetes/bin:{search_path()}:/usr/sbin:/sbin"


def check_requirements() -> str:
    """Returns the folder of the CNI plugins."""
    cni_dir = next((each for each in CNI_DIRS if os.path.exists(f"{each}/bridge")), None)
    missing = [name for name in PROGRAMS if not shutil.which(name, path=cluster_path())]
    missing += ["the CNI plugins"] * (not cni_dir) + ["KubeSpawner"] * (not find_spec("kubespawner"))
    if missing or not cni_dir:
        raise CommandError(
            f"--kubernetes needs {', '.join(missing)}. `scripts/demo --kubernetes` installs them."
        )
    if os.geteuid() != 0:
        raise CommandError("--kubernetes needs root, for the kubelet.")
    return cni_dir


class DemoCluster:
    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self._port = folder, port
        self.admin_kubeconfig, self.hub_kubeconfig = folder / "admin.kubeconfig", folder / "hub.kubeconfig"
        self._cgroup = f"labpod-{hashlib.sha256(bytes(folder)).hexdigest()[:10]}"
        self._environment = {**os.environ, "PATH": cluster_path(), "KUBECONFIG": str(self.admin_kubeconfig)}
        self.processes: list[Supervised] = []

    def start(self, podman: PrivatePodman, image: str, devices: Sequence[Device], cleanup: ExitStack) -> None:
        self._write_files()
        for name, command in settings.commands(self._port).items():
            self._supervise(name, command, cleanup)
        self._export(podman, image)
        self._export(shared_store(), _pause_image())
        cleanup.callback(self._remove_cgroups)
        for hierarchy in _hierarchies():
            _make_cgroup(hierarchy / self._cgroup)
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        script = ["catatonit", "--", "sh", str(HERE / "node.sh"), str(self.folder), NODE, NODE_IP]
        self._supervise("node", [*namespaces, *script], cleanup)

        self._until_it_works("apply", "--filename=-", text=json.dumps(_namespace()))
        self._until_it_works("apply", f"--filename={HERE / 'rbac.yaml'}")
        # An earlier run's pods ended with it.
        self._until_it_works("delete", "pods", "--all", "--all-namespaces", "--force")
        self._until_it_works("wait", f"node/{NODE}", "--for=condition=Ready", "--timeout=5s")
        patch = settings.gpu_node(devices)
        for part, flags in (("metadata", []), ("status", ["--subresource=status"])):
            self._until_it_works(
                "patch", "node", NODE, *flags, "--type=merge", f"--patch={json.dumps({part: patch[part]})}"
            )

    def _supervise(self, name: str, command: Sequence[str], cleanup: ExitStack) -> None:
        # etcd's log is all the state that there is, and the others would wait a minute for their watchers.
        self.processes.append(Supervised(name, command, self._environment, self.folder, gently=False))
        cleanup.callback(self.processes[-1].stop)

    def _write_files(self) -> None:
        (certificate, key), admin, hub = (
            self_signed("localhost"),
            secrets.token_hex(16),
            secrets.token_hex(16),
        )
        files = {
            "cluster.crt": certificate,
            "cluster.key": key,
            "tokens.csv": f"{admin},admin,admin,system:masters\n{hub},{HUB_ACCOUNT},hub\n",
            self.admin_kubeconfig.name: settings.kubeconfig(self._port, self.folder / "cluster.crt", admin),
            self.hub_kubeconfig.name: settings.kubeconfig(self._port, self.folder / "cluster.crt", hub),
            **settings.node_files(self.folder, self._cgroup, check_requirements()),
        }
        self.folder.mkdir(mode=0o700, exist_ok=True)
        for name in ("cni", "var-lib", "var-log"):
            (self.folder / name).mkdir(exist_ok=True)
        for name, text in files.items():
            (self.folder / name).write_text(text)

    def _export(self, podman: PrivatePodman, image: str) -> None:
        """node.sh imports each archive, and leaves an empty file in its place."""
        archive = self.folder / f"{podman.run('image', 'inspect', '--format={{.Id}}', image)[:12]}.tar"
        if not archive.with_suffix(".imported").exists():
            archive.unlink(missing_ok=True)
            podman.run("save", "--output", archive, image)

    def _until_it_works(self, *arguments: str, text: str = "") -> None:
        deadline = time.monotonic() + READY_TIMEOUT_S
        command = ["kubectl", f"--cache-dir={self.folder / 'cache'}", *arguments]
        while (
            done := subprocess.run(command, input=text, capture_output=True, text=True, env=self._environment)
        ).returncode:
            for process in self.processes:
                process.check()
            if time.monotonic() > deadline:
                raise CommandError(
                    f"The cluster did not come up: {done.stderr.strip()} See the logs in {self.folder}"
                )
            time.sleep(1)

    def _remove_cgroups(self) -> None:
        deadline = time.monotonic() + 10
        while (
            left := [each / self._cgroup for each in _hierarchies() if (each / self._cgroup).exists()]
        ) and (time.monotonic() < deadline):
            for inner, _, _ in (found for top in left for found in os.walk(top, topdown=False)):
                with suppress(OSError):  # Its last process is still ending.
                    os.rmdir(inner)
            time.sleep(0.1)


def _namespace() -> object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}


def _hierarchies() -> list[Path]:
    if (CGROUPS / "cgroup.controllers").exists():
        return [CGROUPS]
    return [each for each in CGROUPS.iterdir() if not each.is_symlink() and (each / "cgroup.procs").exists()]


def _make_cgroup(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in ("cpuset.cpus", "cpuset.mems"):
        with suppress(OSError):  # A new cpuset of cgroup v1 has none.
            (folder / name).write_text((folder.parent / name).read_text())


def _pause_image() -> str:
    """catatonit is static, and with -P it only waits."""
    store = shared_store()
    if not store.has_image(PAUSE_IMAGE):
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            with tarfile.open(archive.name, "w", dereference=True) as tar:
                tar.add(shutil.which("catatonit", path=cluster_path()) or "catatonit", "pause")
            store.run("import", '--change=ENTRYPOINT ["/pause", "-P"]', archive.name, PAUSE_IMAGE)
    return PAUSE_IMAGE
