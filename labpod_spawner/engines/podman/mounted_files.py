"""Keeps small the files of `state_dir` that containers can write. Linux has no limit for the size of one file."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...core.wording.figures import MB
from ...store.job_files import JobFiles
from ...store.table import AllocationTable
from .host import PodmanHost

CUT_EVERY_S = 1
MOST_BYTES = MB
# More than any of them needs.
KEPT_BYTES = 64 * 1024


class MountedFiles:
    """Cuts back each report, ledger, card file and job's output that has passed MOST_BYTES."""

    def __init__(self, host: PodmanHost, table: AllocationTable) -> None:
        self._host = host
        self._table = table
        self._jobs = JobFiles(host.settings.state_dir)
        # An output outlasts its container, which may have ended while nobody looked.
        self._outputs = set(self._jobs.output_path("0").parent.glob("*.output"))

    def look(self) -> None:
        """Looks at the files of every run, and once more at the output of a job that has just ended."""
        live, outputs = self._table.live(), self._outputs
        # As text, which is several times quicker to make than a Path.
        files = [f"{self._host.report_dir}/{each.id}" for each in live]
        files += [f"{self._host.guard_dir}/{each.id}/ledger" for each in live]
        files += map(str, self._host.cards_dir.glob("*"))
        self._outputs = {self._jobs.output_path(it) for each in live if (it := each.workload.job_id)}
        self._cut(files, keep_end=False)
        self._cut(outputs | self._outputs, keep_end=True)

    def _cut(self, paths: Iterable[Path | str], *, keep_end: bool) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                found = os.stat(path)
                # `fallocate` can take room beyond a file's end.
                if max(found.st_size, found.st_blocks * 512) > MOST_BYTES:
                    self._host.warn_once(f"A workspace or a job has grown {path}, so it is cut back.")
                    with open(path, "r+b") as file:
                        if keep_end:
                            end = os.pread(file.fileno(), KEPT_BYTES, max(0, found.st_size - KEPT_BYTES))
                            os.pwrite(file.fileno(), end, 0)
                        file.truncate(min(found.st_size, KEPT_BYTES))
