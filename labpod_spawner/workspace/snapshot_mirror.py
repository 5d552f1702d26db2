"""Keeps a snapshot's copy, which a job sees at its project's path, in step with the real folder.

All but the code is the same file in both, by a hard link, so what is written to it is in both at once. A large folder
is a symbolic link to the real one. Only names have to be followed: new ones, replaced ones and deleted ones.

A third tree, the base, links to each file as it was when the two last agreed, and so tells which side has changed.
All state is thus on disk: tasks can share it, and a kill at any point loses nothing.
"""

from __future__ import annotations

import filecmp
import os
import re
import shutil
import stat
import time
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Callable, Iterator, Optional

from . import snapshot
from .code_files import PROGRAM
from .snapshot import BASE, CODE, SENT, SNAPSHOTS, signature

# A folder up to this size is a real one to the job, until such folders have so many entries together.
SMALL_FOLDER_ENTRIES = 300
MOST_LINKED_ENTRIES = 3000
MOST_NOTES = 3
STANDSTILL_S = 0.2
MOST_REMOVAL_S = 120
_NOT_SHARED = re.compile(rf"__pycache__|{re.escape(SNAPSHOTS)}|\.nfs[0-9a-f]{{16,}}")
# SQLite keeps a journal beside the file that a symbolic link leads to. One that came or went late would do harm.
_DATABASE = re.compile(r".*\.(db|sqlite3?)")
_JOURNALS = ("-journal", "-wal", "-shm")
_JOURNAL = re.compile(f"{_DATABASE.pattern}({'|'.join(_JOURNALS)})")
_TOOLS_FOLDER = re.compile(r"\..*|labpod-jobs")
Found = Optional[os.stat_result]


class Mirror:
    """One snapshot and its real folder. Only one may work on a snapshot at a time.

    A path here is empty or begins with a slash, and follows one of the three trees. `notes` are for the job's owner.
    """

    def __init__(self, folder: str, job_id: str) -> None:
        self._folder, self._job_id = folder, job_id
        self._sent = snapshot.read_sent(folder)
        self._view, self._base = f"{folder}/{CODE}", f"{folder}/{BASE}"
        self._links_to = snapshot.LIVE + self._sent["root"]
        self._live = snapshot.LIVE if folder.startswith(f"{snapshot.LIVE}/") else ""
        self._real = self._live + self._sent["root"]
        self._sent_folders = {f"/{each}".rstrip("/") for each in self._sent["folders"]}
        self._room = MOST_LINKED_ENTRIES
        self._is_leaving = False
        # What the job has deleted, with the real file as it was then.
        self._deleted: dict[str, os.stat_result] = {}
        self._vanishing = time.monotonic(), self._deleted
        self._failures: dict[str, OSError] = {}
        self.notes: list[str] = []

    def damaged(self) -> str | None:
        """Returns a file of code that someone has removed, or that a power cut has emptied, if there is one."""
        self._sent = snapshot.read_sent(self._folder)
        for path, sent in self._sent["files"].items():
            found = _look(f"{self._view}/{path}")
            if _is_emptied(found, sent) if found else f"/{path}" not in self._sent["deleted"]:
                return str(path)
        return None

    def outdated_settings(self) -> list[str]:
        """Returns the files of settings that differ in the real folder. They may be an earlier job's result."""
        found = []
        for path in self._sent["files"]:
            with suppress(OSError):
                is_program = PROGRAM.fullmatch(os.path.basename(path))
                if not (is_program or filecmp.cmp(f"{self._view}/{path}", f"{self._real}/{path}")):
                    found.append(path)
        return found

    def step(self) -> None:
        """Brings each side what is new on the other. A deletion follows later, after what replaces it.

        While files go on vanishing, someone may be removing the snapshot. That is over within MOST_REMOVAL_S.
        """
        earlier, missing_code = self._deleted, len(self._sent["deleted"])
        self._pass()
        if (earlier.keys(), missing_code) == (self._deleted.keys(), len(self._sent["deleted"])):
            self._delete(earlier)
        elif not earlier:
            self._vanishing = time.monotonic(), self._deleted
        elif time.monotonic() - self._vanishing[0] > MOST_REMOVAL_S:
            self._delete({path: found for path, found in self._vanishing[1].items() if path in self._deleted})
            self._vanishing = time.monotonic(), self._deleted
        # A folder that appears later may be only the start of a large one.
        self._room = 0

    def leave(self, *, follows_deletions: bool) -> None:
        """Puts all that is new in the real folder, and leaves only code in the copy. No job may be using it."""
        self._room = 0
        if os.path.exists(self._base):
            self._pass()
            if follows_deletions and self._deleted:
                time.sleep(STANDSTILL_S)
                self.step()
                self._pass()
        self._is_leaving = True
        self._pass()
        self._is_leaving, self._room = False, MOST_LINKED_ENTRIES
        for path, error in islice(self._failures.items(), 1):
            kept_in = self._view[len(self._live) :]
            self.notes.append(
                f"{path[1:]} did not reach the real folder: {error.strerror}. It is in {kept_in}."
            )
        if not self._failures:
            shutil.rmtree(self._base)

    def _pass(self) -> None:
        self._deleted, self._failures = {}, {}
        with suppress(FileExistsError):
            os.mkdir(self._base)
        for path in list(self._sent["files"]):
            self._try(self._code, f"/{path}")
        self._visit("")

    def _visit(self, folder: str) -> None:
        trees = (self._view, self._base) if self._is_leaving else (self._view, self._base, self._real)
        for name in sorted({name for tree in trees for name in _names(tree + folder)}):
            path = f"{folder}/{name}"
            is_copied = path[1:] in self._sent["files"] or (path == "/.git" and self._sent["has_git"])
            is_left_out = is_copied or _NOT_SHARED.fullmatch(name)
            if not (is_left_out or (_JOURNAL.fullmatch(name) and not self._is_leaving)):
                self._try(self._entry, path)

    def _try(self, action: Callable[[str], None], path: str) -> None:
        try:
            action(path)
        except OSError as error:  # Most often it has changed meanwhile, and the next step sees to it.
            self._failures[path] = error

    def _entry(self, path: str) -> None:
        real, base, view = (_look(tree + path) for tree in (self._real, self._base, self._view))
        if self._is_leaving and view and self._is_later_code(path):
            self._remember("made", path)
        if self._is_our_link(self._view, path, view):
            if self._is_leaving or not (real and _is_same(view, base)):
                self._forget(path)
        elif (
            base and base.st_nlink > 1 and self._is_our_link(self._base, path, base) and not self._is_leaving
        ):
            pass  # The job has renamed it, which is seen to at its new name.
        elif _is_folder(view) or _is_folder(base):
            self._subfolder(path, view, base, real)
        elif view and (former := self._former_name(path, view)):
            self._rename(former, path, base, real)
        elif view:
            if _is_same(view, base) or self._is_leaving or not _may_be_in_wal_mode(self._view + path):
                self._file(path, view, base, real)
        elif (
            real
            and not self._is_leaving
            and (_is_same(base, real) or self._is_our_link(self._base, path, base))
        ):
            self._deleted[path] = real
        else:
            if base:
                os.unlink(self._base + path)
            if real and not self._is_leaving:
                self._show(path, real)

    def _subfolder(self, path: str, view: Found, base: Found, real: Found) -> None:
        if base and not _is_folder(base):  # The job has put a folder in the place of a file or a link.
            if _is_same(base, real):
                os.unlink(self._real + path)
            elif real:
                self._set_aside(path)
            os.unlink(self._base + path)
            base = real = None
        is_sent, is_in_view = path in self._sent_folders, _is_folder(view)
        if view and not (base or is_sent):
            os.makedirs(self._real + path, stat.S_IMODE(view.st_mode) | stat.S_IRWXU, exist_ok=True)
            os.makedirs(self._base + path)
        self._visit(path)
        if is_sent:
            return
        # Each rmdir fails while there is something in the folder.
        with suppress(OSError):
            if not is_in_view:
                os.rmdir(self._base + path)
                if not self._is_leaving:
                    os.rmdir(self._real + path)
            elif self._is_leaving or (base and not real):
                shutil.rmtree(f"{self._view}{path}/__pycache__", ignore_errors=True)
                os.rmdir(self._base + path)
                os.rmdir(self._view + path)

    def _file(self, path: str, view: os.stat_result, base: Found, real: Found) -> None:
        # To lose its real name sets a file's ctime alone, and a write sets both times.
        is_written_since = view.st_mtime_ns == view.st_ctime_ns
        # Another job has set it aside. To take the name back would go on for as long as both write.
        is_kept_elsewhere = real and view.st_nlink > 2
        if _is_same(view, base) and not _is_same(view, real) and (is_kept_elsewhere or not is_written_since):
            self._follow_real(path, view, real)
            return
        if not (_is_same(view, base) and _is_same(view, real)):
            with self._holding(self._view + path) as held:
                if not _is_same(os.lstat(held), real):
                    if _is_same(base, real):
                        self._replace(held, self._real + path)
                    else:
                        if real:
                            self._set_aside(path)
                        os.link(held, _with_folder(self._real + path), follow_symlinks=False)
                os.replace(held, _with_folder(self._base + path))
        if self._is_leaving:
            self._forget(path)

    def _follow_real(self, path: str, view: os.stat_result, real: Found) -> None:
        """Follows a file that someone else has replaced or deleted."""
        if real and not (_is_folder(real) or self._is_leaving):
            with suppress(PermissionError), self._holding(self._real + path) as held:
                if _is_same(view, _look(self._view + path)):
                    self._replace(held, self._view + path)
                    os.replace(held, self._base + path)
                return
        if _is_same(view, _look(self._view + path)):
            os.unlink(self._view + path)
            os.unlink(self._base + path)

    def _rename(self, former: str, path: str, base: Found, real: Found) -> None:
        """Gives a real file or folder the name that the job has given our link to it."""
        if _look(self._real + former):
            if real and not _is_same(base, real):
                self._set_aside(path)
            os.rename(self._real + former, _with_folder(self._real + path))
        self._forget(path)
        os.unlink(self._base + former)
        self._show(path, os.lstat(self._real + path))

    def _show(self, path: str, real: os.stat_result) -> None:
        """Lets the job see what only the real folder has."""
        if path in self._sent_folders or (self._is_later_code(path) and path not in self._sent["made"]):
            return
        if _is_folder(real) and self._is_small(path):
            os.mkdir(self._view + path, stat.S_IMODE(real.st_mode))
            self._entry(path)
            return
        with self._scratch("held") as held:
            if not (_is_folder(real) or _DATABASE.fullmatch(path)):
                with suppress(PermissionError):  # Linux links only to a file that one could write.
                    os.link(self._real + path, held, follow_symlinks=False)
            if not os.path.lexists(held):
                os.symlink(self._links_to + path, held)
            os.link(held, self._view + path, follow_symlinks=False)
            os.replace(held, _with_folder(self._base + path))

    def _code(self, path: str) -> None:
        """Copies a file of code that the job has changed. If its owner has changed it too, the job's goes beside it."""
        view = _look(self._view + path)
        if not (view or self._is_leaving):
            self._remember("deleted", path)
        if not view or signature(view) == self._sent["files"][path[1:]]:
            return
        self._sent = snapshot.read_sent(self._folder)  # Another task may have seen to it.
        known = self._sent["files"][path[1:]]
        if signature(view) == known or _is_emptied(view, known):
            return
        with self._scratch("new") as new:
            shutil.copy(self._view + path, new)
            os.utime(new, ns=(view.st_atime_ns, view.st_mtime_ns))
            target, others = self._real + path, self._other_names(path, "job")
            while (
                (found := _look(target)) and signature(found) != known and not filecmp.cmp(new, target, False)
            ):
                target = next(others)
            copied = signature(os.stat(new))
            os.replace(new, _with_folder(target))
        self._sent["files"][path[1:]] = copied
        snapshot.write_sent(self._folder, self._sent)
        if target != self._real + path:
            self._note(f"Both you and the job changed {path[1:]}. The job's is {os.path.basename(target)}.")

    def _delete(self, deleted: dict[str, os.stat_result]) -> None:
        """Deletes the real files that the job has deleted, unless it is the snapshot that someone is removing.

        One that it had only a symbolic link to is set aside. The job may have moved or copied that link, and no more.
        """
        for path, found in deleted.items():
            is_whole = os.path.exists(self._view) and os.path.exists(f"{self._folder}/{SENT}")
            with suppress(OSError):
                if is_whole and _is_same(found, _look(self._real + path)):
                    if _is_same(found, _look(self._base + path)):
                        os.unlink(self._real + path)
                    else:
                        self._set_aside(path)
                    os.unlink(self._base + path)

    def _forget(self, path: str) -> None:
        """In this order, since a file that only the copy lacks counts as deleted by the job."""
        with suppress(FileNotFoundError):
            os.unlink(self._base + path)
        os.unlink(self._view + path)

    def _remember(self, what: str, path: str) -> None:
        if path not in self._sent[what]:
            self._sent = snapshot.read_sent(self._folder)
            self._sent[what] = sorted({*self._sent[what], path})
            snapshot.write_sent(self._folder, self._sent)

    def _set_aside(self, path: str) -> None:
        name = next(each for each in self._other_names(path, "before-job") if not _look(each))
        os.rename(self._real + path, name)
        for ending in _JOURNALS if _DATABASE.fullmatch(path) else ():
            with suppress(FileNotFoundError):
                os.rename(self._real + path + ending, name + ending)
        self._note(f"The job replaced or deleted {path[1:]}. What was there is now {os.path.basename(name)}.")

    def _other_names(self, path: str, word: str) -> Iterator[str]:
        stem, suffix = os.path.splitext(self._real + path)
        return (f"{stem}.{word}-{self._job_id}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))

    def _note(self, sentence: str) -> None:
        if sentence not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(sentence)

    @contextmanager
    def _scratch(self, name: str) -> Iterator[str]:
        """Yields a free path. A job that was killed may have left something there."""
        path = Path(self._folder, name)
        path.unlink(missing_ok=True)
        try:
            yield str(path)
        finally:
            path.unlink(missing_ok=True)

    @contextmanager
    def _holding(self, source: str, name: str = "held") -> Iterator[str]:
        """Yields a name for a file, which stays that file's while others replace it."""
        with self._scratch(name) as held:
            os.link(source, held, follow_symlinks=False)
            yield held

    def _replace(self, source: str, target: str) -> None:
        with self._holding(source, "new") as new:
            os.replace(new, target)

    def _is_our_link(self, tree: str, path: str, found: Found) -> bool:
        return (
            bool(found and stat.S_ISLNK(found.st_mode)) and os.readlink(tree + path) == self._links_to + path
        )

    def _former_name(self, path: str, view: os.stat_result) -> str | None:
        """Returns the path at which we made this symbolic link, if the job has moved it here."""
        target = os.readlink(self._view + path) if stat.S_ISLNK(view.st_mode) else ""
        former = target[len(self._links_to) :]
        is_ours = target.startswith(f"{self._links_to}/") and _is_same(view, _look(self._base + former))
        return former if is_ours and not _is_same(view, _look(self._view + former)) else None

    def _is_later_code(self, path: str) -> bool:
        """Tells a program or package that is newer than the snapshot. Code that loads a whole folder would find it."""
        folder, _, name = path.rpartition("/")
        if folder not in self._sent_folders or path in self._sent_folders:
            return False
        with suppress(OSError):
            found = os.lstat(self._real + path + ("" if PROGRAM.fullmatch(name) else "/__init__.py"))
            return bool(found.st_mtime_ns > self._sent["taken_ns"])
        return False

    def _is_small(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if folder not in self._sent_folders:
            return self._room > 0
        if _TOOLS_FOLDER.fullmatch(name):
            return False
        most = left = min(SMALL_FOLDER_ENTRIES, self._room - 1)
        folders = [self._real + path]
        while folders and left >= 0:
            if not os.access(folders[-1], os.R_OK | os.W_OK | os.X_OK):
                return False
            with os.scandir(folders.pop()) as listing:
                entries = list(islice(listing, left + 1))
            left -= len(entries)
            folders += [each.path for each in entries if each.is_dir(follow_symlinks=False)]
        self._room -= (most - left) * (left >= 0)
        return left >= 0


def _look(path: str) -> Found:
    """Any other error is raised, since a file that cannot be seen must not count as deleted."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _may_be_in_wal_mode(path: str) -> bool:
    """Such a database is damaged if it is written under two names, since each gets a journal of its own.

    The header says so in its bytes 18 and 19: https://sqlite.org/fileformat.html
    """
    if not (_DATABASE.fullmatch(path) and os.path.isfile(path)) or os.path.islink(path):
        return False
    with open(path, "rb") as file:
        header = file.read(20)
    return not header or (header.startswith(b"SQLite format 3") and header[18:] == b"\2\2")


def _with_folder(path: str) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def _is_folder(found: Found) -> bool:
    return bool(found and stat.S_ISDIR(found.st_mode))


def _is_same(one: Found, other: Found) -> bool:
    return bool(one and other and os.path.samestat(one, other))


def _is_emptied(found: os.stat_result, known: list[int]) -> bool:
    return known[0] > 0 and signature(found) == [0, known[1]]
