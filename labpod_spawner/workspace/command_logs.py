"""`labpod logs`, which prints a job's output and follows it."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import time
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Iterator

from .command_client import (
    Failure,
    ask,
    call,
    describe_job,
    job_route,
    on_a_laptop,
    printable,
    route,
    show,
    tell,
)

FOLLOW_EVERY_S = 1
# The end of a log, as the service has it, is cut at about this size, or on Kubernetes at this many lines.
CUT_AT_BYTES, CUT_AT_LINES = 64_000, 1000
# Two ends that share less than this may do so by chance.
LEAST_OVERLAP = 200


def _end_of_log(job: Any) -> str:
    return ask("GET", route("jobs", job["id"], "log")).decode()


def _say_if_cut(job: Any, end: str) -> None:
    if len(end.encode()) >= CUT_AT_BYTES or end.count("\n") >= CUT_AT_LINES:
        tell(f"labpod: This is the end of its output. All of it is in ~/{job['log']} on the hub.")


def what_follows(before: str, now: str) -> str | None:
    """Returns what a log's end has `now` beyond what it had `before`, or None if the two do not meet."""
    if now.startswith(before):
        return now[len(before) :]
    # The service may have read it just as it was shortened.
    if now in before:
        return ""
    at = -1
    while (at := before.find(now[:LEAST_OVERLAP], at + 1)) >= 0:
        if now.startswith(before[at:]):
            return now[len(before) - at :]
    return None


class _InTheHome:
    """Copies what is new in a job's log file."""

    def __init__(self, target: BinaryIO) -> None:
        self._target, self._printed = target, 0

    def copy(self, job: Any) -> None:
        with suppress(FileNotFoundError), open(os.path.expanduser(f"~/{job['log']}"), "rb") as log:
            log.seek(self._printed)
            shutil.copyfileobj(log, self._target)
            self._printed = log.tell()
        if job["ended_at"] and not self._printed:
            self._target.write(printable(_end_of_log(job)).encode())


class _FromTheService:
    """Copies what is new in the end of a job's log, which is all that a laptop can get."""

    def __init__(self, target: BinaryIO) -> None:
        self._target, self._seen = target, ""

    def copy(self, job: Any) -> None:
        # Either end may be cut inside a character.
        end = _end_of_log(job).lstrip("\ufffd")
        end = end if job["ended_at"] else end.rstrip("\ufffd")
        if not self._seen:
            _say_if_cut(job, end)
        if (new := what_follows(self._seen, end)) is None:
            tell(f"\nlabpod: Some output may be missing here. All of it is in ~/{job['log']} on the hub.")
        if new != "":
            self._target.write((new or end).encode())
            self._seen = end


class _Counts:
    """Says how a sweep's tasks stand, whenever that changes."""

    def __init__(self, target: BinaryIO) -> None:
        self._target, self._seen = target, None

    def copy(self, job: Any) -> None:
        if job["tasks"] != self._seen and not job["ended_at"]:
            self._seen = job["tasks"]
            counts = ", ".join(f"{count:,} {state}" for state, count in job["tasks"].items() if count)
            self._target.write(f"{counts}\n".encode())


def follow(options: argparse.Namespace, job: Any) -> int:
    """Prints a job's log as it grows, and returns the job's exit code."""
    target = sys.stderr.buffer if options.json else sys.stdout.buffer
    log = (_Counts if job["tasks"] else _FromTheService if on_a_laptop() else _InTheHome)(target)
    try:
        while True:
            with _outliving_the_hub():
                log.copy(job)
                target.flush()
                if job["ended_at"]:
                    break
            time.sleep(FOLLOW_EVERY_S)
            with _outliving_the_hub():
                job = call("GET", route("jobs", job["id"]))
    except KeyboardInterrupt:
        tell(f"\nJob {job['id']} goes on. To stop it: labpod cancel {job['id']}")
        raise
    tell(describe_job(job))
    if options.json:
        show(options, job, "")
    return 0 if job["state"] == "succeeded" else job["exit_code"] or 1


@contextmanager
def _outliving_the_hub() -> Iterator[None]:
    """A job outlives a restart of the Hub and a laptop's sleep, and so does following it."""
    try:
        yield
    except Failure as failure:
        if 0 < failure.status < 500:
            raise


def logs(options: argparse.Namespace) -> int:
    """Print a job's output."""
    job = call("GET", job_route(options.id))
    if options.follow:
        return follow(options, job)
    path = os.path.expanduser(f"~/{job['log']}")
    if not (on_a_laptop() or options.json) and os.path.isfile(path):
        with open(path, "rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
        return 0
    output = _end_of_log(job)
    _say_if_cut(job, output)
    show(options, {"id": job["id"], "log": output}, output or f"{describe_job(job)} It has printed nothing.")
    return 0
