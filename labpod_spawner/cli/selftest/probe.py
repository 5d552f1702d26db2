"""Runs one of selftest's programs as a process of its own, and talks to it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .priority import run_ahead_of_other_work

MEMORY_PROBE, LOAD_PROBE, FRAMEWORK_PROBE, TAKE_PROBE = (
    f"{__package__}.{name}_probe" for name in ("memory", "load", "framework", "take")
)
PROBE_TIMEOUT_S = 60
# A folder, or the wheel itself.
_PACKAGE_ROOT = str(Path(__file__).absolute().parents[3])


class ProbeFailed(Exception):
    """Raised when a probe ends without an answer."""


class Probe:
    """A Python module that answers in lines of JSON. It is ended, with its children, if it takes too long."""

    def __init__(self, arguments: Sequence[object], environment: Mapping[str, str], timeout_s: float) -> None:
        path = os.pathsep.join(filter(None, [_PACKAGE_ROOT, os.environ.get("PYTHONPATH")]))
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the probe)
        self.process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": path, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
        )
        self._deadline = threading.Timer(timeout_s, self.end)
        self._deadline.daemon = True
        self._deadline.start()

    def hurry(self) -> None:
        """Gives the process real-time priority, if we are allowed to."""
        run_ahead_of_other_work(self.process.pid)

    @property
    def has_ended(self) -> bool:
        """Whether the process has ended."""
        return self.process.poll() is not None

    def say(self, value: object) -> None:
        """Sends one line of JSON to the process."""
        with suppress(BrokenPipeError):
            print(json.dumps(value), file=self.process.stdin, flush=True)

    def hear(self) -> Any:
        """Waits for the next line of JSON and returns its value. Raises ProbeFailed if the process ends first."""
        for line in self.process.stdout or ():
            try:
                return json.loads(line)
            except ValueError:
                continue  # Frameworks print things of their own.
        code = self.process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise ProbeFailed(said[:300] or f"It gave no answer, and ended with code {code}.")

    def ask(self, value: object = "") -> Any:
        """Sends one line of JSON, and returns the answer."""
        self.say(value)
        return self.hear()

    def end(self) -> None:
        """Kills the process and its children."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *error: object) -> None:
        self._deadline.cancel()
        with suppress(BrokenPipeError), self._errors, self.process:
            self.end()
