"""Makes, reads and writes the guard's files for one share. `library/files.h` is the other side of these layouts.

The workspace can write anything into its ledger, or truncate it. So the host never maps it, and trusts it only with
figures that can harm nobody else.
"""

import os
import platform
import shutil
import struct
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.wording import MB

# Where the folder is mounted in the container.
GUARD_PATH = "/run/labpod-guard"
FORMAT = 1
SLOTS = 256
LIBRARY = "libguard.so"
# Between what a context takes on a desktop card and on an H100.
CONTEXT_ESTIMATE_MB = 400

_TURN_HEAD = struct.Struct("=QQQ")
_DEADLINES = struct.Struct("=QQ")
_MEASURED = struct.Struct("=II")
_LEDGER_HEAD = struct.Struct("=QQQQQ24x")
_SLOT = struct.Struct("=QQIIIHHQQQ8x")
_LEDGER_BYTES = _LEDGER_HEAD.size + SLOTS * _SLOT.size


class Slot(NamedTuple):
    """One process's entry in the ledger: its GPU memory, and how busy it has been."""

    allocated_bytes: int
    managed_bytes: int
    pid: int
    generation: int
    contexts: int
    begun: int
    ended: int
    busy_ns: int
    sampled_ns: int
    waited_ns: int


@dataclass(frozen=True)
class Ledger:
    """What the guard reports from inside one share: a slot for each process, and the last refused allocation."""

    slots: list[Slot]
    refused_ns: int
    refused_bytes: int
    refused_left_bytes: int
    starved_ns: int


def create_files(folder: Path, cap_mb: int) -> None:
    """Makes the folder for a new share, with the guard's library and files in it.

    The library is copied, so a running workspace keeps its own through an upgrade.
    """
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir()
    shutil.copyfile(Path(__file__).with_name(f"libguard-{platform.machine()}.so"), folder / LIBRARY)
    # Even the smallest share must be able to make its first context.
    context_mb = min(CONTEXT_ESTIMATE_MB, cap_mb * 3 // 4)
    turn = _TURN_HEAD.pack(FORMAT, cap_mb * MB, context_mb * MB)
    # Written out in full: a hole that the disk could not fill later would be a bus error.
    (folder / "turn").write_bytes(turn + bytes(_DEADLINES.size + SLOTS * _MEASURED.size))
    (folder / "ledger").write_bytes(bytes(_LEDGER_BYTES))
    (folder / "ld.so.preload").write_text(f"{GUARD_PATH}/{LIBRARY}\n")
    modes = {".": 0o755, LIBRARY: 0o755, "turn": 0o644, "ld.so.preload": 0o644, "ledger": 0o666}
    for name, mode in modes.items():
        (folder / name).chmod(mode)


class GuardFiles:
    """The host's access to one share's files. They stay open until no thread refers to this object."""

    def __init__(self, folder: Path) -> None:
        self._ledger = self._open(folder / "ledger", os.O_RDONLY)
        self._turn = self._open(folder / "turn", os.O_WRONLY)
        self._measured: dict[int, bytes] = {}
        self._last: tuple[bytes, Ledger | None] = b"", None

    def _open(self, path: Path, flags: int) -> int:
        descriptor = os.open(path, flags)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def read(self) -> Ledger:
        """Returns the ledger. It is the same object for as long as the file is the same."""
        before, ledger = self._last
        if ledger is None or os.pread(self._ledger, len(before), 0) != before:
            content = os.pread(self._ledger, _LEDGER_BYTES, 0).ljust(_LEDGER_BYTES, b"\0")
            slots_used, *figures = _LEDGER_HEAD.unpack_from(content)
            content = content[: _LEDGER_HEAD.size + min(slots_used, SLOTS) * _SLOT.size]
            ledger = Ledger(list(map(Slot._make, _SLOT.iter_unpack(content[_LEDGER_HEAD.size :]))), *figures)
            self._last = content, ledger
        return ledger

    def write_deadlines(self, paced_until_ns: int, held_until_ns: int) -> None:
        """Tells the guard until when its launches are paced, and until when they must wait. 0 means not at all."""
        os.pwrite(self._turn, _DEADLINES.pack(paced_until_ns, held_until_ns), _TURN_HEAD.size)

    def write_measured(self, index: int, generation: int, overhead_bytes: int) -> None:
        """Tells the guard how much memory the process in this slot uses beyond its own allocations."""
        entry = _MEASURED.pack(min(overhead_bytes // 1024, 2**32 - 1), generation)
        if self._measured.get(index) != entry:
            os.pwrite(self._turn, entry, _TURN_HEAD.size + _DEADLINES.size + index * _MEASURED.size)
            self._measured[index] = entry
