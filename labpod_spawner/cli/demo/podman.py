"""A Podman of our own in one folder. It reads and changes none of the machine's Podman settings."""

import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ...core.typed import version_numbers
from ...simulator.build import cache_dir
from ..errors import CommandError

SYSTEM_CDI_DIR = Path("/run/cdi")
# Older versions ignore cdi_spec_dirs.
OWN_CDI_DIR_SINCE = (5, 8)


class PrivatePodman:
    """Runs Podman with its settings and storage in one folder.

    It can run the images in `shared_store()`, so that each is fetched once for all folders.
    """

    def __init__(self, folder: Path, *, program: str = "podman", with_shared_images: bool = True) -> None:
        found = shutil.which(program)
        if found is None:
            raise CommandError("Podman is not installed. Run scripts/demo, or: apt-get install podman")
        self.program = found
        self.folder = folder = folder.resolve()
        # Socket paths below it must fit in 107 bytes, and it must be empty after a reboot.
        base = "/run" if os.geteuid() == 0 else os.environ.get("XDG_RUNTIME_DIR", "/tmp")
        self.run_dir = Path(base, f"labpod-{hashlib.sha256(bytes(folder)).hexdigest()[:10]}")
        self.url = f"unix://{self.run_dir}/podman.sock"
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("CONTAINER_")},
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            # For each `info`, Podman has dpkg search every package for its helpers. This makes that fail at once.
            "DPKG_ADMINDIR": os.devnull,
        }
        folder.mkdir(parents=True, exist_ok=True)
        self.run_dir.mkdir(mode=0o700, exist_ok=True)
        if self.run_dir.lstat().st_uid != os.geteuid():
            raise CommandError(f"{self.run_dir} belongs to another user. Choose another --dir.")
        _write_toml(folder / "containers.conf", self._engine_settings())
        _write_toml(folder / "storage.conf", self._storage_settings(with_shared_images))

    @property
    def service_command(self) -> list[str]:
        """The command that serves this Podman's API at `url`."""
        return [self.program, "system", "service", "--time=0", self.url]

    @cached_property
    def version(self) -> tuple[int, ...]:
        """The numbers of this Podman's version."""
        said = subprocess.run([self.program, "--version"], capture_output=True, text=True).stdout
        return version_numbers(said)

    @property
    def cdi_dir(self) -> Path:
        """The folder in which this Podman finds a CDI spec that we add. For a take, the Hub must find it too."""
        has_own = self.version >= OWN_CDI_DIR_SINCE and os.geteuid() != 0
        return self.folder / "cdi" if has_own else SYSTEM_CDI_DIR

    def run(self, *arguments: str | Path, stdin: IO[bytes] | None = None) -> str:
        """Runs a Podman command and returns its output. Raises CommandError if it fails."""
        done = self._run(*arguments, stdin=stdin)
        if done.returncode:
            raise CommandError(f"podman {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout.strip()

    def has_image(self, image: str) -> bool:
        """Returns whether this Podman has the image, in its own store or the shared one."""
        return self._run("image", "exists", image).returncode == 0

    def shut_down(self) -> None:
        """Removes its containers. Volumes and images stay."""
        self._run("rm", "--all", "--force", "--time=10")
        self._run("network", "prune", "--force")
        # Podman leaves its storage mounted on itself, and then the folder could not be deleted.
        subprocess.run(["umount", "--lazy", self.folder / "storage/overlay"], capture_output=True)
        # Rootless Podman leaves a process to keep its user namespace.
        for pid_file in self.run_dir.glob("libpod/pause.pid"):
            with suppress(OSError, ValueError):
                os.kill(int(pid_file.read_text()), signal.SIGKILL)
        shutil.rmtree(self.run_dir, ignore_errors=True)

    def _run(
        self, *arguments: str | Path, stdin: IO[bytes] | None = None
    ) -> "subprocess.CompletedProcess[str]":
        command = [self.program, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, stdin=stdin, capture_output=True, text=True)

    def _engine_settings(self) -> dict[str, dict[str, Any]]:
        # This counts a uid's processes in all containers together, so each one's pids_limit must bind first.
        most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        # Podman lowers its own limit to this, and may then be unable to give a container more.
        pid_max = int(Path("/proc/sys/kernel/pid_max").read_text())
        processes = min(most, pid_max) if most > 0 else pid_max
        return {
            "containers": {
                # Podman's own defaults are above the hard limits of a restricted host.
                "default_ulimits": ["nofile=4096:4096", f"nproc={processes}:{processes}"],
                "log_driver": "k8s-file",
            },
            "engine": {
                # crun refuses a host with hybrid cgroups.
                **({"runtime": "runc"} if shutil.which("runc") else {}),
                **({} if Path("/run/systemd/system").exists() else {"cgroup_manager": "cgroupfs"}),
                "events_logger": "file",
                "lock_type": "file",
                "tmp_dir": str(self.run_dir / "libpod"),
                "cdi_spec_dirs": ["/etc/cdi", str(SYSTEM_CDI_DIR), str(self.folder / "cdi")],
            },
            "network": {
                "network_config_dir": str(self.folder / "networks"),
                **({} if shutil.which("pasta") else {"default_rootless_network_cmd": "slirp4netns"}),
            },
        }

    def _storage_settings(self, with_shared_images: bool) -> dict[str, dict[str, Any]]:
        storage = str(self.folder / "storage")
        shared = _shared_folder() / "storage"
        return {
            "storage": {
                "driver": "overlay",
                "graphroot": storage,
                "rootless_storage_path": storage,
                "runroot": str(self.run_dir / "run"),
            },
            "storage.options": {
                "additionalimagestores": [str(shared)] if with_shared_images and shared.exists() else []
            },
        }


def _shared_folder() -> Path:
    return cache_dir() / "images"


def shared_store() -> PrivatePodman:
    """Returns the Podman that keeps the images for all demo folders."""
    return PrivatePodman(_shared_folder(), with_shared_images=False)


def _write_toml(path: Path, sections: dict[str, dict[str, Any]]) -> None:
    """Writes a TOML file. TOML writes text, and lists of text, as JSON does."""
    lines = []
    for section, values in sections.items():
        lines.append(f"[{section}]")
        lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    path.write_text("\n".join(lines) + "\n")
