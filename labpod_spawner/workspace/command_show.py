"""`labpod show`, which says all about one job."""

from __future__ import annotations

import argparse
import shlex
from datetime import datetime, timedelta
from typing import Any

from .command_client import call, describe_job, in_local_time, job_route, route
from .command_client import show as print_answer
from .command_request import OPTION_FLAGS

TASKS_SHOWN = 10


def _time(at: str) -> str:
    return in_local_time({"time": at})


def _length(record: Any) -> str:
    began, ended = (datetime.fromisoformat(record[key]) for key in ("started_at", "ended_at"))
    return str(ended - began)


def _as_flags(options: dict[str, Any]) -> str:
    units = {"gpu_memory_mb": "MB", "memory_gb": "GB"}
    given = [(flag, name) for flag, name, _, _ in OPTION_FLAGS if name in options]
    flags = " ".join(f"{flag} {shlex.quote(str(options[name]))}{units.get(name, '')}" for flag, name in given)
    return f"No GPU {flags}" if options.get("gpu_mode") == "none" else flags or f"A {options['gpu_mode']} GPU"


def _needed(record: Any) -> str:
    sizes = [(record["peak_vram_mb"], "VRAM"), (record["peak_memory_mb"], "RAM")]
    parts = [f"{size_mb:,} MB of {name}" for size_mb, name in sizes if size_mb is not None]
    busy = record["gpu_busy_percent"]
    return ", ".join(parts + [f"with its GPU busy {busy}% of the time"] * (busy is not None))


def _attempt(attempt: Any) -> str:
    if not attempt["ended_at"]:
        return f"{_time(attempt['started_at'])}. It is running."
    end = in_local_time(*attempt["message_parts"]) or "It succeeded."
    return f"{_time(attempt['started_at'])}, for {_length(attempt)}. {end}"


def _tasks(job: Any) -> list[tuple[str, str]]:
    """Returns a line for each of the first tasks that run or have failed."""
    lines = []
    for state in (each for each in ("running", "failed") if job["tasks"][each]):
        found = call("GET", f"{route('jobs', job['id'], 'tasks')}?state={state}")["tasks"][:TASKS_SHOWN]
        lines += [(it["id"], f"{state.capitalize()}. {in_local_time(*it['message_parts'])}") for it in found]
    return [*lines, ("Tasks", f"labpod jobs {job['id']}")]


def show(options: argparse.Namespace) -> None:
    """Show all about one job: why it waits, its attempts, its end and what it needed."""
    job = call("GET", job_route(options.id))
    most = job["most_attempts"]
    of_most = f" of {most}" * bool(job["requeue"])
    facts = [
        ("Name", job["name"]),
        ("Command", shlex.join(job["command"])),
        ("Folder", job["cwd"] or "~"),
        ("Code", job["snapshot"] and f"A snapshot of {job['snapshot']['folder']}"),
        ("Asked for", _as_flags(job["options"])),
        ("Time limit", str(timedelta(seconds=round(job["time_limit_s"])))),
        ("Preemptible", job["preemptible"] and "It may borrow, and then gives way to anyone"),
        ("After", ", ".join([*job["after"], *(f"any end of {each}" for each in job["after_any"])])),
        ("Indices", job["array"]),
        ("Sent", _time(job["submitted_at"])),
        *(
            (f"Attempt {number}{of_most}" if most > 1 else "Started", _attempt(each))
            for number, each in enumerate(job["attempts"], 1)
        ),
        ("Stops at", job["ends_at"] and _time(job["ends_at"])),
        ("Exit code", None if job["exit_code"] is None else str(job["exit_code"])),
        ("Peak", _needed(job)),
        ("Sent again as", job["again_as"]),
        ("Log", f"~/{job['log']}"),
        *(_tasks(job) if job["tasks"] and not options.json else ()),
    ]
    width = max(len(name) for name, text in facts if text)
    lines = [f"{name:<{width}}  {text}".rstrip() for name, text in facts if text]
    print_answer(options, job, "\n".join([describe_job(job), "", *lines]))
