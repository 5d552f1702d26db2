"""A job's part in a snapshot: it keeps the mirror in step while it runs, in turns with the other tasks."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from contextlib import contextmanager, suppress
from typing import IO, Iterator

from . import snapshot
from .snapshot import Unusable
from .snapshot_mirror import Mirror

STEP_EVERY_S = 0.5
# A folder of very many new files is looked at less often, so that this takes at most a tenth of the time.
PAUSE_OVER_STEP = 10


class SnapshotInUse:
    """A snapshot, from before a job's command starts until all that the job wrote is in the real folder."""

    def __init__(self, copy: str, job_id: str) -> None:
        self._folder = os.path.dirname(snapshot.LIVE + copy)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_in_step, daemon=True)
        try:
            self._mirror = Mirror(self._folder, job_id)
            self._users = open(f"{self._folder}/users.lock", "a+")  # noqa: SIM115
            with _turn(self._folder):
                if _is_unused(self._users):
                    self._mirror.leave(follows_deletions=False)
                if damaged := self._mirror.damaged():
                    raise Unusable(f"its snapshot has lost {damaged}. Send the job anew.")
                fcntl.flock(self._users, fcntl.LOCK_SH)
                self._mirror.step()
        except (OSError, ValueError) as error:
            raise Unusable(f"its snapshot cannot be used: {error}. Send the job anew.") from None
        self.notes, self.outdated_settings = self._mirror.notes, self._mirror.outdated_settings

    def __enter__(self) -> SnapshotInUse:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._thread.join()
        try:
            with _turn(self._folder), self._users:
                fcntl.flock(self._users, fcntl.LOCK_UN)
                if _is_unused(self._users):
                    self._mirror.leave(follows_deletions=True)
                else:
                    self._mirror.step()
        except OSError as failure:
            self.notes.append(f"Its last files may not have reached the real folder: {failure}.")

    def _keep_in_step(self) -> None:
        took_s = 0.0
        while not self._ended.wait(max(STEP_EVERY_S, PAUSE_OVER_STEP * took_s)):
            began_s = time.monotonic()
            # If another task is at it, that step does for both.
            with suppress(OSError, ValueError), _turn(self._folder, fcntl.LOCK_NB):
                self._mirror.step()
            took_s = time.monotonic() - began_s


def finish_for_killed_jobs(folder: str, job_id: str) -> None:
    """Puts in the real folder what a job wrote just before it was killed. It leaves a snapshot that is in use."""
    with suppress(OSError, ValueError), open(f"{folder}/users.lock", "a+") as users, _turn(
        folder, fcntl.LOCK_NB
    ):
        if _is_unused(users):
            Mirror(folder, job_id).leave(follows_deletions=False)


@contextmanager
def _turn(folder: str, how: int = 0) -> Iterator[None]:
    with open(f"{folder}/turn.lock", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | how)
        yield


def _is_unused(users: IO[str]) -> bool:
    """Each running job holds a shared lock on this file. Call it in a turn."""
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
