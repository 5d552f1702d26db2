"""The part of `labpod run` that notes or copies a job's code, and removes the snapshots that no job needs."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Sequence

from . import code_changes, snapshot
from .code_files import Project
from .command_client import Failure, call, route
from .processes import mount_points
from .snapshot import BASE, CODE, SENT, signature

MOST_FILES = 20_000
MOST_MB = 100
# No job refers to one that is only just being sent.
KEPT_AT_LEAST_S = 3600
_GITS_BRANCHES = ("refs", "reftable")


def code_keys(cwd: str, command: Sequence[str], *, as_snapshot: bool) -> dict[str, Any]:
    """Returns the keys of a submission that are about its code as it is now. Raises Failure."""
    project = Project(cwd, command)
    place = _place_for(project.root)
    _remove_unused(place)
    return {"snapshot": take(project, place)} if as_snapshot else {"code": code_changes.describe(project)}


def send(path: str, body: dict[str, Any]) -> Any:
    """Posts a job with its `code_keys`, and removes its new snapshot if it is refused."""
    try:
        return call("POST", path, body)
    except Failure as failure:
        # With no answer, the job may have been taken.
        if "snapshot" in body and 400 <= failure.status < 500:
            remove(os.path.dirname(body["snapshot"]["copy"]))
        raise


def _place_for(root: str) -> str:
    """Files are linked between a snapshot and its project, so the two must be on one mount."""
    at_home, mounts = snapshot.place_at_home(), mount_points()

    def mount_of(path: str) -> tuple[str, int]:
        above = (each for each in mounts if f"{path}/".startswith(f"{each}/"))
        return max(above, key=len, default="/"), os.stat(path).st_dev

    return at_home if mount_of(root) == mount_of(os.path.dirname(at_home)) else snapshot.place_in(root)


def take(project: Project, place: str) -> dict[str, str]:
    """Copies the code, and returns a submission's `snapshot`."""
    paths, root = _within_limits(project), project.root
    new = f"{place}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    # A mount's place is made here, since the runtime would make it root's.
    mounted_files = [each for each in project.mounts if not os.path.isdir(f"{root}/{each}")]
    folders = {""}
    for folder in {*map(os.path.dirname, paths + project.mounts), project.cwd, *project.mounts} - {
        ".",
        *mounted_files,
    }:
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    try:
        os.makedirs(os.path.dirname(place), exist_ok=True)
        # The engine must get through, and nobody else may find code that is private.
        os.makedirs(place, 0o711, exist_ok=True)
        os.mkdir(new, 0o711)
        with open(f"{place}/.gitignore", "w") as file:
            file.write("*\n")
        # By the clock of the file system, which may be another machine's.
        taken_ns = os.stat(new).st_mtime_ns
        for folder in sorted(folders):
            os.mkdir(f"{new}/{CODE}/{folder}", os.stat(f"{root}/{folder}").st_mode & 0o777 | 0o700)
        files = {path: _copy(f"{root}/{path}", f"{new}/{CODE}/{path}") for path in paths}
        files.update((path, _copy(os.devnull, f"{new}/{CODE}/{path}")) for path in mounted_files)
        sent = {"format": snapshot.FORMAT, "root": root, "taken_ns": taken_ns, "made": [], "deleted": []}
        sent["has_git"] = _copy_git(f"{root}/.git", f"{new}/{CODE}/.git")
        snapshot.write_sent(new, {**sent, "folders": sorted(folders), "files": files})
        # Some network file systems have no hard links, without which no result would reach the project.
        os.link(f"{new}/{SENT}", f"{new}/{SENT}.new")
        os.unlink(f"{new}/{SENT}.new")
    except BaseException as error:
        shutil.rmtree(new, ignore_errors=True)
        if isinstance(error, OSError):
            raise Failure(f"No snapshot of {root} could be made, so the job was not sent. {error}") from None
        raise
    return {"folder": root, "copy": f"{new}/{CODE}"}


def _within_limits(project: Project) -> list[str]:
    sizes: dict[str, int] = {}
    total = 0
    for path in project.files():
        with suppress(FileNotFoundError):
            sizes[path] = os.stat(f"{project.root}/{path}").st_size
            total += sizes[path]
        if len(sizes) > MOST_FILES or total > MOST_MB * 2**20:
            most = (
                max(sizes, key=sizes.__getitem__)
                if len(sizes) <= MOST_FILES
                else os.path.dirname(path) or "."
            )
            raise Failure(
                f"A snapshot may have {MOST_FILES:,} files of code and {MOST_MB} MB, and {project.root} has more, "
                f"as in {most}. Run it from the project's own folder, or move what is not its code elsewhere."
            )
    return list(sizes)


def _copy(source: str, target: str) -> list[int]:
    """Copies a file with its mode and times, and returns the copy's signature. `shutil.copy2` takes twice as long."""
    reader = os.open(source, os.O_RDONLY)
    try:
        found = os.fstat(reader)
        writer = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, found.st_mode & 0o777)
        try:
            size = 0
            while size < found.st_size and (count := os.sendfile(writer, reader, size, found.st_size - size)):
                size += count
            os.utime(writer, ns=(found.st_atime_ns, found.st_mtime_ns))
        finally:
            os.close(writer)
    finally:
        os.close(reader)
    return [size, found.st_mtime_ns]


def _copy_git(real: str, copy: str) -> bool:
    """Gives the copy git's branches and index of its own, so that trackers record the commit that was sent."""
    if not os.path.isfile(f"{real}/HEAD"):
        return False
    os.mkdir(copy)
    for name in os.listdir(real):
        if name in ("HEAD", "index", "packed-refs"):
            shutil.copy2(f"{real}/{name}", copy)
        elif name in _GITS_BRANCHES:
            shutil.copytree(f"{real}/{name}", f"{copy}/{name}", symlinks=True)
        elif not (name == "logs" or name.endswith((".lock", "_HEAD"))):
            os.symlink(f"{snapshot.LIVE}{real}/{name}", f"{copy}/{name}")
    return True


def _remove_unused(place: str) -> None:
    """It asks the service at most once an hour."""
    before, stamp = time.time() - KEPT_AT_LEAST_S, f"{place}/.looked"
    with suppress(OSError, Failure):
        if os.path.exists(stamp) and os.stat(stamp).st_mtime > before:
            return
        if old := [each for each in snapshot.snapshots_in(place) if os.stat(each).st_mtime < before]:
            # By name, since another image may have the home at another path.
            jobs = call("GET", route("jobs"))["jobs"]
            used = {Path(job["snapshot"]["copy"]).parent.name for job in jobs if job["snapshot"]}
            open(stamp, "w").close()
            for each in old:
                if os.path.basename(each) not in used:
                    remove(each)


def remove(folder: str) -> None:
    """Deletes what was copied, and Python's caches. It leaves each file that a job made or changed."""
    if os.path.exists(f"{folder}/{BASE}"):
        return
    with suppress(OSError, ValueError):
        sent, code = snapshot.read_sent(folder), f"{folder}/{CODE}"
        git = Path(code, ".git")
        branches = [*git.glob("HEAD"), *(path for name in _GITS_BRANCHES for path in (git / name).rglob("*"))]
        # Only there would a commit that a job made have a name.
        if sent["has_git"] and all(path.lstat().st_mtime_ns <= sent["taken_ns"] for path in branches):
            shutil.rmtree(git, ignore_errors=True)
        for inner, _, names in os.walk(code, topdown=False):
            for path in (f"{inner}/{name}" for name in names):
                if inner.endswith("/__pycache__") or signature(os.lstat(path)) == sent["files"].get(
                    path[len(code) + 1 :]
                ):
                    os.unlink(path)
            with suppress(OSError):
                os.rmdir(inner)
        if not os.path.exists(code):
            shutil.rmtree(folder)
