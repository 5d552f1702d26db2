"""The SQLite file. A writer sees no other writer, a commit survives a power cut, and a lost file is made again."""

import fcntl
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError

from ..core.errors import Unavailable
from .spare_room import SpareRoom

_READING = object()
BUSY_TIMEOUT_S = 10
# Callers choose some of the keys, such as a job's id, and a quiet hub has no commit to clear them.
MOST_REMEMBERED = 10_000
T = TypeVar("T")

_DAMAGE = ("malformed", "not a database")
_FILE_IS_SOUND = ("locked", "is full", "No space")
_FIXES = {
    "locked": "Another program is writing to it: find that with `fuser`, and end it.",
    "full": "Free some space on its disk.",
    "No space": "Free some space on its disk.",
    "I/O error": "Check that its disk has space and is sound.",
}
# Alembic keeps the running migration in a module global.
_ONE_MIGRATION = threading.Lock()

log = logging.getLogger(__name__)


class TableError(Unavailable):
    """The table cannot be read or written now."""

    def __init__(self, detail: str) -> None:
        fix = next((f" {fix}" for sign, fix in _FIXES.items() if sign in detail), "")
        super().__init__("The GPU allocation table cannot be used. Please tell your admin.", detail + fix)


class Database:
    """Opens the SQLite file, migrates it, and gives transactions on it.

    `on_open` runs in the transaction that opens each new or replaced file, before anything else can use it.
    """

    def __init__(self, path: Path, on_open: Callable[[Connection], None]) -> None:
        self.path = path
        self.spare = SpareRoom(path.parent)
        self._disk_is_full = False
        self._on_open = on_open
        self._engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, hide_parameters=True
        )
        # The inode and time of the file when it was last found sound.
        self._checked: tuple[int, int] | None = None
        self._opening = threading.Lock()
        # SQLite's own wait for a lock sleeps in steps of up to 100 ms. This one wakes at once.
        self._one_writer = threading.Lock()
        # It never writes, so its data_version changes with every commit of every process.
        self._lookout: sqlite3.Connection | None = None
        self._remembered: tuple[int | None, dict[Hashable, Any]] = None, {}
        self._remembered_before: dict[Hashable, Any] = {}
        self._remembering = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Gives a transaction that only reads. Raises TableError if the file cannot be used."""
        with self._opened(), self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Gives the one transaction that may write. Raises TableError if the file cannot be used.

        It works on a full disk, with spare room. So a change that begins new work must call `require_room`.
        """
        if not self._one_writer.acquire(timeout=BUSY_TIMEOUT_S):
            raise TableError(f"{self.path} stayed locked for {BUSY_TIMEOUT_S} s.")
        try:
            with self._opened(), self.spare.lent() as self._disk_is_full:
                if self._disk_is_full:
                    self._reuse_the_log()
                # IMMEDIATE takes the write lock before the first read, so what was read still holds at commit.
                with self._transaction("BEGIN IMMEDIATE") as connection:
                    yield connection
        finally:
            self._one_writer.release()

    def require_room(self) -> None:
        """Raises TableError if the transaction that is writing has only spare room."""
        if self._disk_is_full:
            raise TableError(f"The disk of {self.path} is full, so nothing new is begun.")

    def _reuse_the_log(self) -> None:
        """Has the next commit overwrite the write-ahead log, which would otherwise grow by megabytes first."""
        with suppress(DBAPIError), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def remembered(self, key: Hashable, read: Callable[[Connection], T]) -> T:
        """Returns what `read` gives, from a cache that lasts until the next commit. Nobody may change it.

        If a commit leaves the answer equal, it stays the same object, so that comparing the two costs nothing.
        """
        with self._opened():
            with self._remembering:
                self._lookout = self._lookout or self._connect()
                ((version,),) = self._lookout.execute("PRAGMA data_version")
                if version != self._remembered[0] or len(self._remembered[1]) > MOST_REMEMBERED:
                    self._remembered_before, self._remembered = self._remembered[1], (version, {})
                known: dict[Hashable, T] = self._remembered[1]
                if key in known:
                    return known[key]
                # Every loop wants the long queue after a commit. One reads it, and the others wait for that.
                reading = self._remembered[1].setdefault((_READING, key), threading.Lock())
            with reading:
                if key not in known:
                    with self._transaction("BEGIN") as connection:
                        answer = read(connection)
                    before = self._remembered_before.get(key, answer)
                    known[key] = before if before == answer else answer
            return known[key]

    def close(self) -> None:
        """Closes every connection. The next use opens the file again."""
        self._checked = None
        with self._remembering:
            if self._lookout:
                self._lookout.close()
            self._lookout, self._remembered = None, (None, {})
        self._engine.dispose()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Opens the file if need be, and turns any failure to use it into a TableError."""
        try:
            self._open()
            yield
        except (DBAPIError, sqlite3.Error, OSError) as error:
            said = str(getattr(error, "orig", error))
            if not any(sign in said for sign in _FILE_IS_SOUND):
                self._checked = None
            raise TableError(f"{self.path}: {said}.") from error

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    def _connect(self) -> sqlite3.Connection:
        # Only `_open` may create the file.
        uri = f"file:{quote(bytes(self.path))}?mode=rw"
        connection = sqlite3.connect(
            uri, uri=True, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous=FULL")
            connection.execute("PRAGMA foreign_keys=ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            found = self.path.stat()
            return (found.st_ino, found.st_mtime_ns) if found.st_size else None
        return None

    def _open(self) -> None:
        """Checks the file, and opens it afresh if it was lost, damaged or replaced.

        Open connections would go on using a deleted file, each process with a table of its own.
        Commits go to the write-ahead log, so the file itself rarely changes, and checking it each time is cheap.
        """
        if self._checked and self._checked == self._stamp():
            return
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._opening, self.spare.lent(), self.path.with_suffix(".lock").open("a") as every_process:
            fcntl.flock(every_process, fcntl.LOCK_EX)
            before, stamp = self._checked, self._stamp()
            if stamp and stamp == before:
                return
            sound = stamp is not None and self._is_sound()
            if not (sound and before and stamp and before[0] == stamp[0]):
                self.close()
                if not sound:
                    self._start_afresh(keep_old=stamp is not None)
                self._upgrade()
            self._checked = self._stamp()

    def _is_sound(self) -> bool:
        try:
            with closing(self._connect()) as connection:
                return bool(connection.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")
        except sqlite3.DatabaseError as error:
            if any(sign in str(error) for sign in _DAMAGE):
                return False
            raise

    def _start_afresh(self, *, keep_old: bool) -> None:
        kept = self.path.with_name(f"{self.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
        if keep_old:
            log.error(
                "%s is damaged. It is kept as %s, and made again from the containers.", self.path, kept.name
            )
        for suffix in ("-shm", "-wal", ""):
            old = Path(f"{self.path}{suffix}")
            if keep_old and old.exists():
                old.rename(f"{kept}{suffix}")
            old.unlink(missing_ok=True)
        self.path.touch(0o600)

    def _upgrade(self) -> None:
        known = _known_formats()
        with closing(self._connect()) as plain:
            plain.execute("PRAGMA journal_mode=WAL")  # A new file or a restored backup is not in this mode.
        with self._transaction("BEGIN IMMEDIATE") as connection:
            version = MigrationContext.configure(connection).get_current_revision()
            if version is not None and version not in known:
                raise TableError(
                    f"{self.path} has format {version}, from a newer labpod-spawner. "
                    f"This one reads up to {max(known)}. Upgrade labpod-spawner."
                )
            if version != max(known):
                with _ONE_MIGRATION:
                    command.upgrade(_alembic_config(connection), "head")
            self._on_open(connection)


def _alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "labpod_spawner.store:migrations")
    return config


@cache
def _known_formats() -> frozenset[str]:
    migrations = ScriptDirectory.from_config(_alembic_config())
    return frozenset(each.revision for each in migrations.walk_revisions())
