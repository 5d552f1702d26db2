"""Builds the image that the guests' workspaces run, and a disk of Podman's storage that has it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from labpod_spawner.cli.demo.qemu import bootstrap
from labpod_spawner.cli.init.command import GPU_IMAGE

from ..stack.harness import PROGRAMS, QUICK

PACKAGES = ("python=3.12", "conda", "pip", "jupyterlab", "jupyterhub-singleuser", "pytorch-cpu", "numpy")
SETTINGS = (
    "USER 1000",
    "WORKDIR /home/jovyan",
    "ENV PATH=/opt/conda/bin:/usr/local/bin:/usr/bin:/bin",
    *(f"ENV {each}" for each in ("HOME=/home/jovyan", "NB_UID=1000", "NB_GID=100", "SHELL=/bin/bash")),
    'ENTRYPOINT ["tini", "-g", "--", "start.sh"]',
    'CMD ["start-notebook.py"]',
)


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, stdin=subprocess.DEVNULL, **options)


def build_store(store):
    """The image is made as docker-stacks' are, and has the name that `init` writes, so that nothing is pulled."""
    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        root, archive = Path(scratch, "root"), Path(scratch, "root.tar")
        bootstrap("bookworm", root, "--include=tini,procps")
        run(
            "chroot",
            root,
            "useradd",
            "--uid=1000",
            "--gid=100",
            "--create-home",
            "--shell=/bin/bash",
            "jovyan",
        )
        shutil.copy(PROGRAMS / "stacks/start.sh", root / "usr/local/bin")
        conda_environment(root, "/opt/conda", *PACKAGES)
        leave_out_slow_import(root / "opt/conda")
        run("chown", "-R", "1000:100", root / "opt/conda")
        run("tar", "--create", "--numeric-owner", "--file", archive, "--directory", root, ".")
        podman = (
            "podman",
            "--root",
            store,
            "--runroot",
            Path(scratch, "run"),
            "--tmpdir",
            Path(scratch, "tmp"),
        )
        changes = (f"--change={setting}" for setting in SETTINGS)
        run(
            "unshare",
            "--mount",
            *podman,
            "--events-backend=none",
            "import",
            "--quiet",
            *changes,
            archive,
            GPU_IMAGE,
        )
    # Podman's database names the folders that it was made in.
    shutil.rmtree(store / "libpod")
    (store / "db.sql").unlink(missing_ok=True)


def leave_out_slow_import(prefix):
    """As the other tests do. Emulated, this one import would add a minute to each start of a Hub or a server."""
    for package in prefix.glob("lib/*/site-packages/rfc3987_syntax"):
        shutil.copy(PROGRAMS / QUICK / "rfc3987_syntax.py", package / "__init__.py")


def conda_environment(root, prefix, *packages):
    flags = ("--quiet", "--yes", "--always-copy", "--channel=conda-forge", f"--relocate-prefix={prefix}")
    run("micromamba", "create", *flags, f"--prefix={root}{prefix}", *packages, stdout=subprocess.DEVNULL)


def make_xfs_disk(disk, store):
    """For a rootful Podman."""
    run("truncate", "--size=30G", disk)
    run("mkfs.xfs", "-q", disk)
    with tempfile.TemporaryDirectory() as mounted:
        script = 'mount -o loop "$1" "$2" && cp -a "$3" "$2/storage" && umount "$2"'
        run("unshare", "--mount", "sh", "-c", script, "-", disk, mounted, store)


def make_rootless_disk(disk, store, uid, first_subuid):
    """In a rootless Podman's storage, root is its user and everyone else has one of that user's further ids."""
    with tempfile.TemporaryDirectory(dir=disk.parent) as folder:
        run("cp", "-a", store, Path(folder, "storage"))
        for path in Path(folder).rglob("*"):
            found = path.lstat()
            os.lchown(
                path, *(first_subuid + each - 1 if each else uid for each in (found.st_uid, found.st_gid))
            )
        run(
            "mkfs.ext4",
            "-q",
            "-E",
            f"root_owner={uid}:{uid}",
            "-d",
            folder,
            disk,
            "30G",
            stdout=subprocess.DEVNULL,
        )
