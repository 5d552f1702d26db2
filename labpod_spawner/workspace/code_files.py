"""Finds a project's code, and spends little time on its data, environments and results."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice
from typing import Iterator, Sequence

from .processes import mount_points

ROOT_MARKS = (".git", "pyproject.toml", "setup.py")
# A folder with more other entries than this is data. Each level down allows a quarter, to the least.
MOST_OTHER_ENTRIES = 20_000
LEAST_OTHER_ENTRIES = 1000
# How much is read of a folder whose neighbours were all data.
GLANCE_ENTRIES = 50
MOST_SETTINGS_BYTES = 2**20

# Not `.ts`, which is also how a TorchScript model ends.
PROGRAM = re.compile(
    r"[^.].*\.(py[xi]?|pxd|(ba|z)?sh|sbatch|[rR]|jl|lua|pl|rb|js|m|sql|go|rs|f90|c|cc|[ch]pp|cuh?|h)|Makefile"
)
_SETTINGS = re.compile(r"[^.].*\.(ya?ml|toml|ini|cfg|conf|gin|jsonnet|json)")
_CONFIGURES = re.compile(r"conf(?!us|id)|cfg|settings|deepspeed", re.I)
_RESULT = re.compile(
    r"(?<![a-z])(best|result|metric|score|log|out|output|prediction|stat|state|report|summary|history|hparam)s?(?![a-z])",
    re.I,
)
# Tools keep copies of code and settings in some of these.
_NOT_CODE = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|.*\.egg-info|labpod-jobs"
    r"|wandb|mlruns|lightning_logs|outputs?|multirun|checkpoints|checkpoint-\d+"
)
# What shows that a folder is an environment, or a saved model.
_NOT_CODE_MARKS = frozenset(
    (
        "pyvenv.cfg",
        "conda-meta",
        ".hydra",
        "model.safetensors",
        "model.safetensors.index.json",
        "pytorch_model.bin",
    )
)


def root_of(cwd: str) -> str:
    """Returns the nearest folder from here up that is a project's, or else this one. It stays on one mount."""
    folder, tops = cwd, {"/", os.path.realpath(os.path.expanduser("~")), *mount_points()}
    while not any(os.path.lexists(f"{folder}/{mark}") for mark in ROOT_MARKS):
        if folder in tops:
            return cwd
        folder = os.path.dirname(folder)
    return folder


def _is_code(folder: str, name: str, *, beside_programs: bool) -> bool:
    """Tells a file by its name, and by its folder's path in the project. What may be a result is not code."""
    if PROGRAM.fullmatch(name):
        return True
    if not _SETTINGS.fullmatch(name):
        return False
    if _CONFIGURES.search(folder):
        return True
    is_likely = not name.endswith(".json") or _CONFIGURES.search(name)
    return bool(beside_programs and is_likely and not _RESULT.search(name))


class Project:
    """The project in which a command runs. Paths in it are relative to its `root`."""

    def __init__(self, cwd: str, command: Sequence[str], root: str | None = None) -> None:
        cwd = os.path.realpath(cwd)
        self.root = root or root_of(cwd)
        self.cwd = os.path.relpath(cwd, self.root)
        self._mounts = {each for each in mount_points() if each.startswith(f"{self.root}/")}
        # Where in it something else is mounted.
        self.mounts = [os.path.relpath(each, self.root) for each in self._mounts]
        self.named = list(dict.fromkeys(self._named(cwd, command)))

    def files(self) -> Iterator[str]:
        """Yields each file of code. Those that the command names come first."""
        yield from self.named
        found: list[str] = []
        for _ in self._walk("", found, 0):
            yield from (each for each in found if each not in self.named)
            found.clear()

    def _named(self, cwd: str, command: Sequence[str]) -> Iterator[str]:
        """Also finds the files in `--config=a.yaml`, and in the text of `sh -c`."""
        words = [word for each in command for word in re.split(r"""[\s=;&|<'"()]+""", each)]
        for before, word in [*zip(["", *words], words), *zip(["", *command], command)]:
            path = os.path.join(cwd, os.path.expanduser(word))
            if not os.path.isfile(path) or not (path := os.path.realpath(path)).startswith(f"{self.root}/"):
                continue
            *folders, name = os.path.relpath(path, self.root).split("/")
            is_settings = _SETTINGS.fullmatch(name) and _size(path) <= MOST_SETTINGS_BYTES
            is_given = is_settings and before != ">" and not _RESULT.search(f"{before} {word}")
            is_notebook = name.endswith(".ipynb") and "--in-place" not in words
            is_program = PROGRAM.fullmatch(name) or is_notebook or _is_script(path)
            if (is_given or is_program) and path not in self._mounts and self._may_have_code(folders):
                yield "/".join([*folders, name])

    def _may_have_code(self, folders: list[str]) -> bool:
        for depth, name in enumerate(folders, 1):
            inner = "/".join(folders[:depth])
            is_marked = any(os.path.lexists(f"{self.root}/{inner}/{mark}") for mark in _NOT_CODE_MARKS)
            is_ours = f"{self.cwd}/".startswith(f"{inner}/")
            if inner in self.mounts or ((is_marked or _NOT_CODE.fullmatch(name)) and not is_ours):
                return False
        return True

    def _walk(self, folder: str, found: list[str], patience: int) -> Iterator[int]:
        """Adds code to `found`. After each folder it yields how many entries it read in vain, or 0 if it has code.

        `folder` is empty or ends in a slash. A `patience` of 0 has no end.
        """
        entries = self._entries(folder, patience)
        if entries is None:
            yield patience
            return
        files = [
            each for each in entries if each.is_file(follow_symlinks=False) and each.path not in self._mounts
        ]
        has_programs = any(PROGRAM.fullmatch(each.name) for each in files)
        code = [
            folder + each.name
            for each in files
            if _is_code(folder, each.name, beside_programs=has_programs or not folder)
            and (PROGRAM.fullmatch(each.name) or _size(each.path) <= MOST_SETTINGS_BYTES)
        ]
        found += code
        yield 0 if code else len(entries) + GLANCE_ENTRIES
        in_vain, is_glance = 0, patience == GLANCE_ENTRIES and not code
        for each in entries:
            if not each.is_dir(follow_symlinks=False) or each.path in self._mounts:
                continue
            inner = f"{folder}{each.name}/"
            if f"{self.cwd}/".startswith(inner) or os.path.exists(f"{each.path}/__init__.py"):
                allowed = MOST_OTHER_ENTRIES
            elif _NOT_CODE.fullmatch(each.name) or (is_glance and in_vain > 4 * GLANCE_ENTRIES):
                continue
            elif is_glance or in_vain > max(patience or MOST_OTHER_ENTRIES, LEAST_OTHER_ENTRIES):
                allowed = GLANCE_ENTRIES
            else:
                allowed = max(patience // 4, LEAST_OTHER_ENTRIES) if patience else MOST_OTHER_ENTRIES
            for count in self._walk(inner, found, allowed):
                in_vain, is_glance = (in_vain + count, is_glance) if count else (0, False)
                yield count

    def _entries(self, folder: str, patience: int) -> list[os.DirEntry[str]] | None:
        """Returns what a folder has, or None if it is not for code."""
        with suppress(OSError), os.scandir(f"{self.root}/{folder}") as listing:
            entries = list(islice(listing, patience or None))
            others = sum(not PROGRAM.fullmatch(each.name) for each in entries)
            if patience == GLANCE_ENTRIES and others < len(entries):
                patience = LEAST_OTHER_ENTRIES
            for each in listing:
                entries.append(each)
                others += not PROGRAM.fullmatch(each.name)
                if others > patience:
                    return None
            is_ours = f"{self.cwd}/".startswith(folder)
            if is_ours or _NOT_CODE_MARKS.isdisjoint(each.name for each in entries):
                return sorted(entries, key=lambda each: each.name)
        return None


def _size(path: str) -> int:
    with suppress(OSError):
        return os.path.getsize(path)
    return 0


def _is_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"#!"
    return False
