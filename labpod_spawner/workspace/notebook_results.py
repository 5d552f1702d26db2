"""Where a notebook's output goes while it runs: to the log at once, and to a notebook file every few seconds."""

# Only a workspace's image has Jupyter's libraries.
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import itertools
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import nbformat

SAVE_EVERY_S = 5
# A large notebook is saved less often, so that saving takes at most one part in this many of the time.
SAVING_IS_ONE_IN = 20
# Text is added to a cell's last output only up to here, so that each print costs the same.
JOIN_UP_TO_CHARS = 2**16
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_REDRAWN = re.compile(r"^.*\r(?=[^\r\n])", re.M)


class Log:
    """The output and the errors of `labpod notebook` itself. Our own lines never continue a cell's."""

    def __init__(self, output: IO[bytes], errors: IO[bytes]) -> None:
        self._streams = {"stdout": output, "stderr": errors}
        self._line_is_open_in: str | None = None

    def write(self, text: str, stream: str = "stdout") -> None:
        """Writes what a cell printed."""
        if text:
            self._streams[stream].write(text.encode(errors="replace"))
            self._streams[stream].flush()
            self._line_is_open_in = None if text.endswith("\n") else stream

    def say(self, text: str, stream: str = "stdout") -> None:
        """Writes whole lines, without colours."""
        if self._line_is_open_in:
            self.write("\n", self._line_is_open_in)
        self.write(_COLOUR.sub("", text).rstrip("\n") + "\n", stream)


def join_last_stream(outputs: list[Any]) -> None:
    """Joins a cell's newest printed text to the text before it. A progress bar stays as it was last drawn."""
    new = outputs[-1]
    if len(outputs) > 1 and outputs[-2].get("name") == new.name and len(outputs[-2].text) < JOIN_UP_TO_CHARS:
        outputs.pop()
        done, line_end, open_line = outputs[-1].text.rpartition("\n")
        outputs[-1].text = done + line_end + _REDRAWN.sub("", open_line + new.text)
    else:
        new.text = _REDRAWN.sub("", new.text)


class Results:
    """The file that a notebook's results go to. It is always a whole notebook, and never takes the place of edits."""

    def __init__(self, source: str, document: Any, *, in_place: bool) -> None:
        self._document = document
        self._stem = os.path.splitext(source)[0]
        self._job = "_".join(filter(None, map(os.environ.get, ("LABPOD_JOB_ID", "LABPOD_TASK_ID"))))
        self._label = f"job-{self._job}" if self._job else "executed"
        if in_place:
            self.path = source
        else:
            self.path = self._unused_path() if self._job else f"{self._stem}.{self._label}.ipynb"
        # The file's time when it was last ours. An earlier run's copy is there to be replaced.
        self._ours_at = 0 if in_place else self._changed_at()
        self._next_at = 0.0

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last save."""
        return time.monotonic() >= self._next_at

    def save(self) -> None:
        """Writes the results so far, or raises OSError and leaves the file as it was."""
        began = time.monotonic()
        if self._was_edited():
            self.path = self._unused_path()
        target = os.path.realpath(self.path)
        part = os.path.join(os.path.dirname(target), f".labpod-{os.urandom(6).hex()}.part")
        try:
            # A program can print half of a character, which JSON holds as an escape.
            with open(part, "w", encoding="utf-8", errors="backslashreplace") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, part)
                nbformat.write(self._document, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(part, target)
            self._ours_at = self._changed_at()
        finally:
            with suppress(OSError):
                os.unlink(part)
            self._next_at = began + max(SAVE_EVERY_S, (time.monotonic() - began) * SAVING_IS_ONE_IN)

    def _was_edited(self) -> bool:
        """Tells whether someone has saved other cells in the file. JupyterLab also saves one that is only open."""
        if self._changed_at() in (None, self._ours_at):
            return False
        with suppress(ValueError, AttributeError, nbformat.ValidationError):
            found = nbformat.reads(Path(self.path).read_text(encoding="utf-8-sig"), as_version=4)
            return [cell.source for cell in found.cells] != [cell.source for cell in self._document.cells]
        return True

    def _changed_at(self) -> int | None:
        with suppress(FileNotFoundError):
            return os.stat(self.path).st_mtime_ns
        return None

    def _unused_path(self) -> str:
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        paths = (f"{self._stem}.{self._label}{ending}.ipynb" for ending in endings)
        return next(path for path in paths if not os.path.lexists(path))
