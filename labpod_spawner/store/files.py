"""Writes the files that stand in for a lost table."""

import os
from pathlib import Path


def write_durably(path: Path, content: bytes) -> None:
    """Replaces a file, so that a power cut leaves the old one or the new. Only one writer may call it at a time."""
    new = path.with_suffix(".new")
    with new.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
