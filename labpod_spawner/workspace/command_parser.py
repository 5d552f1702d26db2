"""Every command and flag of the `labpod` command. The service checks the values."""

from __future__ import annotations

import argparse
import re
from typing import Any, Callable

from .command import add_command, gpu_parser
from .command_exec import add_arguments as add_exec_arguments
from .command_exec import exec_
from .command_gpus import gpus
from .command_jobs import cancel, jobs
from .command_logs import logs
from .command_notify import add_arguments as add_notify_arguments
from .command_notify import notify
from .command_request import add_flags
from .command_run import again, run
from .command_show import show as show_job
from .command_slurm import Parser, count
from .command_workspace import keep, renew, resize, status
from .notebook import add_arguments as add_notebook_arguments
from .notebook import notebook


def make_parser(adapt: Callable[[Any, Any], None] = lambda *commands: None) -> argparse.ArgumentParser:
    """Returns the parser of the command line. `adapt` may add to its commands, and to those below `gpu`."""
    parser, commands, of_gpu = gpu_parser(Parser)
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
        add_flags(own[each])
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
        own[each].add_argument(
            "--preemptible",
            action="store_true",
            help="it may borrow idle GPUs beyond your caps, and is stopped and waits again when others need them",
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
    own[gpus].add_argument("mistyped", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add_notify_arguments(own[notify])
    add_notebook_arguments(own[notebook])
    add_exec_arguments(own[exec_])
    adapt(commands, of_gpu)
    return parser
