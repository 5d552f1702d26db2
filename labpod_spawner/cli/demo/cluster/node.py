"""Starts the cluster's node. It is a virtual machine, since a kubelet changes the kernel that it runs on."""

import json
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from ...errors import CommandError
from ..podman import PrivatePodman
from . import settings
from .archive import write_image
from .control_plane import ControlPlane
from .guest import guest_command, uses_qemu
from .requirements import cluster_path, cni_dir
from .settings import HOST_IP, NODE, NODE_IP, PAUSE_IMAGE

DISK_BYTES = 8 * 2**30
BOOTS = 3
BOOT_WITHIN_S = 90
EMULATED_BOOT_WITHIN_S = 400


def start_node(plane: ControlPlane, podman: PrivatePodman, image: str) -> None:
    """Boots the node with the workspaces' image, and waits for it to register. It tries up to BOOTS times."""
    folder = plane.folder
    (folder / "cni").mkdir(exist_ok=True)
    for name, text in settings.node_files(cni_dir()).items():
        (folder / name).write_text(text)
    _make_disk(folder / "disk")

    # catatonit is static, and with -P it only waits.
    pause = Path(shutil.which("catatonit", path=cluster_path()) or "catatonit").read_bytes()
    write_image(folder / "pause.tar", PAUSE_IMAGE, {"Entrypoint": ["/pause", "-P"]}, {"pause": pause})
    # Unpacking an image would take the guest minutes. So it gets an empty one, and node.sh mounts the files into that.
    config = json.loads(podman.run("image", "inspect", "--format={{json .Config}}", image))
    write_image(folder / "workspace.tar", image, config, {"empty": b""})
    files = podman.run("mount", podman.run("create", image, "unused"))

    script = ["sh", str(Path(__file__).with_name("node.sh")), str(folder), files, NODE, NODE_IP, HOST_IP]
    init = folder / "init"
    init.write_text(f"#!/bin/sh\nexport PATH={shlex.quote(cluster_path())}\nexec {shlex.join(script)}\n")
    init.chmod(0o700)
    guest = plane.supervise("node", guest_command(init))
    for boot in range(BOOTS):
        if boot:
            time.sleep(2)  # Until its processes have let go of the disk and the cable.
            guest.keep_running()
        if plane.has_node_within(EMULATED_BOOT_WITHIN_S if uses_qemu() else BOOT_WITHIN_S, guest):
            return
        print(f"The node did not come up. It said:\n{guest.last_output()}", flush=True)
        guest.stop()
    raise CommandError(f"The node did not come up in {BOOTS} tries. See {guest.log}")


def _make_disk(disk: Path) -> None:
    """Makes the node's disk, unless it exists. The homes are on it, so a second run keeps it."""
    if not disk.exists():
        new = disk.with_suffix(".new")
        with new.open("wb") as file:
            file.truncate(DISK_BYTES)
        command = ["mkfs.ext4", "-q", "-E", "lazy_itable_init=1,lazy_journal_init=1", str(new)]
        subprocess.run(command, check=True, env={"PATH": cluster_path()})
        new.rename(disk)
