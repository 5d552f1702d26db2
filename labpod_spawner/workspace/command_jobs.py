"""The parts of the `labpod` command that list and cancel jobs."""

from __future__ import annotations

import argparse
from datetime import datetime
from typing import Any, Sequence

from .command_client import (
    Failure,
    call,
    describe_job,
    in_local_time,
    job_route,
    printable,
    route,
    show,
    tell,
)
from .command_slurm import spelled_out

ENDED_SHOWN = 20


def _table(found: Sequence[Any]) -> str:
    rows = [("ID", "STATE", "SENT", "NAME", "")]
    for job in found:
        sent = f"{datetime.fromisoformat(job['submitted_at']).astimezone():%d %b %H:%M}"
        apart = job.get("differs_by") or ""
        name = job["name"] + f" ({apart})" * (apart not in job["name"])
        rows.append((job["id"], job["state"], sent, name, printable(in_local_time(*job["message_parts"]))))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    return "\n".join("  ".join([*map(str.ljust, row, widths), row[4]]).rstrip() for row in rows)


def jobs(options: argparse.Namespace) -> None:
    """List your jobs, or the tasks of one sweep."""
    if options.id is not None:
        return _tasks(options)
    found = call("GET", route("jobs"))
    found["jobs"] = [job for job in found["jobs"] if options.state in (None, job["state"])]
    ended = sorted((job for job in found["jobs"] if job["ended_at"]), key=lambda job: job["ended_at"])
    left_out = set() if options.all else {job["id"] for job in ended[:-ENDED_SHOWN]}
    text = _table([job for job in found["jobs"] if job["id"] not in left_out])
    text += f"\n{len(left_out)} older jobs are left out. Give --all for them." * bool(left_out)
    none = (
        f"No job of yours is {options.state}."
        if options.state
        else "You have no jobs. Send one with labpod run."
    )
    return show(options, found, text if found["jobs"] else none)


def _tasks(options: argparse.Namespace) -> None:
    tasks: list[Any] = []
    while True:
        found = call("GET", f"{job_route(options.id)}/tasks?state={options.state or ''}&offset={len(tasks)}")
        tasks += found["tasks"]
        if not (options.all and found["tasks"] and len(tasks) < found["count"]):
            break
    more = found["count"] - len(tasks)
    text = _table(tasks) + f"\n{more:,} more are left out. Give --all for them, or --state failed." * (
        more > 0
    )
    show(options, {**found, "tasks": tasks}, text if tasks else f"None of its tasks is {options.state}.")


def cancel(options: argparse.Namespace) -> int:
    """Cancel jobs, sweeps or tasks. One that runs gets SIGTERM, and a few seconds to save its work."""
    if bool(options.ids) == options.all:
        raise Failure("Give the ids of the jobs to cancel, or --all.")
    # The last first, so that none starts in the place of another.
    named = spelled_out(options.ids)
    ids = named or [it["id"] for it in call("GET", route("jobs"))["jobs"][::-1] if not it["ended_at"]]
    if len(named) == 1:
        job = call("DELETE", job_route(ids[0]))
        show(options, job, describe_job(job))
        return 0
    cancelled, failures = [], []
    for each in ids:
        try:
            cancelled.append(call("DELETE", job_route(each)))
        except Failure as failure:
            failures.append(f"{each!r} was not cancelled. {failure}")
    model = {"jobs": cancelled, **({"message": " ".join(failures)} if failures else {})}
    if cancelled or options.json or not failures:
        show(options, model, "\n".join(map(describe_job, cancelled)) or "No job of yours waits or runs.")
    for said in failures:
        tell(f"labpod: {said}")
    return int(bool(failures))
