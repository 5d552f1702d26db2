"""Makes, reads and writes the guard's files for one run. `library/files.h` is the other side of these layouts.

The workspace can write anything into its ledger, or truncate it. So the host never maps it, and trusts it only with
figures that can harm nobody else.
"""

import fcntl
import os
import platform
import struct
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from ..core.wording.figures import MB

# Where the folder is mounted in the container.
GUARD_PATH = "/run/labpod-guard"
FORMAT = 3
SLOTS = 256
LIBRARY = "libguard.so"
# Until a model's own figure is measured. It lies between a desktop card's and an H100's.
CONTEXT_ESTIMATE_MB = 400

_NUMBER = struct.Struct("=Q")
_TURN_HEAD = struct.Struct("=QQQ")
_DEADLINES = struct.Struct("=QQ")
_MEASURED = struct.Struct("=II")
_RANK = struct.Struct("=QQ")
_RANK_AT = _TURN_HEAD.size + _DEADLINES.size + SLOTS * _MEASURED.size
_STATE = struct.Struct("=QQ")
_STATE_AT = _RANK_AT + _RANK.size
_PROMISE = struct.Struct("=QQ")
_PROMISE_AT = _STATE_AT + _STATE.size
_CARD = struct.Struct("=63sx")
_CARD_AT = _PROMISE_AT + _PROMISE.size
_TEXT = struct.Struct("=1023sx")
NEWS_AT = _CARD_AT + _CARD.size
REFUSAL_AT = NEWS_AT + _NUMBER.size + _TEXT.size
_TURN_BYTES = REFUSAL_AT + _NUMBER.size + _TEXT.size
_LEDGER_HEAD = struct.Struct("=QQQQQQ16x")
_SLOT = struct.Struct("=QQIIIHHQQQII")
_LOCK = struct.Struct("hhqqi4x")
_LEDGER_BYTES = _LEDGER_HEAD.size + SLOTS * _SLOT.size


class State(IntEnum):
    """Whether a run's programs may begin to use a GPU. `gate.py` has the order of these."""

    ABSENT = 0
    OPEN = 1
    CLOSED = 2
    LETTING_GO = 3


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
    finished: int
    backlog_us: int


@dataclass(frozen=True)
class Ledger:
    """What the guard reports from inside one share: a slot for each process, and the last refused allocation."""

    slots: list[Slot]
    refused_ns: int
    refused_bytes: int
    refused_left_bytes: int
    starved_ns: int
    passed_ns: int


class Promise(NamedTuple):
    """What a workspace on demand gets when it asks: so many devices, each with this much VRAM."""

    devices: int
    vram_mb: int


def built_library(*, on_demand: bool = False) -> bytes:
    """Returns the guard's library for this processor. Raises OSError if it was not built."""
    name = "libguard-on-demand" if on_demand else "libguard"
    return (resources.files(__package__) / f"{name}-{platform.machine()}.so").read_bytes()


def create_folder(
    folder: Path, cards_dir: Path, cards: Iterable[str], on_demand: Promise | None = None
) -> list[str]:
    """Makes the folder of a run with no grant. Returns the names of the files in it that the run must be able to write.

    `cards` are those on which it may ever get a share. All runs must be given the same `cards_dir`, on the folder's
    file system. The library is copied, so a running workspace keeps its own through an upgrade.
    """
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir()
    folder.chmod(0o755)
    promise = on_demand or Promise(0, 0)
    turn = _NUMBER.pack(FORMAT).ljust(_PROMISE_AT, b"\0") + _PROMISE.pack(
        promise.devices, promise.vram_mb * MB
    )
    # Written out in full: a hole that the disk could not fill later would be a bus error.
    for name, mode, content in (
        (LIBRARY, 0o755, built_library(on_demand=bool(on_demand))),
        ("ld.so.preload", 0o644, f"{GUARD_PATH}/{LIBRARY}\n".encode()),
        ("turn", 0o644, turn.ljust(_TURN_BYTES, b"\0")),
        ("ledger", 0o666, bytes(_LEDGER_BYTES)),
    ):
        (folder / name).write_bytes(content)
        (folder / name).chmod(mode)
    writable = ["ledger"]
    cards_dir.mkdir(mode=0o700, exist_ok=True)
    for card in cards:
        (cards_dir / card).touch()
        (cards_dir / card).chmod(0o666)
        writable.append(f"card-{card}")
        os.link(cards_dir / card, folder / writable[-1])
    if on_demand:
        os.link(make_bell(cards_dir), folder / "bell")
    return writable


def create_files(folder: Path, cap_mb: int, card_file: Path, context_mb: int | None = None) -> list[str]:
    """Makes the folder of a run that has one share for all its life. Returns what `create_folder` does."""
    writable = create_folder(folder, card_file.parent, [card_file.name])
    files = GuardFiles(folder)
    files.write_share(cap_mb, card_file.name, context_mb)
    files.write_state(State.OPEN)
    return writable


def make_bell(cards_dir: Path) -> Path:
    """Returns the pipe by which any waiting program wakes the service. A read-only mount lets a pipe be written."""
    cards_dir.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.mkfifo(cards_dir / "bell")
    (cards_dir / "bell").chmod(0o622)
    return cards_dir / "bell"


class GuardFiles:
    """The host's access to one run's files. They stay open until no thread refers to this object."""

    def __init__(self, folder: Path) -> None:
        self._ledger = self._open(folder / "ledger", os.O_RDONLY)
        self._turn = self._open(folder / "turn", os.O_RDWR)
        self.format = _TURN_HEAD.unpack(os.pread(self._turn, _TURN_HEAD.size, 0))[0]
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

    def write_rank(self, contended_until_ns: int, rank: int) -> None:
        """Tells the guard until when a neighbour is at work too, and whom it gives way to meanwhile."""
        os.pwrite(self._turn, _RANK.pack(contended_until_ns, rank), _RANK_AT)

    @property
    def cap_mb(self) -> int:
        """The cap that the guard holds the share to now, or 0 if it has no share."""
        return int(_TURN_HEAD.unpack(os.pread(self._turn, _TURN_HEAD.size, 0))[1] // MB)

    def write_cap(self, cap_mb: int) -> None:
        """Changes the cap. Every process of the share follows it from its next call."""
        os.pwrite(self._turn, _NUMBER.pack(cap_mb * MB), _NUMBER.size)

    def write_share(self, cap_mb: int, card: str, context_mb: int | None) -> None:
        """Names the share that processes are held to from now on."""
        # Even the smallest share must be able to make its first context.
        context_mb = context_mb or min(CONTEXT_ESTIMATE_MB, cap_mb * 3 // 4)
        os.pwrite(self._turn, _CARD.pack(f"card-{card}".encode()), _CARD_AT)
        os.pwrite(self._turn, _TURN_HEAD.pack(self.format, cap_mb * MB, context_mb * MB), 0)

    @property
    def state(self) -> State:
        """Whether its programs may begin to use a GPU."""
        return State(self.read_number(_STATE_AT))

    def write_state(self, state: State) -> None:
        """Changes the state, and counts each time that a GPU comes or has gone."""
        if state != self.state:
            changes = self.read_number(_STATE_AT + _NUMBER.size) + (state in (State.OPEN, State.ABSENT))
            os.pwrite(self._turn, _STATE.pack(state, changes), _STATE_AT)

    def read_number(self, at: int) -> int:
        """Returns the number at this place of the host's own file."""
        return int(_NUMBER.unpack(os.pread(self._turn, _NUMBER.size, at))[0])

    def write_text(self, at: int, text: str) -> None:
        """Writes the text at NEWS_AT or REFUSAL_AT, and adds 2 to the number before it, which is odd meanwhile."""
        number = self.read_number(at) | 1
        os.pwrite(self._turn, _NUMBER.pack(number), at)
        os.pwrite(self._turn, _TEXT.pack(text.encode(errors="replace")), at + _NUMBER.size)
        os.pwrite(self._turn, _NUMBER.pack(number + 1), at)

    def find_mark(self, start: int, end: int) -> int | None:
        """Returns one byte in this range of the host's own file that a process has locked, if there is any."""
        asked = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, end - start, 0)
        kind, _, found, _, _ = _LOCK.unpack(fcntl.fcntl(self._turn, fcntl.F_OFD_GETLK, asked))
        return None if kind == fcntl.F_UNLCK else max(start, int(found))

    def used_mb(self) -> int:
        """Returns what counts against the cap, as `used_bytes` in `library/ledger.c` does."""
        turn = os.pread(self._turn, _RANK_AT, 0)
        context_bytes = _TURN_HEAD.unpack_from(turn)[2]
        measurements = _MEASURED.iter_unpack(turn[_TURN_HEAD.size + _DEADLINES.size :])
        used_bytes = 0
        for index, (slot, (kib, generation)) in enumerate(zip(self.read().slots, measurements, strict=False)):
            if self.is_held(index):
                overhead = kib * 1024 if generation == slot.generation else slot.contexts * context_bytes
                used_bytes += slot.allocated_bytes + overhead
        return -(-used_bytes // MB)

    def is_held(self, index: int) -> bool:
        """Returns whether the slot's process, or a child that it forked, still lives."""
        asked = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _LEDGER_HEAD.size + index * _SLOT.size, 1, 0)
        return bool(_LOCK.unpack(fcntl.fcntl(self._ledger, fcntl.F_OFD_GETLK, asked))[0] != fcntl.F_UNLCK)

    def write_measured(self, index: int, generation: int, overhead_bytes: int) -> None:
        """Tells the guard how much memory the process in this slot uses beyond its own allocations."""
        entry = _MEASURED.pack(min(overhead_bytes // 1024, 2**32 - 1), generation)
        if self._measured.get(index) != entry:
            os.pwrite(self._turn, entry, _TURN_HEAD.size + _DEADLINES.size + index * _MEASURED.size)
            self._measured[index] = entry
