"""Makes the guests' disks. scripts/test --guest runs this before it cuts off the network.

Step 2 of the install page runs here, in each guest's own files under chroot: emulated, it would take hours.
"""

import hashlib
import os
import shutil
import ssl
from dataclasses import dataclass
from pathlib import Path

from labpod_spawner.cli.demo.qemu import bootstrap, built_kernel
from labpod_spawner.simulator.build import cache_dir
from labpod_spawner.simulator.hostfile import read_host
from labpod_spawner.simulator.machine import SimulatedMachine

from .. import checkout, pages
from . import images
from .images import run

FOLDER = cache_dir() / "guests"
KEY = FOLDER / "ssh-key"
ADMIN, UID, FIRST_SUBUID = "ada", 1000, 100000
ACCOUNTS = (ADMIN, "bo")
PASSWORD = "a long password"
CLONE = f"/home/{ADMIN}/labpod-spawner"
# What Debian's installer gives a server.
SYSTEM = (
    "systemd-sysv,udev,dbus,libpam-systemd,kmod,sudo,openssh-server,ca-certificates,procps,iproute2,tzdata"
)
FILES = {
    "etc/hostname": "lab\n",
    "etc/hosts": "127.0.0.1 localhost lab\n",
    "etc/systemd/network/guest.network": "[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n",
    "etc/sudoers.d/admin": f'{ADMIN} ALL=(ALL) NOPASSWD:ALL\nDefaults env_keep += "PIP_* NODE_* DEBIAN_* *_proxy"\n',
    "etc/ld.so.conf.d/nvidia.conf": "/opt/nvidia\n",
    "etc/tmpfiles.d/nvidia.conf": "C /run/nvidia-state 0666 - - - /opt/nvidia/state-at-boot\n",
    # The disk of /srv comes well after the rest of the boot.
    "etc/systemd/system/slow-disk.service": "[Unit]\nDefaultDependencies=no\n"
    "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sleep 45\n",
}
TOOLS = {
    "nvidia-smi": "echo 'GPU 0: simulated'",
    "nvidia-ctk": 'test "$1 $2" = "cdi generate" && install -D -m 644 /opt/nvidia/spec.json "${3#--output=}"',
}


@dataclass(frozen=True)
class System:
    name: str
    release: str
    mounts: str

    def disk(self, name):
        return FOLDER / f"{self.name}-{name}.img"


# On a busy host, a disk can take longer to appear than systemd's 90 s.
LATE = "nofail,x-systemd.device-timeout=900"
LAB = System(
    "lab",
    "bookworm",
    f"/dev/vdb /var/lib/containers xfs prjquota,{LATE}\n/dev/vdc /srv ext4 {LATE},x-systemd.requires=slow-disk.service",
)
ROOTLESS = System("rootless", "trixie", f"/dev/vdb /home/{ADMIN}/.local/share/containers ext4 defaults")


def inside(root, script, user="root"):
    """In namespaces of its own, so that its mounts and its processes end with it."""
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/outside.crt")
    shutil.copy("/etc/resolv.conf", root / "etc")
    environment = {name: value for name, value in os.environ.items() if name.endswith("_proxy")}
    environment |= dict.fromkeys(("PIP_CERT", "NODE_EXTRA_CA_CERTS"), "/etc/outside.crt")
    environment |= {
        "DEBIAN_FRONTEND": "noninteractive",
        "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
        "LANG": "C.UTF-8",
    }
    enter = (
        'mount --rbind /dev "$1/dev" && mount -t proc proc "$1/proc" && '
        'exec chroot "$1" runuser -u "$2" -- bash -ec "$3"'
    )
    with (FOLDER / "install.log").open("a") as log:
        command = ("unshare", "--mount", "--pid", "--fork", "sh", "-c", enter, "-", root, user, script)
        run(*command, env=environment, stdout=log, stderr=log)


def make_empty_debian(system, root):
    bootstrap(system.release, root, f"--include={SYSTEM}")
    shutil.copytree(built_kernel() / "modules", root / "usr/lib/modules", symlinks=True, dirs_exist_ok=True)
    for name, text in {**FILES, "etc/fstab": f"/dev/vda / ext4 defaults\n{system.mounts}\n"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    accounts = (f"useradd -m -s /bin/bash {name} && echo '{name}:{PASSWORD}' | chpasswd" for name in ACCOUNTS)
    inside(root, "\n".join([*accounts, "ln -sf /usr/share/zoneinfo/Asia/Tokyo /etc/localtime"]))
    inside(
        root, "systemctl enable systemd-networkd && systemctl mask apt-daily.timer apt-daily-upgrade.timer"
    )
    key = KEY.with_suffix(".pub").read_text()
    inside(
        root,
        f"cd ~{ADMIN} && mkdir -p .ssh .local/share/containers && echo '{key}' >.ssh/authorized_keys",
        ADMIN,
    )
    if system is ROOTLESS:
        images.conda_environment(root, "/opt/python3.10", "python=3.10")
        (root / "usr/local/bin/python3").symlink_to("/opt/python3.10/bin/python3")


def install_driver(root, system):
    """The simulator stands where the driver and step 1's toolkit would."""
    folder, devices = root / "opt/nvidia", read_host(Path("workstation"))
    shutil.rmtree(folder, ignore_errors=True)
    machine = SimulatedMachine(folder)
    machine.set_devices(devices)
    spec = machine.write_cdi_spec(devices, folder, rootless=system is ROOTLESS).read_text()
    (folder / "spec.json").write_text(spec.replace(str(root), "").replace(machine.cdi_kind, "nvidia.com/gpu"))
    (folder / "state").rename(folder / "state-at-boot")
    (folder / "state").symlink_to("/run/nvidia-state")
    for name, script in TOOLS.items():
        (root / "usr/local/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (root / "usr/local/bin" / name).chmod(0o755)
    inside(root, "chmod 755 /opt/nvidia && ldconfig")


def cached(name, recipe, make):
    """Makes it anew when its recipe has changed."""
    path, stamp = FOLDER / name, FOLDER / f"{name}.made"
    wanted = hashlib.sha256(repr(recipe).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Making {path}", flush=True)
        stamp.unlink(missing_ok=True)
        run("rm", "-rf", "--one-file-system", path)
        make(path)
        stamp.write_text(wanted)
    return path


def make_disks(system, store):
    step = pages.blocks("install.md", "A new hub")[0]
    root = cached(system.name, (system, SYSTEM, FILES, step), lambda root: make_empty_debian(system, root))
    install_driver(root, system)
    clone = root / CLONE.lstrip("/")
    shutil.rmtree(clone, ignore_errors=True)
    checkout.copy_to(clone)
    run("chown", "-R", f"{UID}:{UID}", clone)
    print(f"Running step 2 in {root}. Its output is in install.log beside it.", flush=True)
    inside(root, f"cd {CLONE}\n{step}", ADMIN)
    (root / "etc/resolv.conf").write_text("")
    images.leave_out_slow_import(root / "opt/labpod")
    for name, flags, size in (("root", ["-d", root], "20G"), ("srv", [], "2G")):
        system.disk(name).unlink(missing_ok=True)
        run("truncate", f"--size={size}", system.disk(name))
        run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", *flags, system.disk(name))

    def make_storage(disk):
        if system is LAB:
            images.make_xfs_disk(disk, store)
        else:
            images.make_rootless_disk(disk, store, UID, FIRST_SUBUID)

    cached(system.disk("storage").name, (images.PACKAGES, images.SETTINGS), make_storage)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not KEY.exists():
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", KEY)
    image_store = cached("store", (images.PACKAGES, images.SETTINGS), images.build_store)
    for each in (LAB, ROOTLESS):
        make_disks(each, image_store)
