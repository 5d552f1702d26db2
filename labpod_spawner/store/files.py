"""Writes and locks the files beside the table."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_durably(path: Path, content: bytes) -> None:
    """Replaces a file, so that a power cut leaves the old one or the new. Only one writer may call it at a time."""
    new = path.with_suffix(".new")
    with new.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)
    sync_folders(path.parent)


def sync_folders(*folders: Path) -> None:
    """Returns once what was renamed in these folders is on the disk."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked_folder(path: Path, how: int) -> Iterator[None]:
    """Holds a `flock` on a folder, against other threads as well as other processes. It takes no room on the disk."""
    folder = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(folder, how)
        yield
    finally:
        os.close(folder)
