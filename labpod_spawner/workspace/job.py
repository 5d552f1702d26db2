"""Runs a job's command, copies its output to a file in the home, and stops it."""

from __future__ import annotations

import math
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from io import FileIO
from typing import Any

from . import job_code, job_command, processes
from .screen import Screen, split_off
from .shortages import Shortages
from .snapshot import Unusable
from .stop import Stop

LOG_FOLDER = "labpod-jobs"
# A file of the host's, for the pages. The service never opens a path in a home.
TAIL_PATH = "/run/labpod-output"
TAIL_BYTES = 64 * 1024
# The service adds the rest of a line of ours that begins so to the job's message.
NOTE = "note: "
LOOK_EVERY_S = 0.1
STOPPED = 128 + signal.SIGTERM


def log_path(job_id: object) -> str:
    """Returns the path of a job's log, below the home. A sweep's tasks have a folder."""
    return f"{LOG_FOLDER}/{str(job_id).replace('_', '/')}.log"


class Output:
    """Writes to the log in the home, and to the host's file or else to the container's own output."""

    def __init__(self, job_id: object) -> None:
        self._tail = open(TAIL_PATH, "a+b", buffering=0) if os.path.exists(TAIL_PATH) else None  # noqa: SIM115
        self._log: FileIO | None = None
        self._path = os.path.join(os.path.expanduser("~"), log_path(job_id))
        self._lost_bytes = 0
        self._written_bytes = 0
        self._is_mid_line = False
        # How much had been written when each note last was.
        self._notes: dict[str, int] = {}
        self.write(b"")

    def say(self, sentence: str) -> None:
        """Writes a line of our own."""
        self.write(self._line(sentence))

    def _line(self, sentence: str) -> bytes:
        return b"\n" * self._is_mid_line + f"labpod: {sentence}\n".encode(errors="replace")

    def begin_attempt(self, number: int, most: int) -> None:
        """Marks where an attempt's output begins. The one before may have ended within a line, or above a bar."""
        breaks = int(number > 1)
        with suppress(OSError), open(self._path, "rb") as log:
            log.seek(max(0, os.path.getsize(self._path) - TAIL_BYTES))
            breaks += Screen(log.read(TAIL_BYTES)).lines_below
        began, of_most = time.strftime("%a %d %b %H:%M %Z"), f" of {most}" * (most > 1)
        self.write(b"\n" * breaks + f"--- Attempt {number}{of_most}, {began} ---\n".encode())

    def note(self, sentence: str) -> None:
        """Writes something that the job's message must say, once."""
        if sentence not in self._notes:
            self._notes[sentence] = self._written_bytes
            self.say(NOTE + sentence)

    def repeat_notes(self) -> None:
        """Keeps each note in the end of the output, which is all that the service has. The log has it once."""
        # A line is broken for it only if it must be.
        most_bytes = TAIL_BYTES * (3 if self._is_mid_line else 2) // 4
        for sentence, written_bytes in list(self._notes.items()):
            if self._written_bytes - written_bytes > most_bytes:
                self._notes[sentence] = self._written_bytes
                self._write_tail(self._line(NOTE + sentence))

    def write(self, data: bytes) -> None:
        """Writes what it can. A full disk must not end the job."""
        self._written_bytes += len(data)
        self._is_mid_line = not data.endswith(b"\n") if data else self._is_mid_line
        self._write_tail(data)
        self._write_log(data)

    def _write_tail(self, data: bytes) -> None:
        with suppress(OSError):
            tail = self._tail or sys.stdout.buffer
            tail.write(data)
            tail.flush()
            if self._tail and tail.tell() > 4 * TAIL_BYTES:
                tail.seek(-min(tail.tell(), 6 * TAIL_BYTES), os.SEEK_END)
                kept = b"".join(split_off(tail.read(), TAIL_BYTES))
                tail.truncate(0)
                tail.write(kept)

    def _write_log(self, data: bytes) -> None:
        """It tries again each time, so the log goes on once the home has room."""
        try:
            if self._log is None:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                self._log = FileIO(self._path, "ab")
            if self._lost_bytes:
                gap = f"\nlabpod: {self._lost_bytes:,} bytes could not be written here.\n".encode()
                while gap:
                    gap = gap[self._log.write(gap) :]
                self._lost_bytes = 0
            while data:
                data = data[self._log.write(data) :]
        except OSError as error:
            self._lost_bytes += len(data)
            self.note(
                f"Its log in your home is cut short: {error.strerror}. The job's page has the end of it."
            )


class Run:
    """A job's command, from its start until it and all that it started have ended."""

    def __init__(self, process: subprocess.Popen[bytes], output: Output, notes: list[str]) -> None:
        assert process.stdout
        self._notes = notes
        self._process = process
        self._pipes = [process.stdout.fileno()]
        self._output = output
        self._shortages = Shortages()
        self._exit_code: int | None = None

    def wait(self, told_to_stop: list[int], grace_s: float) -> int:
        """Returns its exit code. `grace_s` is for what the command leaves running."""
        pause_s = 0.001  # Most programs close their output just before they end.
        while self._exit_code is None and not told_to_stop:
            self._copy_output(LOOK_EVERY_S if self._pipes else (pause_s := min(1.5 * pause_s, LOOK_EVERY_S)))
        was_stopped = self._exit_code is None
        # Whoever stops the container kills it after the grace time.
        deadline = math.inf if was_stopped else time.monotonic() + grace_s
        stop = Stop({os.getpid()}, self._print)
        while time.monotonic() < deadline and stop.step():
            next_step_at = time.monotonic() + stop.pause_s
            while (left_s := next_step_at - time.monotonic()) > 0:
                self._copy_output(left_s)
        while self._copy_output(0) and time.monotonic() < deadline:
            pass
        for sentence in self._shortages.look(at_once=True):
            self._output.note(sentence)
        # A job that has failed by itself is told so by its engine.
        if (was_stopped or not self._exit_code) and processes.kills_for_ram():
            self._output.note("One of its processes was killed for lack of RAM.")
        self._output.repeat_notes()
        if not was_stopped:
            return self._exit_code or 0
        is_a_wrappers = stop.sent.get(self._process.pid) in (signal.SIGKILL, signal.SIGHUP)
        return STOPPED if is_a_wrappers else self._exit_code or STOPPED

    def _copy_output(self, wait_s: float) -> bool:
        """Copies one piece, and returns whether there was one. It also notes what has ended or run short."""
        data = b""
        if select.select(self._pipes, [], [], wait_s)[0]:
            self._print(data := os.read(self._pipes[0], 2**16))
            self._pipes = self._pipes if data else []
        if self._exit_code is None:
            self._exit_code = processes.reap().get(self._process.pid)
        else:
            processes.reap()
        for sentence in [*self._shortages.look(), *self._notes]:
            self._output.note(sentence)
        self._output.repeat_notes()
        return bool(data)

    def _print(self, data: bytes) -> None:
        self._output.write(data)
        self._shortages.read(data)


def main(encoded: str, told_to_stop: list[int] | None = None) -> int:
    """Runs the job, and returns its exit code. That is never 0 after a signal, which is added to `told_to_stop`."""
    job = job_command.read(encoded)
    signals = [] if told_to_stop is None else told_to_stop
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    processes.take_our_name()
    processes.adopt_orphans()
    # It has what runs notebooks, whichever environment the job has.
    os.environ["LABPOD_PYTHON"] = sys.executable
    try:
        # Before the log is opened, since the snapshot may be of the home.
        with job_code.watched(job) as notes:
            output = Output(job["id"])
            exit_code = _run(job, output, notes, signals)
    except Unusable as error:
        Output(job["id"]).say(str(error))
        return job_command.CANNOT_RUN
    for sentence in notes:
        output.note(sentence)
    return exit_code


def _run(job: dict[str, Any], output: Output, notes: list[str], signals: list[int]) -> int:
    if max(job.get("attempt", 1), job.get("attempts", 1)) > 1:
        output.begin_attempt(job["attempt"], job["attempts"])
    for sentence in notes:
        output.note(sentence)
    process = job_command.start(job, output.say)
    return process if isinstance(process, int) else Run(process, output, notes).wait(signals, job["grace_s"])
