#!/usr/bin/env python3
"""Send jobs to the GPUs, resize this workspace's share, and keep it."""

# It is mounted alone as `labpod`, so it imports none of our files. The service checks every value.

from __future__ import annotations

import argparse
import http.client
import importlib
import json
import os
import re
import shutil
import socket
import sys
import time
from contextlib import closing, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

KEPT_VARIABLES = (
    "PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
)
TIMEOUT_S = 60
FOLLOW_EVERY_S = 1
ENDED_SHOWN = 20
NO_RUNNER = 127
# Each flag of `run`, with its option, the mode that it implies, and its help.
OPTION_FLAGS = (
    ("--size", "size", None, "light, medium or heavy"),
    ("--gpus", "gpu_count", "whole", "a number of whole GPUs"),
    ("--memory", "gpu_memory_mb", "shared", "the VRAM of a shared GPU, such as 16GB"),
    ("--compute", "compute_percent", "shared", "the compute share of a shared GPU, in percent"),
    ("--mig", "mig_profile", "mig", "a MIG slice, such as 1g.10gb"),
    ("--model", "gpu_model", None, "a GPU model, such as A100"),
    ("--ram", "memory_gb", None, "RAM, such as 64GB, where the hub offers a choice"),
    ("--cpus", "cpus", None, "CPUs, where the hub offers a choice"),
    ("--image", "image", None, "another image than this workspace's"),
)


class Failure(Exception):
    """What the user is told. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def ask(method: str, path: str, body: object = None) -> bytes:
    """Calls a route of the service. A workspace reaches only the Hub, which passes the call on."""
    if not (token := os.environ.get("JUPYTERHUB_API_TOKEN")):
        raise Failure(
            "This works only in a workspace. A job, or a shell with no environment, has no Hub token."
        )
    url = urlsplit(os.environ["JUPYTERHUB_API_URL"])
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(url.netloc, timeout=TIMEOUT_S)) as connection:
            # Only a process that the launcher did not start has this variable.
            if socket_path := os.environ.get("LABPOD_HUB_SOCKET"):
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(TIMEOUT_S)
                connection.sock.connect(socket_path)
            content = None if body is None else json.dumps(body)
            connection.request(
                method, f"{url.path}/labpod/{path}", content, {"Authorization": f"token {token}"}
            )
            response = connection.getresponse()
            answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Failure(f"The Hub is not answering ({error}). Try again in a moment.", 0) from None
    if response.status >= 300:
        said = json.loads(answer)["message"] if answer.startswith(b"{") else None
        raise Failure(said or f"The Hub answered {response.status}.", response.status)
    return answer


def call(method: str, path: str, body: object = None) -> Any:
    """Calls a route that answers with JSON."""
    return json.loads(ask(method, path, body))


def route(*parts: str) -> str:
    """Returns the path of one of the user's own things, such as route("jobs", "12")."""
    named = (parts[0], os.environ.get("JUPYTERHUB_USER", ""), *parts[1:])
    return "/".join(quote(part, safe="") for part in named if part)


def own_workspace(action: str = "workspaces") -> str:
    """Returns the route of this workspace, or of an action on it."""
    return route(action, os.environ.get("JUPYTERHUB_SERVER_NAME", ""))


def show(options: argparse.Namespace, model: object, text: str) -> None:
    """Prints an answer, as JSON or in words."""
    print(json.dumps(model, indent=2) if options.json else text, flush=True)


def mb(amount_mb: int | None) -> str:
    """Returns a size in words."""
    return "unknown" if amount_mb is None else f"{amount_mb:,} MB"


def in_local_time(text: str) -> str:
    """Returns a message with its times as people write them."""
    moment = r"\d{4}-\d\d-\d\dT[\d:]+[+-]\d\d:\d\d"
    return re.sub(moment, lambda it: f"{datetime.fromisoformat(it[0]).astimezone():%a %d %b %H:%M %Z}", text)


def describe_workspace(workspace: Any) -> str:
    """Returns a few lines on what a workspace holds and uses."""
    kinds = {"none": "none", "whole": f"{len(workspace['devices'])} whole", "mig": workspace["mig_profile"]}
    lines = [
        f"GPU   {kinds.get(workspace['gpu_mode']) or 'shared, {compute_percent}% compute'.format(**workspace)}"
    ]
    if workspace["devices"]:
        lines.append(f"VRAM  {mb(workspace['vram_used_mb'])} of {mb(workspace['vram_limit_mb'])}")
    lines.append(f"RAM   {mb(workspace['memory_used_mb'])} of {mb(workspace['memory_limit_mb'])}")
    said = [workspace["message"], *(each["text"] for each in workspace["notices"])]
    lines += [f"Kept, even if idle, until {workspace['kept_until']}"] * bool(workspace.get("kept_until"))
    lines += [f"Until {workspace['ends_at']}"] * bool(workspace.get("ends_at"))
    return in_local_time("\n".join([*lines, *filter(None, said)]))


def describe_job(job: Any) -> str:
    """Returns one line on where a job stands."""
    if (job["message"] or "").startswith("It was cancelled"):
        return f"Job {job['id']}{job['message'][len('It') :]}"
    state = {"queued": "is queued", "running": "is running", "cancelled": "was cancelled"}
    return f"Job {job['id']} {state.get(job['state'], job['state'])}. {in_local_time(job['message'] or '')}".rstrip()


def status(options: argparse.Namespace) -> int:
    """Show this workspace's GPU, VRAM and RAM."""
    workspace = call("GET", own_workspace())
    show(options, workspace, describe_workspace(workspace))
    return 0


def resize(options: argparse.Namespace) -> int:
    """Grow or shrink this workspace's shared GPU. Its kernels keep running."""
    if not (options.memory or options.compute):
        raise Failure("Give --memory, --compute or both, as in: labpod resize --memory 16GB")
    change = {"gpu_memory_mb": options.memory, "compute_percent": options.compute}
    workspace = call("PATCH", own_workspace(), change)
    show(options, workspace, describe_workspace(workspace))
    return 0


def keep(options: argparse.Namespace) -> int:
    """Keep this workspace for a time, even if it is idle. A lease or a reservation can still end it."""
    require_unit("the time", options.time)
    length = options.time or call("GET", own_workspace())["usual_keep_s"] or "1h"
    workspace = call("POST", own_workspace("keep"), {"for": length})
    show(options, workspace, in_local_time(f"It is not stopped as idle before {workspace['kept_until']}."))
    return 0


def renew(options: argparse.Namespace) -> int:
    """Start this workspace's GPU lease again. That works while nobody waits for its GPU."""
    show(options, call("POST", own_workspace("renew")), "The lease has started again.")
    return 0


def require_unit(name: str, length: str | None) -> None:
    """Refuses a time that is only a number. Slurm would read minutes, and the service seconds."""
    if (length or "").strip().isdecimal():
        raise Failure(f"Give {name} a unit, such as {length}min or {length}h.")


def run(options: argparse.Namespace) -> int:
    """Run a command as a job, in this folder and environment. It waits its turn, and this workspace may stop."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise Failure("Give a command, as in: labpod run --size heavy -- python train.py")
    if not (options.image or shutil.which(command[0])):
        hint = " Give it without quotes, or begin with: sh -c" if " " in command[0] else ""
        raise Failure(f"There is no command {command[0]!r} here, or it is not executable.{hint}")
    require_unit("--time", options.time)
    given = [each for each in OPTION_FLAGS if getattr(options, each[1]) is not None]
    kinds = {mode or flag: flag for flag, name, mode, _ in given if mode or name == "size"}
    if len(kinds) > 1:
        raise Failure(f"{' and '.join(kinds.values())} ask for different kinds of GPU. Give one of them.")
    asked = {name: getattr(options, name) for _, name, _, _ in given}
    asked.update(("gpu_mode", mode) for _, _, mode, _ in given if mode)
    kept = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ and not options.image}
    body = {"command": command, "options": asked, "cwd": os.getcwd(), "environment": kept}
    job = call("POST", route("jobs"), {**body, "time_limit": options.time, "name": options.name})
    text = f"{describe_job(job)}\nIts output goes to ~/{job['log']}"
    if not kinds:
        text += "\nIt has no GPU. For one, give --size."
    elif not options.time and "It starts by" in (job["message"] or ""):
        text += "\nWith a short --time, a job can start sooner: it may use a gap before others."
    if not options.wait:
        show(options, job, text)
        return 0
    print(text, file=sys.stderr)
    return follow(options, job)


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
        print(f"\nJob {job['id']} goes on. To stop it: labpod cancel {job['id']}", file=sys.stderr)
        raise
    if not printed:
        target.write(ask("GET", route("jobs", job["id"], "log")))
        target.flush()
    print(describe_job(job), file=sys.stderr)
    if options.json:
        show(options, job, "")
    return 0 if job["state"] == "succeeded" else job["exit_code"] or 1


def jobs(options: argparse.Namespace) -> int:
    """List your jobs."""
    found = call("GET", route("jobs"))
    ended = [job["id"] for job in found["jobs"] if job["ended_at"]]
    left_out = set() if options.all else set(ended[:-ENDED_SHOWN])
    rows = [("ID", "STATE", "NAME", "")]
    rows += [
        (it["id"], it["state"], it["name"], it["message"] or "")
        for it in found["jobs"]
        if it["id"] not in left_out
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [
        "  ".join([*map(str.ljust, row, widths), in_local_time(row[3]).partition("\n")[0]]).rstrip()
        for row in rows
    ]
    if left_out:
        lines.append(f"{len(left_out)} older jobs are left out. Give --all for them.")
    show(options, found, "\n".join(lines) if found["jobs"] else "You have no jobs. Send one with labpod run.")
    return 0


def logs(options: argparse.Namespace) -> int:
    """Print a job's output."""
    job = call("GET", route("jobs", options.id))
    if options.follow:
        return follow(options, job)
    path = os.path.expanduser(f"~/{job['log']}")
    if os.path.isfile(path) and not options.json:
        with open(path, "rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
        return 0
    output = ask("GET", route("jobs", job["id"], "log")).decode()
    show(options, {"id": job["id"], "log": output}, output or f"{describe_job(job)} It has printed nothing.")
    return 0


def cancel(options: argparse.Namespace) -> int:
    """Cancel jobs. One that runs gets SIGTERM, and a few seconds to save its work."""
    if bool(options.ids) == options.all:
        raise Failure("Give the ids of the jobs to cancel, or --all.")
    # The last first, so that none starts in the place of another.
    ids = options.ids or [it["id"] for it in call("GET", route("jobs"))["jobs"][::-1] if not it["ended_at"]]
    cancelled = [call("DELETE", route("jobs", each)) for each in ids]
    model = cancelled[0] if len(options.ids) == 1 else {"jobs": cancelled}
    show(options, model, "\n".join(map(describe_job, cancelled)) or "No job of yours waits or runs.")
    return 0


def notebook(options: argparse.Namespace) -> int:
    """Execute a notebook into a copy beside it. For a GPU: labpod run --size heavy -- labpod notebook FILE"""
    try:
        nbclient, nbformat = map(importlib.import_module, ("nbclient", "nbformat"))
    except ImportError:
        print(
            "labpod: nbclient runs notebooks, and it is missing. Run: pip install nbclient", file=sys.stderr
        )
        return NO_RUNNER
    job = f"job-{os.environ['LABPOD_JOB_ID']}" if "LABPOD_JOB_ID" in os.environ else "executed"
    copy = options.file if options.in_place else f"{os.path.splitext(options.file)[0]}.{job}.ipynb"
    try:
        document = nbformat.read(options.file, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise Failure(f"{options.file} is not a notebook: {error}") from None
    for cell in document.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)

    def save() -> None:
        nbformat.write(document, f"{copy}.part")
        os.replace(f"{copy}.part", copy)

    def after_cell(cell: Any, cell_index: int, **more: Any) -> None:
        print(f"Cell {cell_index + 1} of {len(document.cells)} has run.", flush=True)
        print("".join(each.get("text", "") for each in cell.outputs), end="", flush=True)
        save()

    folder = {"metadata": {"path": os.path.dirname(os.path.abspath(options.file))}}
    try:
        nbclient.NotebookClient(
            document, timeout=None, resources=folder, on_cell_executed=after_cell
        ).execute()
    except nbclient.exceptions.CellExecutionError as error:
        print(error, flush=True)
        raise Failure(f"a cell failed with {error.ename}. The results up to there are in {copy}.") from None
    except Exception as error:
        raise Failure(f"the notebook did not finish: {error} What has run is in {copy}.") from None
    finally:
        save()
    show(options, {"notebook": os.path.abspath(copy)}, f"The results are in {copy}.")
    return 0


def make_parser() -> argparse.ArgumentParser:
    """Returns the parser of the command line."""
    parser = argparse.ArgumentParser(prog="labpod", description=__doc__, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print JSON")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    own = {}
    for action in (run, jobs, logs, cancel, status, resize, keep, renew, notebook):
        about = action.__doc__ or ""
        own[action] = commands.add_parser(
            action.__name__, help=about.partition(". ")[0].rstrip("."), description=about, allow_abbrev=False
        )
        own[action].add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        own[action].set_defaults(action=action)
    for flag, name, _, about in OPTION_FLAGS:
        own[run].add_argument(flag, dest=name, metavar=flag[2:].upper(), help=about)
    own[run].add_argument("--time", help="its time limit, such as 8h or 90min (default: the longest allowed)")
    own[run].add_argument("--name", help="what lists call it")
    own[run].add_argument("--wait", action="store_true", help="follow its output, and exit as it did")
    own[run].add_argument("command", nargs=argparse.REMAINDER, help="after --, the program and its arguments")
    own[jobs].add_argument("--all", action="store_true", help="also older ones")
    own[logs].add_argument("id")
    own[logs].add_argument("-f", "--follow", action="store_true", help="until it ends, and exit as it did")
    own[cancel].add_argument("ids", nargs="*", metavar="ID")
    own[cancel].add_argument("--all", action="store_true", help="all that wait or run")
    own[resize].add_argument("--memory", help="the VRAM cap, such as 16GB")
    own[resize].add_argument("--compute", help="the compute share, in percent")
    own[keep].add_argument("time", nargs="?", help="such as 90min (default: an hour, or what the hub allows)")
    own[notebook].add_argument("file")
    own[notebook].add_argument(
        "--in-place", action="store_true", help="write the results into the file itself"
    )
    return parser


def main() -> int:
    """Runs one command, and returns its exit code."""
    parser = make_parser()
    options = parser.parse_args()
    if "action" not in options:
        parser.print_help()
        return 2
    try:
        return int(options.action(options))
    except BrokenPipeError:
        os._exit(141)
    except (Failure, OSError) as failure:
        if options.json:
            print(json.dumps({"message": str(failure)}))
        flags = {name: flag for flag, name, _, _ in OPTION_FLAGS if "_" in name}
        said = re.sub("|".join(flags), lambda found: flags[found[0]], str(failure))
        print(f"labpod: {said}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
