"""`labpod logs`, which prints a job's output and follows it."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import time
from contextlib import suppress
from typing import Any

from .command_client import Failure, ask, call, describe_job, job_route, printable, route, show, tell

FOLLOW_EVERY_S = 1


def _end_of_log(job: Any) -> str:
    return ask("GET", route("jobs", job["id"], "log")).decode()


def follow(options: argparse.Namespace, job: Any) -> int:
    """Prints a job's log as it grows, and returns the job's exit code."""
    path, printed = os.path.expanduser(f"~/{job['log']}"), 0
    target = sys.stderr.buffer if options.json else sys.stdout.buffer
    try:
        while True:
            with suppress(FileNotFoundError), open(path, "rb") as log:
                log.seek(printed)
                shutil.copyfileobj(log, target)
                target.flush()
                printed = log.tell()
            if job["ended_at"]:
                break
            time.sleep(FOLLOW_EVERY_S)
            try:
                job = call("GET", route("jobs", job["id"]))
            except Failure as failure:  # The job outlives a restart of the Hub, and so does this.
                if 0 < failure.status < 500:
                    raise
    except KeyboardInterrupt:
        tell(f"\nJob {job['id']} goes on. To stop it: labpod cancel {job['id']}")
        raise
    if not printed:
        target.write(printable(_end_of_log(job)).encode())
        target.flush()
    tell(describe_job(job))
    if options.json:
        show(options, job, "")
    return 0 if job["state"] == "succeeded" else job["exit_code"] or 1


def logs(options: argparse.Namespace) -> int:
    """Print a job's output."""
    job = call("GET", job_route(options.id))
    if options.follow:
        return follow(options, job)
    path = os.path.expanduser(f"~/{job['log']}")
    if os.path.isfile(path) and not options.json:
        with open(path, "rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
        return 0
    output = _end_of_log(job)
    show(options, {"id": job["id"], "log": output}, output or f"{describe_job(job)} It has printed nothing.")
    return 0
