"""The parts of the `labpod` command that list and cancel jobs."""

from __future__ import annotations

import argparse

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

ENDED_SHOWN = 20


def jobs(options: argparse.Namespace) -> None:
    """List your jobs."""
    found = call("GET", route("jobs"))
    ended = [job["id"] for job in found["jobs"] if job["ended_at"]]
    left_out = set() if options.all else set(ended[:-ENDED_SHOWN])
    rows = [("ID", "STATE", "NAME", "")]
    rows += [
        (it["id"], it["state"], it["name"], printable(in_local_time(*it["message_parts"])))
        for it in found["jobs"]
        if it["id"] not in left_out
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = ["  ".join([*map(str.ljust, row, widths), row[3]]).rstrip() for row in rows]
    if left_out:
        lines.append(f"{len(left_out)} older jobs are left out. Give --all for them.")
    show(options, found, "\n".join(lines) if found["jobs"] else "You have no jobs. Send one with labpod run.")


def cancel(options: argparse.Namespace) -> int:
    """Cancel jobs. One that runs gets SIGTERM, and a few seconds to save its work."""
    if bool(options.ids) == options.all:
        raise Failure("Give the ids of the jobs to cancel, or --all.")
    # The last first, so that none starts in the place of another.
    ids = options.ids or [it["id"] for it in call("GET", route("jobs"))["jobs"][::-1] if not it["ended_at"]]
    if len(options.ids) == 1:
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
