"""Replaces files whole, and locks folders."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_durably(path: Path, content: bytes, mode: int | None = None) -> None:
    """Replaces a file, so that a reader or a power cut finds the old one or the new. One writer may call it at a time.

    The file has its `mode` before it has any content. Without one, the umask decides.
    """
    new = path.with_name(f"{path.name}.new")
    try:
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode or 0o666), "wb") as file:
            if mode:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
    sync_folders(path.parent)


@contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY, inside: int | None = None) -> Iterator[int]:
    """Yields a descriptor of a path, which may be a folder. A relative one is below the open folder `inside`."""
    descriptor = os.open(path, flags, dir_fd=inside)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folders(*folders: Path) -> None:
    """Returns once what was renamed in these folders is on the disk."""
    for folder in folders:
        with opened(folder) as descriptor:
            os.fsync(descriptor)


@contextmanager
def locked_folder(path: Path, how: int) -> Iterator[None]:
    """Holds a `flock` on a folder, against other threads as well as other processes. It takes no room on the disk."""
    with opened(path) as folder:
        fcntl.flock(folder, how)
        yield
