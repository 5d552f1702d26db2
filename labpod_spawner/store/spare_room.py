"""Room that is set aside on the state disk, so that a full disk cannot keep anyone from stopping work or ending access.

It is lent for one write and taken back afterwards, or whatever filled the disk would get it. It is many small files,
since a disk can also run out of inodes.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .files import locked_folder

PIECE_BYTES = 128 * 1024
PIECES = 48
PIECES_LENT = 4
# More than one loan frees, so that a disk does not look well because another process has borrowed.
FULL_UNDER_BYTES = 6 * PIECE_BYTES
FULL_UNDER_INODES = 16
# Root may use the last blocks of an ext4 disk, but for these: see reserved_clusters in the kernel's ext4 guide.
EXT4_OWN_BLOCKS = 4096


class SpareRoom:
    """The files in `state_dir/spare`. Any thread of any process may use them. Every call blocks, and none raises."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._folder = state_dir / "spare"
        self._pieces = [self._folder / str(number) for number in range(PIECES)]

    def _room(self) -> tuple[bool, bool]:
        """Tells whether the disk is full for most users, and whether it is for this process too."""
        with suppress(OSError):
            disk = os.statvfs(self._state_dir)
            if disk.f_files and disk.f_favail < FULL_UNDER_INODES:  # btrfs counts none.
                return True, True
            if disk.f_bavail * disk.f_frsize < FULL_UNDER_BYTES:
                for_root = (disk.f_bfree - EXT4_OWN_BLOCKS) * disk.f_frsize
                return True, os.geteuid() != 0 or for_root < FULL_UNDER_BYTES
        return False, False

    @contextmanager
    def lent(self) -> Iterator[bool]:
        """Makes room for one write if the disk is full, and yields whether it is."""
        is_tight = False
        try:
            with ExitStack() as loan:
                with suppress(OSError):
                    loan.enter_context(locked_folder(self._folder, fcntl.LOCK_SH))
                is_tight, is_full = self._room()
                if is_tight:
                    self._free_some()
                yield is_full
        finally:
            if is_tight:
                self.fill()

    def _free_some(self) -> None:
        for piece in [each for each in self._pieces if each.exists()][-PIECES_LENT:]:
            with suppress(OSError):
                piece.unlink()

    def fill(self) -> None:
        """Sets aside all that is missing, as far as the disk has room, unless someone is borrowing."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with locked_folder(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                for piece in self._pieces:
                    if not piece.exists() or piece.stat().st_size < PIECE_BYTES:
                        _complete(piece)


def _complete(piece: Path) -> None:
    """Raises OSError on a full disk, and keeps the part that fits. Otherwise each loan would lose a whole piece."""
    with piece.open("ab") as file:
        # Random, since a disk that compresses would keep no room for zeros.
        file.write(os.urandom(PIECE_BYTES - file.tell()))
