"""Runs a job's command, and copies its output to a file in the home."""

from __future__ import annotations

import base64
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, BinaryIO

LOG_FOLDER = "labpod-jobs"
# A file of the host's, for the pages. The service never opens a path in a home.
TAIL_PATH = "/run/labpod-output"
TAIL_BYTES = 64 * 1024
CANNOT_RUN = 126
NO_COMMAND = 127
LOOK_EVERY_S = 0.1
_PR_SET_CHILD_SUBREAPER = 36


def encode(job: dict[str, Any]) -> str:
    """Returns a job as one argument, in which no shell, entrypoint or kubelet finds anything to expand."""
    return base64.b64encode(json.dumps(job).encode()).decode()


def log_path(job_id: object) -> str:
    """Returns the path of a job's log, below the home."""
    return f"{LOG_FOLDER}/{job_id}.log"


class Output:
    """Writes to the log in the home, and to the host's file or else to the container's own output."""

    def __init__(self, job_id: object) -> None:
        self._tail = open(TAIL_PATH, "a+b", buffering=0) if os.path.exists(TAIL_PATH) else None  # noqa: SIM115
        self._log: BinaryIO | None = None
        path = os.path.join(os.path.expanduser("~"), log_path(job_id))
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self._log = open(path, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            self.say(f"{path} cannot be written: {error.strerror}. Only the end of the output is kept.")

    def say(self, sentence: str) -> None:
        """Writes a line of our own."""
        self.write(f"labpod: {sentence}\n".encode(errors="replace"))

    def write(self, data: bytes) -> None:
        """Writes what it can. A full disk must not end the job."""
        with suppress(OSError):
            tail = self._tail or sys.stdout.buffer
            tail.write(data)
            tail.flush()
            if self._tail and tail.tell() > 4 * TAIL_BYTES:
                tail.seek(-TAIL_BYTES, os.SEEK_END)
                kept = tail.read()
                tail.truncate(0)
                tail.write(kept)
        try:
            if self._log:
                self._log.write(data)
        except OSError as error:
            self._log = None
            self.say(f"the log in your home cannot be written any more: {error.strerror}.")


def descendants() -> set[int]:
    """Returns the ids of all processes below this one."""
    parents = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parents[int(name)] = int(stat.read().rpartition(b")")[2].split()[1])
    found = {os.getpid()}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {os.getpid()}


def terminate_all() -> None:
    """Sends SIGTERM to every process of the job, the oldest first."""
    for pid in sorted(descendants()):
        with suppress(OSError):
            os.kill(pid, signal.SIGTERM)


def start(job: dict[str, Any], output: Output) -> subprocess.Popen[bytes] | int:
    """Starts the command. If it cannot, it says why and returns an exit code."""
    folder = os.path.join(os.path.expanduser("~"), os.path.expanduser(job["cwd"] or "~"))
    environment = {"PYTHONUNBUFFERED": "1", **os.environ, **job["environment"]}
    environment.update(PWD=folder, LABPOD_JOB_ID=str(job["id"]))
    active = map(job["environment"].get, ("VIRTUAL_ENV", "CONDA_PREFIX"))
    for needed in filter(None, [folder, *active]):
        if not os.path.isdir(needed):
            output.say(f"there is no folder {needed}. A job has only the image, your home and the mounts.")
            return CANNOT_RUN
    try:
        return subprocess.Popen(
            job["command"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # An init that signals its whole group would give the command a second SIGTERM.
            start_new_session=True,
        )
    except OSError as error:
        output.say(f"{job['command'][0]} cannot be run: {error.strerror}.")
        return NO_COMMAND if isinstance(error, FileNotFoundError) else CANNOT_RUN


def main(encoded: str) -> int:
    """Runs the job, and returns its exit code. That is never 0 for a job that was told to stop."""
    job = json.loads(base64.b64decode(encoded))
    output = Output(job["id"])
    told_to_stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: told_to_stop.append(number))
    # Orphans become our children, so that none is missed at a stop.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    process = start(job, output)
    if isinstance(process, int):
        return process
    assert process.stdout
    pipes = [process.stdout.fileno()]
    exit_code, was_stopped, give_up_at = None, False, None
    while True:
        if select.select(pipes, [], [], LOOK_EVERY_S if pipes or give_up_at else LOOK_EVERY_S / 5)[0]:
            data = os.read(pipes[0], 2**16)
            output.write(data)
            pipes = pipes if data else []
        has_children = True
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == process.pid:
                    status = ended[1]
                    exit_code = (
                        128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                    )
        except ChildProcessError:
            has_children = False
        if not (has_children or pipes) or (give_up_at and time.monotonic() > give_up_at):
            return exit_code or (128 + signal.SIGTERM if was_stopped else 0)
        if give_up_at is None and (told_to_stop or (exit_code is not None and has_children)):
            # Whoever stops the container kills it after the grace time.
            was_stopped = exit_code is None
            give_up_at = time.monotonic() + (float("inf") if was_stopped else job["grace_s"])
            terminate_all()
