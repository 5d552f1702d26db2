"""The SQLite file. A writer sees no other writer, and a commit survives a power cut."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError

from ..core.errors import StartFailed

BUSY_TIMEOUT_S = 10


class TableError(StartFailed):
    """The table cannot be read or written now."""

    def __init__(self, detail: str) -> None:
        super().__init__("The GPU allocation table cannot be used. Please tell your admin.", detail)


class Database:
    """Opens, creates or upgrades its file on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, hide_parameters=True
        )
        self._upgraded = False
        self._upgrading = threading.Lock()
        # SQLite's own wait for a lock sleeps in steps of up to 100 ms. This one wakes at once.
        self._one_writer = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        self._upgrade()
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        self._upgrade()
        if not self._one_writer.acquire(timeout=BUSY_TIMEOUT_S):
            raise TableError(f"{self.path} stayed locked for {BUSY_TIMEOUT_S} s.")
        try:
            # IMMEDIATE takes the write lock before the first read, so what was read still holds at commit.
            with self._transaction("BEGIN IMMEDIATE") as connection:
                yield connection
        finally:
            self._one_writer.release()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except (DBAPIError, OSError) as error:
            raise TableError(f"{self.path}: {getattr(error, 'orig', error)}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection = sqlite3.connect(
            self.path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        _use_wal(connection)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")
        return connection

    def _upgrade(self) -> None:
        with self._upgrading:
            if self._upgraded:
                return
            config = Config()
            config.set_main_option("script_location", "labpod_spawner.store:migrations")
            known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
            with self._transaction("BEGIN IMMEDIATE") as connection:
                version = MigrationContext.configure(connection).get_current_revision()
                if version is not None and version not in known:
                    raise TableError(
                        f"{self.path} has format {version}, from a newer labpod-spawner. "
                        f"This one reads up to {max(known)}. Upgrade labpod-spawner."
                    )
                config.attributes["connection"] = connection
                with _ONE_MIGRATION:
                    command.upgrade(config, "head")
            self._upgraded = True


# Alembic keeps the running migration in a module global.
_ONE_MIGRATION = threading.Lock()


def _use_wal(connection: sqlite3.Connection) -> None:
    """When two processes open a new file at once, SQLite refuses one without waiting."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
