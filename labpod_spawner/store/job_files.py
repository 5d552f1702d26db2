"""Each job's files: its private part and the end of its output, which its container mounts, and its figures.

Backups leave their folder out.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ..core.errors import StartFailed
from ..core.jobs.course import Course
from ..core.jobs.job import MAX_OUTPUT_BYTES
from ..core.jobs.private import JobPrivate, as_stored
from ..core.jobs.sweep import split_id
from .files import write_durably

PRIVATE_FORMAT = 1
# Each is a suffix here, and a file's name in the job's container.
PRIVATE_FILES = ("command", "input")
PRIVATE_IS_GONE = "Its variables and input are no longer stored, since backups leave them out. Send it anew."
# The runner shortens its file before it has this much.
MOST_READ_BYTES = 6 * MAX_OUTPUT_BYTES
_COURSE = TypeAdapter(Course)


class JobFiles:
    """Keeps the files, each named by its job's id. A task has its sweep's private part."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "jobs"

    def has(self, job_id: str) -> bool:
        """Tells whether a job with this id has left any file."""
        return any(
            path.exists() for path in (self.output_path(job_id), *self._private_paths(job_id).values())
        )

    def remove(self, job_id: str) -> None:
        """Deletes all of a job's files."""
        self.remove_private(job_id)
        for path in (self.output_path(job_id), self._earlier_path(job_id), self._course_path(job_id)):
            path.unlink(missing_ok=True)

    def write_private(self, job_id: str, private: JobPrivate, program_shown: str) -> int:
        """Writes a job's private part, and returns its size. Call it while writing to the table."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        kept = {"command": private.command, "environment": private.environment, "umask": private.umask}
        command = as_stored(
            {"format": PRIVATE_FORMAT, **kept, "code": private.code, "program_shown": program_shown}
        )
        for path, content in zip(self._private_paths(job_id).values(), (command, private.stdin), strict=True):
            write_durably(path, content, 0o600)
        return len(command) + len(private.stdin)

    def private(self, job_id: str) -> JobPrivate | None:
        """Returns a job's private part, or None if it is gone."""
        with suppress(FileNotFoundError):
            command, stdin = (path.read_bytes() for path in self._private_paths(job_id).values())
            kept = json.loads(command.decode(errors="surrogateescape"))
            return JobPrivate(tuple(kept["command"]), kept["environment"], kept["umask"], stdin)
        return None

    def for_container(self, job_id: str) -> dict[str, Path]:
        """Returns the files of a job's private part, by their names in its container. Raises StartFailed if gone.

        The container's user may be any. On this machine, the folder's mode keeps others out.
        """
        paths = self._private_paths(job_id)
        try:
            for path in paths.values():
                path.chmod(0o644)
        except FileNotFoundError:
            raise StartFailed(PRIVATE_IS_GONE) from None
        return paths

    def remove_private(self, job_id: str) -> None:
        """Deletes a job's private part."""
        for path in self._private_paths(job_id).values():
            path.unlink(missing_ok=True)

    def _private_paths(self, job_id: str) -> dict[str, Path]:
        return {name: self._folder / f"{split_id(job_id)[0]}.{name}" for name in PRIVATE_FILES}

    def output_path(self, job_id: str) -> Path:
        """Returns where the end of a job's output is kept. Its whole output is in its owner's home."""
        return self._folder / f"{job_id}.output"

    def output(self, job_id: str) -> bytes:
        """Returns the end of the latest attempt's output. The job may have made the file any size."""
        with suppress(FileNotFoundError), self.output_path(job_id).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - MOST_READ_BYTES))
            return file.read(MOST_READ_BYTES)
        return b""

    def save_output(self, job_id: str, output: bytes) -> None:
        """Replaces the file with this output, if the disk has room."""
        with suppress(OSError):
            write_durably(self.output_path(job_id), output)

    def earlier_output(self, job_id: str) -> bytes:
        """Returns the end of what the attempts before the latest printed."""
        with suppress(FileNotFoundError):
            return self._earlier_path(job_id).read_bytes()
        return b""

    def set_output_aside(self, job_id: str) -> None:
        """Makes room for a new attempt's output."""
        with suppress(OSError):
            if output := self.output(job_id):
                kept = (self.earlier_output(job_id) + output)[-2 * MAX_OUTPUT_BYTES :]
                write_durably(self._earlier_path(job_id), kept)
                self.output_path(job_id).unlink()

    def _earlier_path(self, job_id: str) -> Path:
        return self._folder / f"{job_id}.earlier"

    def course(self, job_id: str) -> Course:
        """Returns a job's figures over time, which are empty if it has none."""
        with suppress(OSError, ValidationError):
            return _COURSE.validate_json(self._course_path(job_id).read_bytes())
        return Course()

    def save_course(self, job_id: str, course: Course) -> None:
        """Stores them, if the disk has room."""
        with suppress(OSError):
            write_durably(self._course_path(job_id), _COURSE.dump_json(course))

    def _course_path(self, job_id: str) -> Path:
        return self._folder / f"{job_id}.course"
