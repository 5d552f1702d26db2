"""The simulated machine's device nodes, which stand where those of NVIDIA's kernel driver would."""

import os
import re
import stat
from pathlib import Path

# Linux's `ptm` driver owns all of major 128 and refuses every open: `ptm_unix98_lookup` in drivers/tty/pty.c. So a rule
# for the whole major opens nothing, and the major has a name in /proc/devices, which systemd's rules may need.
CARD_MAJOR = 128
# As with NVIDIA's, a rule for the cards does not cover slices. No driver owns this one: Linux keeps it for local use.
CAPABILITY_MAJOR = 122
# Every container with a GPU gets these. With their minors.
CONTROL_NODES = {
    "/dev/nvidia-modeset": 254,
    "/dev/nvidia-uvm-tools": 241,
    "/dev/nvidia-uvm": 240,
    "/dev/nvidiactl": 255,
}


def make_node(folder: Path, path: str) -> Path:
    """Returns the host's node for this path of a container's, and makes it under `folder` if it is not there.

    For a user who may make no device, it is an empty file.
    """
    node = folder / path.lstrip("/")
    minor = CONTROL_NODES.get(path) or int(re.sub(r"\D", "", node.name))
    number = os.makedev(CAPABILITY_MAJOR if "-cap" in node.name else CARD_MAJOR, minor)
    if node.is_char_device() and node.stat().st_rdev != number:
        node.unlink()
    if not node.exists():
        node.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.mknod(node, stat.S_IFCHR, number)
        except PermissionError:
            node.touch()
        node.chmod(0o666)
    return node
