"""The folder of the homes that have no `home_root`. No command of Podman's deletes it, and its volumes' backup has it.

`podman system reset` deletes all of Podman's storage, whatever is in it, and follows no link. So Podman's folder of
volumes is renamed to lie beside the storage, and a link takes its place. Every volume keeps its path, and the homes
are in `_homes` among them. No volume can have that name, so no `prune` knows of it.

Storage that is a mount point has no "beside" on its file system. There the folder is mounted a second time, and
`_homes` is made read-only at the path that Podman deletes.

https://github.com/containers/podman/blob/v5.8.2/libpod/reset.go
"""

import errno
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...store.files import sync_folders

HOMES = "_homes"
# A home has a volume's layout. So one rename moves it, which needs no right to its files.
FILES = "_data"
VOLUME_PREFIX = "labpod-home-"


def volume_name(home: str) -> str:
    """Returns the name of a home's Podman volume."""
    return VOLUME_PREFIX + home


@dataclass(frozen=True)
class OwnHomes:
    """Finds and protects the homes beside one Podman's storage."""

    storage_dir: Path
    volume_dir: Path

    @property
    def outside(self) -> Path:
        """The path of the volumes' folder that Podman does not know."""
        deleted = self.storage_dir if self.volume_dir.is_relative_to(self.storage_dir) else self.volume_dir
        return deleted.parent / f"labpod-{deleted.name}"

    @property
    def root(self) -> Path:
        """The folder that the homes are in."""
        return (self.outside if os.path.isdir(self.outside / HOMES) else self.volume_dir) / HOMES

    @property
    def is_reachable(self) -> bool:
        """Whether this process can make homes here. A Hub that is not root cannot, beside a rootful Podman."""
        nearest = self.volume_dir if os.path.exists(self.volume_dir) else self.volume_dir.parent
        return any(os.access(each, os.W_OK | os.X_OK) for each in (self.root, nearest))

    @property
    def is_protected(self) -> bool:
        """Whether a reset would leave the homes, and a copy of the volumes' folder would have them."""
        with suppress(OSError):
            as_podman_sees = self.volume_dir / HOMES
            if as_podman_sees.samefile(self.outside / HOMES):
                return self.volume_dir.is_symlink() or bool(os.statvfs(as_podman_sees).f_flag & os.ST_RDONLY)
        return False

    def folder(self, home: str) -> Path:
        """Returns the folder of a home's files, which is its volume's until that has been moved."""
        as_volume = self.as_volume(home)
        if os.path.lexists(as_volume) or not self.is_reachable:
            return as_volume / FILES
        return self.root / home / FILES

    def as_volume(self, home: str) -> Path:
        """Returns where a home's volume is or was, by a path from which it can be renamed into `root`."""
        is_shared = os.path.exists(self.root.parent / volume_name(home))
        return (self.root.parent if is_shared else self.volume_dir) / volume_name(home)

    def protect(self) -> None:
        """Puts the homes out of a reset's reach, or raises OSError. Only one caller may be in it at a time.

        It carries on from wherever an earlier call was cut off, and from what a reset or a restore has left.
        """
        if self.is_protected:
            return
        try:
            self._link()
        except OSError as error:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if error.errno not in (errno.EXDEV, errno.EBUSY) or os.geteuid() != 0:
                raise
            self._mount()

    def _link(self) -> None:
        volumes, outside = self.volume_dir, self.outside
        if volumes.is_symlink():
            if volumes.readlink() == outside:
                outside.mkdir(mode=0o700, exist_ok=True)
            elif not os.path.lexists(
                outside
            ):  # A reset takes the admin's own link, and with it the way there.
                outside.symlink_to(volumes.resolve())
            if not volumes.samefile(outside):
                raise OSError(f"{volumes} is a link, and does not lead to {outside}")
        else:
            with suppress(OSError):
                outside.rmdir()  # An empty one is the mount point from before a reboot.
            if not os.path.lexists(outside):
                volumes.mkdir(mode=0o700, exist_ok=True)
                volumes.rename(outside)
            elif volumes.exists():
                if volumes.samefile(outside):
                    raise OSError(errno.EBUSY, f"{volumes} is mounted at {outside}")
                self._hand_over()
            volumes.symlink_to(outside)
        (outside / HOMES).mkdir(mode=0o700, exist_ok=True)
        sync_folders(volumes.parent, outside.parent, outside)

    def _hand_over(self) -> None:
        """Empties and removes a folder that Podman, or a restore, has made where the link was."""
        restored = self.volume_dir / HOMES
        if restored.exists() and (self.outside / HOMES).exists():
            # As volumes, they are taken in by the rule that overwrites nothing.
            for home in restored.iterdir():
                home.rename(self.outside / volume_name(home.name))
            restored.rmdir()
        for entry in self.volume_dir.iterdir():
            entry.rename(self.outside / entry.name)
        self.volume_dir.rmdir()

    def _mount(self) -> None:
        self.outside.mkdir(mode=0o700, exist_ok=True)
        if not self.outside.samefile(self.volume_dir):
            if any(self.outside.iterdir()):
                raise OSError(
                    f"{self.outside} and {self.volume_dir} both have files, on different file systems"
                )
            _mount("--bind", self.volume_dir, self.outside)
        # Otherwise the next mount would show here too.
        _mount("--make-private", self.outside)
        _mount("--bind", "--read-only", self.volume_dir / HOMES, self.volume_dir / HOMES)


def _mount(*arguments: str | Path) -> None:
    done = subprocess.run(["mount", *arguments], capture_output=True, text=True, env={"PATH": os.defpath})
    if done.returncode:
        raise OSError(done.stderr.strip())
