"""containerd and the kubelet. They have a cgroup of their own on the machine, which is removed after them."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ..podman import PrivatePodman, shared_store
from . import settings
from .control_plane import ControlPlane
from .requirements import cluster_path, cni_dir
from .settings import NODE, NODE_IP, PAUSE_IMAGE

CGROUPS = Path("/sys/fs/cgroup")


def start_node(plane: ControlPlane, podman: PrivatePodman, image: str) -> None:
    """Returns once it has the image, however long unpacking that takes."""
    folder = plane.folder
    cgroup = f"labpod-{hashlib.sha256(bytes(folder)).hexdigest()[:10]}"
    for name in ("cni", "var-lib", "var-log"):
        (folder / name).mkdir(exist_ok=True)
    for name, text in settings.node_files(folder, cgroup, cni_dir()).items():
        (folder / name).write_text(text)
    _export(podman, image, folder)
    _export(shared_store(), _pause_image(), folder)
    plane.cleanup.callback(_remove_cgroups, cgroup)
    for hierarchy in _hierarchies():
        _make_cgroup(hierarchy / cgroup)
    namespaces = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    script = ["catatonit", "--", "sh", str(Path(__file__).with_name("node.sh")), str(folder), NODE, NODE_IP]
    plane.supervise("node", [*namespaces, *script])
    while any(folder.glob("*.tar")):
        plane.pause()


def _export(podman: PrivatePodman, image: str, folder: Path) -> None:
    """node.sh imports each archive, and leaves an empty file in its place."""
    archive = folder / f"{podman.run('image', 'inspect', '--format={{.Id}}', image)[:12]}.tar"
    if not archive.with_suffix(".imported").exists():
        archive.unlink(missing_ok=True)
        podman.run("save", "--output", archive, image)


def _pause_image() -> str:
    """catatonit is static, and with -P it only waits."""
    store = shared_store()
    if not store.has_image(PAUSE_IMAGE):
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            with tarfile.open(archive.name, "w", dereference=True) as tar:
                tar.add(shutil.which("catatonit", path=cluster_path()) or "catatonit", "pause")
            store.run("import", '--change=ENTRYPOINT ["/pause", "-P"]', archive.name, PAUSE_IMAGE)
    return PAUSE_IMAGE


def _hierarchies() -> list[Path]:
    if (CGROUPS / "cgroup.controllers").exists():
        return [CGROUPS]
    return [each for each in CGROUPS.iterdir() if not each.is_symlink() and (each / "cgroup.procs").exists()]


def _make_cgroup(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if folder.parent == CGROUPS:
        # The kubelet refuses a cgroup v2 that lacks any controller. Container runtimes hand them down like this too.
        for name in (CGROUPS / "cgroup.controllers").read_text().split():
            (CGROUPS / "cgroup.subtree_control").write_text(f"+{name}")
        return
    for name in ("cpuset.cpus", "cpuset.mems"):
        with suppress(OSError):  # A new cpuset of cgroup v1 has none.
            (folder / name).write_text((folder.parent / name).read_text())


def _remove_cgroups(name: str) -> None:
    deadline = time.monotonic() + 10
    while (left := [each / name for each in _hierarchies() if (each / name).exists()]) and (
        time.monotonic() < deadline
    ):
        for inner, _, _ in (found for top in left for found in os.walk(top, topdown=False)):
            with suppress(OSError):  # Its last process is still ending.
                os.rmdir(inner)
        time.sleep(0.1)
