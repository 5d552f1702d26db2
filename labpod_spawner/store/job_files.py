"""Two files for each job: a copy of its row, and the end of its output.

The copy reaches the disk before the row does, and wins over it. So neither a lost table nor an old backup can make a
job that has run look like one that waits.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from ..core.job import MAX_OUTPUT_BYTES
from .files import write_durably
from .records import Job

log = logging.getLogger(__name__)


class JobFiles:
    """Keeps the files, each named by its job's id."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "jobs"

    def copies(self) -> Iterator[Job]:
        """Yields each job that has a copy."""
        for path in self._folder.glob("*.json"):
            try:
                yield Job.model_validate_json(path.read_bytes())
            except ValidationError as error:
                log.error("%s cannot be read: %r", path, error)

    def write(self, job: Job) -> None:
        """Writes or replaces a job's copy. Call it while writing to the table, which is its lock."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_durably(self._folder / f"{job.id}.json", job.model_dump_json().encode())

    def has(self, job_id: int) -> bool:
        """Tells whether there is a copy with this id, even one that cannot be read."""
        return (self._folder / f"{job_id}.json").exists()

    def remove(self, job_id: int) -> None:
        """Deletes both of a job's files."""
        for path in (self.output_path(job_id), self._folder / f"{job_id}.json"):
            path.unlink(missing_ok=True)

    def output_path(self, job_id: int) -> Path:
        """Returns where the end of a job's output is kept. Its whole output is in its owner's home."""
        return self._folder / f"{job_id}.output"

    def output(self, job_id: int) -> bytes:
        """Returns the end of a job's output. The job may have made the file any size."""
        with suppress(FileNotFoundError), self.output_path(job_id).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            return file.read(MAX_OUTPUT_BYTES)
        return b""

    def save_output(self, job_id: int, output: bytes) -> None:
        """Replaces the file with the end of this output, if the disk has room."""
        new = self._folder / f"{job_id}.{threading.get_native_id()}.part"
        with suppress(OSError):
            new.write_bytes(output[-MAX_OUTPUT_BYTES:])
            new.replace(self.output_path(job_id))
