"""Boots Debian's kernel in QEMU, on any x86-64 machine: with KVM where there is one, and otherwise by emulation."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ...simulator.build import cache_dir
from ..errors import CommandError

PROGRAM = "qemu-system-x86_64"
# They are loaded before the root is mounted, so a guest needs no modules of its own for these.
_MODULES = (
    "virtio_pci",
    "virtio_blk",
    "virtio_net",
    "9pnet_virtio",
    "9p",
    "ext4",
    "overlay",
    "bridge",
    "veth",
)


def has_kvm() -> bool:
    """Returns whether a guest can use KVM.

    Some cloud machines have a /dev/kvm with no hardware beneath it, on which an ordinary kernel hangs.
    """
    in_hardware = re.search(r"^flags.*\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.M)
    return bool(in_hardware) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def built_kernel() -> Path:
    """Returns a folder with `vmlinuz`, `initrd.img` and `modules`. It installs nothing on this machine."""
    folder = cache_dir() / f"kernel-{hashlib.sha256(repr(_MODULES).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    print("Fetching Debian's kernel for the guest. This takes a minute, once.", flush=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        root = Path(scratch, "root")
        kept = Path(scratch, "kept")
        choose_modules = (
            'cd "$1" && mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d && '
            "echo MODULES=list >etc/initramfs-tools/conf.d/guest && "
            f"printf '%s\\n' {' '.join(_MODULES)} >usr/share/initramfs-tools/modules.d/guest"
        )
        bootstrap("bookworm", root, "--include=linux-image-amd64", f"--essential-hook={choose_modules}")
        kept.mkdir()
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(root / name, kept)
        (root / "usr/lib/modules").rename(kept / "modules")
        kept.rename(folder)
    return folder


def bootstrap(release: str, root: Path, *flags: str) -> None:
    """Fills a folder with the smallest Debian of that release."""
    command = ["mmdebstrap", "--quiet", "--variant=minbase", *flags, release, str(root)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise CommandError(f"Debian could not be fetched for the guest:\n{done.stderr.strip()[-2000:]}")


def qemu_command(memory: str, kernel_arguments: str) -> list[str]:
    """Returns the command for a guest with no disk and no network, whose console is the standard output."""
    kernel = built_kernel()
    # Nehalem has what current NumPy needs, and none of the wide vectors that are slow to emulate.
    processor = ("-accel", "kvm", "-cpu", "host") if has_kvm() else ("-accel", "tcg", "-cpu", "Nehalem")
    # An emulator translates code again for each address that it is loaded at, so those must not be random.
    kernel_arguments = f"norandmaps {kernel_arguments}"
    return [
        *(PROGRAM, *processor, "-smp", "2", "-m", memory),
        *("-nodefaults", "-display", "none", "-serial", "stdio"),
        *("-kernel", str(kernel / "vmlinuz"), "-initrd", str(kernel / "initrd.img")),
        *("-append", f"console=ttyS0 quiet net.ifnames=0 mitigations=off {kernel_arguments}"),
    ]
