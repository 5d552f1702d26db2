"""`labpod start`, which starts a stopped workspace or puts it in the queue."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any
from urllib.parse import quote

from ..command_client import Failure, ask_hub, call, own_login, own_workspace, show, tell
from ..command_request import add_flags, options_asked
from ..command_workspace import describe_workspace

BUSY = 409


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    add_flags(parser)
    parser.add_argument("--on-demand", action="store_true", help="have the GPU only while your code uses it")
    parser.add_argument("--queue", action="store_true", help="join the queue if the GPUs are busy")


def start(options: argparse.Namespace) -> None:
    """Start your workspace. With no size, it gets what it had last time."""
    workspace, asked = _workspace(), options_asked(options)
    asked.update({"on_demand": True} if options.on_demand else {})
    state = workspace["state"]
    if state == "stopping":
        raise Failure("Your workspace is still stopping. Try again in a moment.")
    if asked and state in ("starting", "running"):
        way = "For another size, stop it first in the browser."
        if workspace["gpu"]["can_change"]:
            way = f"For another GPU, run: {'labpod gpu release && ' * bool(workspace['devices'])}labpod gpu take"
        raise Failure(f"Your workspace is {state} already. {way}")
    if asked and not {"size", "gpu_mode"} & asked.keys():
        asked = {**(workspace.get("request") or {}), **asked}
    if state == "stopped" or asked:
        try:
            tell("Starting your workspace...")
            ask_hub("POST", _server_route(), asked or None)
            state = "starting"
        except Failure as failure:
            if failure.status != BUSY:
                raise
            _offer_the_queue(options, failure)
            call("POST", own_workspace("queue"), asked)
    if state == "starting":
        _wait_until_ready()
    workspace = _workspace()
    show(options, workspace, _describe(workspace))


def _workspace() -> Any:
    try:
        return call("GET", own_workspace())
    except Failure as failure:
        if failure.status == 404:
            raise Failure(
                f"You have no workspace {own_login().server!r}. Add it on the hub's home page."
            ) from None
        raise


def _server_route() -> str:
    user, server = (quote(each, safe="") for each in (own_login().user, own_login().server))
    return f"users/{user}/servers/{server}" if server else f"users/{user}/server"


def _offer_the_queue(options: argparse.Namespace, busy: Failure) -> None:
    """Returns only if the user wants to wait."""
    if options.queue:
        return
    if options.json or not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Failure(f"{busy}\nTo wait for it, give --queue.")
    tell(str(busy))
    print("Join the queue? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("It was not started.")


def _wait_until_ready() -> None:
    """The Hub's stream of progress ends with the start, and has why that failed."""
    try:
        lines = ask_hub("GET", f"{_server_route()}/progress").splitlines()
        last: Any = [{}, *(json.loads(line[5:]) for line in lines if line.startswith(b"data:"))][-1]
    except Failure as failure:
        if failure.status != 400:  # It has none while it cleans up after a failure.
            raise
        last = {}
    if not last.get("ready"):
        raise Failure(last.get("message") or _workspace()["message"] or "Your workspace did not start.")


def _describe(workspace: Any) -> str:
    if workspace["state"] == "queued":
        return describe_workspace(workspace)
    path = "".join(f"{quote(each, safe='@~')}/" for each in (workspace["user"], workspace["server"]) if each)
    return f"Your workspace is at {own_login().url}/user/{path}\n{describe_workspace(workspace)}"
