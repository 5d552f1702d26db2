"""Notes what a job's code is when it is sent, and says at its start which files have changed since."""

from __future__ import annotations

import json
import os
import zlib
from contextlib import suppress
from itertools import islice
from typing import Any

from .code_files import Project

# The service refuses more. Files beyond it go by their times.
MOST_CHECKSUMS_BYTES = 64 * 1024
MOST_FILES = 20_000
MOST_READ_BYTES = 2**22
MOST_NAMED_CHARS = 150
CHANGED = "Its code changed after it was sent"


def describe(project: Project) -> dict[str, Any]:
    """Returns a submission's `code`. In a large project it has the files that were edited last."""
    paths = list(islice(project.files(), MOST_FILES))
    paths.sort(key=lambda path: (path not in project.named, -_changed_at(f"{project.root}/{path}")))
    checksums, room = {}, MOST_CHECKSUMS_BYTES - len(json.dumps(project.root)) - 100
    for path in paths:
        room -= len(json.dumps(path)) + len(":4294967295,")
        if room < 0:
            break
        checksums[path] = _checksum(f"{project.root}/{path}")
    return {"root": project.root, "checksums": checksums, "is_whole": room >= 0}


def changed(job: dict[str, Any], cwd: str) -> list[str]:
    """Returns the files that are not as they were sent. A job with no checksums goes by `submitted_at`."""
    code = job.get("code") or {"root": None, "checksums": {}, "is_whole": False}
    sums = code["checksums"]
    found = [path for path, sent in sums.items() if _checksum(f"{code['root']}/{path}") != sent]
    if not code["is_whole"] and job.get("submitted_at"):
        project = Project(cwd, job["command"], code["root"])
        others = (path for path in islice(project.files(), MOST_FILES) if path not in sums)
        found += [path for path in others if _changed_at(f"{project.root}/{path}") > job["submitted_at"]]
    return found


def in_words(paths: list[str]) -> str:
    """Returns the note about changed files."""
    return f"{CHANGED}: {named(paths)}. To run code as it was sent, use labpod run --snapshot."


def named(paths: list[str]) -> str:
    """Returns a list of files that fits in a job's message."""
    names: list[str] = []
    for path in paths:
        if names and len(", ".join([*names, path])) > MOST_NAMED_CHARS:
            break
        names.append(path[-MOST_NAMED_CHARS:] if path.isprintable() else ascii(path[-MOST_NAMED_CHARS:]))
    more = f" and {len(paths) - len(names):,} more" if len(names) < len(paths) else ""
    return ", ".join(names) + more


def _checksum(path: str) -> int | None:
    # A pipe that has taken a file's place must not hold up the job.
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        return zlib.crc32(file.read(min(size, MOST_READ_BYTES)) or b"", size % 2**32)
    return None


def _changed_at(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0
