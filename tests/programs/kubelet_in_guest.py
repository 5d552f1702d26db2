"""`labpod-spawner`, but the demo's node runs in User-mode Linux, so its kubelet never uses the machine's kernel."""

import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from labpod_spawner.cli.demo import command
from labpod_spawner.cli.demo.cluster import node
from labpod_spawner.cli.demo.cluster.requirements import cluster_path
from labpod_spawner.cli.demo.cluster.settings import NODE_IP, POD_NETWORK
from labpod_spawner.cli.main import main

# Both ends of the cable, in the demo's own network namespace.
OUTSIDE, GUEST = "10.234.0.1", "10.234.0.2"
# The kubelet does not start without one, and this kernel reports none. It runs in the node's own /proc.
WITH_CLOCK_SPEED = """
printf 'processor\\t: 0\\ncpu MHz\\t\\t: 2000.0\\n' >/run/cpuinfo
mount --bind /run/cpuinfo /proc/cpuinfo && exec "$@"
"""


def boot(supervise, folder, name, node_command):
    server = json.loads((folder / "admin.kubeconfig").read_text())["clusters"][0]["cluster"]["server"]
    port = server.rpartition(":")[2]
    for step in (
        "truncate --size=8G disk",
        "mkfs.ext4 -q -F -O ^has_journal disk",
        "ip tuntap add guest mode tap",
        f"ip address add {OUTSIDE}/24 dev guest",
        "ip link set guest up",
        f"ip route add {POD_NETWORK} via {GUEST}",
    ):
        subprocess.run(step.split(), check=True, cwd=folder, env={"PATH": cluster_path()})
    supervise("relay", ["socat", f"tcp-listen:{port},bind={OUTSIDE},fork", f"tcp:127.0.0.1:{port}"])

    cgroup = json.loads((folder / "kubelet.json").read_text())["cgroupRoot"]
    inside = ["env", f"PATH={cluster_path()}", "sh", str(Path(__file__).with_name("guest.sh"))]
    inside += [str(folder), GUEST, OUTSIDE, port, cgroup]
    changed = {NODE_IP: [GUEST], "catatonit": ["sh", "-c", WITH_CLOCK_SPEED, "-", "catatonit"]}
    inside += [new for word in node_command for new in changed.get(word, [word])]
    init = folder / "init"
    init.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\nexec {shlex.join(inside)}\n")
    init.chmod(0o700)
    kernel = "linux.uml mem=6G uml_dir=. ubd0=disk vec0:transport=tap,ifname=guest con=null con0=null,fd:1"
    kernel += f" root=/dev/root rootfstype=hostfs rootflags=/ rw quiet init={init}"
    supervise(name, ["unshare", "--pid", "--fork", "--kill-child", *kernel.split()])


def start_node(plane, podman, image):
    plane.supervise = partial(boot, plane.supervise, plane.folder)
    node._hierarchies = list  # The cgroup is made in the guest.
    node.start_node(plane, podman, image)


command.start_node = start_node
sys.exit(main())
