"""Send jobs to the GPUs, resize this workspace's share, and keep it."""

# This is the `labpod` command. The service checks every value.

from __future__ import annotations

import argparse
import json
import os
import re
from typing import Any, Callable

from .command_client import Failure, call, in_local_time, own_workspace, require_unit, show, tell
from .command_exec import add_arguments as add_exec_arguments
from .command_exec import exec_
from .command_gpus import gpus
from .command_jobs import cancel, jobs
from .command_logs import logs
from .command_notify import add_arguments as add_notify_arguments
from .command_notify import notify
from .command_run import OPTION_FLAGS, again, run
from .command_show import show as show_job
from .command_slurm import Parser, count
from .notebook import add_arguments as add_notebook_arguments
from .notebook import notebook


def mb(amount_mb: int | None) -> str:
    """Returns a size in words."""
    return "unknown" if amount_mb is None else f"{amount_mb:,} MB"


def describe_workspace(workspace: Any) -> str:
    """Returns a few lines on what a workspace holds and uses."""
    if workspace["state"] in ("stopped", "queued"):  # Only a laptop sees these.
        lines = [
            "Your workspace is "
            + ("in the queue." if workspace["state"] == "queued" else "stopped. To start it: labpod start"),
            in_local_time(*workspace["message_parts"]),
        ]
        return "\n".join(lines).strip()
    kinds = {"none": "none", "whole": f"{len(workspace['devices'])} whole", "mig": workspace["mig_profile"]}
    lines = [
        f"GPU   {kinds.get(workspace['gpu_mode']) or 'shared, {compute_percent}% compute'.format(**workspace)}"
    ]
    if workspace["devices"]:
        lines.append(f"VRAM  {mb(workspace['vram_used_mb'])} of {mb(workspace['vram_limit_mb'])}")
    lines.append(f"RAM   {mb(workspace['memory_used_mb'])} of {mb(workspace['memory_limit_mb'])}")
    for words, key in (("Kept, even if idle, until ", "kept_until"), ("Until ", "ends_at")):
        if workspace[key]:
            lines.append(in_local_time(words, {"time": workspace[key]}))
    said = [workspace["message_parts"], *(each["parts"] for each in workspace["notices"])]
    return "\n".join(lines + [in_local_time(*parts) for parts in said if parts])


def status(options: argparse.Namespace) -> None:
    """Show this workspace's GPU, VRAM and RAM."""
    workspace = call("GET", own_workspace())
    show(options, workspace, describe_workspace(workspace))


def resize(options: argparse.Namespace) -> None:
    """Grow or shrink this workspace's shared GPU. Its kernels keep running."""
    if not (options.memory or options.compute):
        raise Failure("Give --memory, --compute or both, as in: labpod resize --memory 16GB")
    change = {"gpu_memory_mb": options.memory, "compute_percent": options.compute}
    workspace = call("PATCH", own_workspace(), change)
    show(options, workspace, describe_workspace(workspace))


def keep(options: argparse.Namespace) -> None:
    """Keep this workspace for a time, even if it is idle. A lease or a reservation can still end it."""
    require_unit("the time", options.time)
    length = options.time or call("GET", own_workspace())["usual_keep_s"] or "1h"
    workspace = call("POST", own_workspace("keep"), {"for": length})
    show(
        options,
        workspace,
        in_local_time("It is not stopped as idle before ", {"time": workspace["kept_until"]}, "."),
    )


def renew(options: argparse.Namespace) -> None:
    """Start this workspace's GPU lease again. That works while nobody waits for its GPU."""
    show(options, call("POST", own_workspace("renew")), "The lease has started again.")


def add_command(commands: Any, action: Callable[[argparse.Namespace], object]) -> argparse.ArgumentParser:
    """Adds a command with the name and the help of its function, and returns its parser."""
    name, about = action.__name__.rstrip("_"), action.__doc__ or ""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=about.partition(". ")[0].rstrip("."), description=about, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    parser.set_defaults(action=action)
    return parser


def make_parser(adapt: Callable[[Any], None] = lambda commands: None) -> argparse.ArgumentParser:
    """Returns the parser of the command line. `adapt` may add to its commands."""
    parser = Parser(prog="labpod", description=__doc__, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print JSON")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    actions = (
        run,
        jobs,
        show_job,
        logs,
        cancel,
        again,
        exec_,
        gpus,
        status,
        resize,
        keep,
        renew,
        notify,
        notebook,
    )
    own: dict[object, argparse.ArgumentParser] = {action: add_command(commands, action) for action in actions}
    for each in (run, again):
        for flag, name, _, about in OPTION_FLAGS:
            own[each].add_argument(flag, dest=name, metavar=flag[2:].upper(), help=about)
    own[run].add_argument(
        "--time", help="its time limit, such as 8h, 90min or 1-12:00:00 (default: the longest allowed)"
    )
    own[run].add_argument("--name", help="what lists call it")
    own[run].add_argument(
        "--cwd", help="its folder (default: this one, or from a laptop your home on the hub)"
    )
    own[run].add_argument(
        "--snapshot", action="store_true", help="run it on this project's code as it is now"
    )
    own[run].add_argument("--stdin", action="store_true", help="its input is what is piped to this command")
    own[run].add_argument("--after", action="append", metavar="ID", help="wait until that job has succeeded")
    own[run].add_argument("--after-any", action="append", metavar="ID", help="wait until that job has ended")
    own[run].add_argument("--array", help="one task for each index, such as 0-19, or 0-19%%3 for 3 at a time")
    own[again].add_argument("--failed", action="store_true", help="only a sweep's tasks that did not succeed")
    own[again].add_argument(
        "--larger", action="store_true", help="with more of the memory that it ran out of"
    )
    own[again].add_argument("--new-code", action="store_true", help="with a new snapshot, if it had one")
    own[again].add_argument("--after", action="append", metavar="ID", help="other jobs to wait for")
    own[again].add_argument("--time", help="another time limit")
    for each in (run, again):
        own[each].add_argument(
            "--requeue",
            metavar="N",
            type=count,
            help="after its time limit or a stop that is not its fault, wait again up to N times",
        )
        own[each].add_argument("--wait", action="store_true", help="follow its output, and exit as it did")
        own[each].add_argument("--parsable", action="store_true", help="print only its id, as for --after")
    own[run].add_argument("command", nargs=argparse.REMAINDER, help="after --, the program and its arguments")
    own[jobs].add_argument("id", nargs="?", help="a sweep")
    own[jobs].add_argument("--all", action="store_true", help="also older ones")
    own[jobs].add_argument("--state", choices=("queued", "running", "succeeded", "failed", "cancelled"))
    for action in (show_job, logs, again):
        own[action].add_argument("id")
    own[logs].add_argument("-f", "--follow", action="store_true", help="until it ends, and exit as it did")
    own[cancel].add_argument("ids", nargs="*", metavar="ID", help="such as 12, 12_3 or 12_[3-9]")
    own[cancel].add_argument("--all", action="store_true", help="all that wait or run")
    # Otherwise argparse takes the -4GB of `--memory -4GB` for a flag.
    own[resize]._negative_number_matcher = re.compile(r"-[\d.]")
    own[resize].add_argument("--memory", help="the VRAM cap, such as 16GB, or a change, such as +4GB or -4GB")
    own[resize].add_argument("--compute", help="the compute share in percent, or a change, such as +10")
    own[keep].add_argument("time", nargs="?", help="such as 90min (default: an hour, or what the hub allows)")
    add_notify_arguments(own[notify])
    add_notebook_arguments(own[notebook])
    add_exec_arguments(own[exec_])
    adapt(commands)
    return parser


def main(parser: argparse.ArgumentParser | None = None) -> int:
    """Runs one command, and returns its exit code."""
    parser = parser or make_parser()
    options = parser.parse_args()
    if "action" not in options:
        parser.print_help()
        return 2
    try:
        return options.action(options) or 0
    except BrokenPipeError:
        os._exit(141)
    except (Failure, OSError) as failure:
        if options.json:
            print(json.dumps({"message": str(failure)}))
        flags = {name: flag for flag, name, _, _ in OPTION_FLAGS if "_" in name}
        said = re.sub("|".join(flags), lambda found: flags[found[0]], str(failure))
        tell(f"labpod: {said}")
        return 1
    except KeyboardInterrupt:
        return 130
