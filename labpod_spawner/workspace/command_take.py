"""`labpod gpu`, which takes a GPU into a running workspace and gives it back."""

from __future__ import annotations

import argparse
import time
from typing import Any

from .command_client import Failure, call, in_local_time, on_a_laptop, own_workspace, require_unit, show, tell
from .command_request import options_asked
from .command_workspace import describe_gpu, describe_wait, describe_workspace, mb

# The first in the queue asks often, so that a card does not stand unused.
FIRST_ASKS_EVERY_S, OTHERS_ASK_EVERY_S = 0.25, 2
_EXAMPLE = "labpod gpu take --size light (or medium, or heavy)"


def gpu(options: argparse.Namespace) -> None:
    """Take a GPU into this workspace, or give it back. Alone, it shows what this workspace has."""
    workspace = call("GET", own_workspace())
    lines = [describe_workspace(workspace), ""]
    if workspace["gpu"]["can_change"]:
        if workspace["devices"] or workspace["queue_position"]:
            lines.append(
                f"To {'give it back' if workspace['devices'] else 'stop waiting'}: labpod gpu release"
            )
        else:
            lines.append(f"To take one now: {_EXAMPLE}")
    show(options, workspace, "\n".join([*lines, "To see what is free: labpod gpus"]))


def take(options: argparse.Namespace) -> int:
    """Take a GPU, and wait for it if it is busy. Kernels, terminals and ssh stay. With no size, it is the last one."""
    require_unit("--time", options.time)
    if options.bare_size and options.size:
        raise Failure(f"{options.bare_size} is one word too many. Give one size.")
    options.size = options.bare_size or options.size
    asked = options_asked(options)
    asked.update({} if options.time is None else {"time_limit": options.time})
    workspace = _ask_for(asked)
    if workspace["queue_position"] and options.no_wait:
        how = "It comes by itself. To stop waiting: labpod gpu release"
        show(options, workspace, f"You are {describe_wait(workspace)}.{_why(workspace)} {how}")
        return 0
    try:
        workspace = _once_it_has_come(workspace)
    except KeyboardInterrupt:
        _stop_waiting()
        raise
    show(options, workspace, _what_it_got(workspace))
    return 0


def _ask_for(asked: dict[str, Any]) -> Any:
    """The service's words for a take that names no GPU are those of its options, and not of our flags."""
    try:
        return call("PUT", own_workspace("gpu"), asked)
    except Failure as failure:
        if failure.status == 400 and not {"size", "gpu_mode"} & asked.keys():
            access = call("GET", own_workspace())["gpu"]
            if access["can_change"] and not access["last_request"]:
                raise Failure(f"Say which GPU to take, as in: {_EXAMPLE}") from None
        raise


def _once_it_has_come(workspace: Any) -> Any:
    """Returns the workspace with its GPU. The queue outlasts a restart of the Hub, so this does too."""
    told, way_out = "", " Ctrl-C leaves the queue."
    while not workspace["devices"]:
        if not (workspace["queue_position"] or workspace["gpu"]["is_arriving"]):
            why = in_local_time(*workspace["message_parts"])
            raise Failure(f"This workspace no longer waits for a GPU. {why}".strip())
        news = f"Waiting for a GPU: {describe_wait(workspace)}."
        if workspace["queue_position"] and news != told:
            tell(news + (way_out and _why(workspace) + way_out))
            told, way_out = news, ""
        workspace = _next_look(workspace)
    return workspace


def _why(workspace: Any) -> str:
    return f" {in_local_time(*workspace['gpu']['why_parts'])}".rstrip()


def _next_look(workspace: Any) -> Any:
    time.sleep(OTHERS_ASK_EVERY_S if (workspace["queue_position"] or 1) > 1 else FIRST_ASKS_EVERY_S)
    has_told = False
    while True:
        try:
            return call("GET", own_workspace())
        except Failure as failure:
            if 0 < failure.status < 500:
                raise
        if not has_told:
            tell("The Hub is not answering. You keep your place, and this goes on waiting.")
        has_told = True
        time.sleep(OTHERS_ASK_EVERY_S)


def _stop_waiting() -> None:
    try:
        call("DELETE", own_workspace("gpu"))
    except Failure as failure:
        tell(
            f"\nlabpod: {failure}\nYou may still get the GPU. If you do not want it, run: labpod gpu release"
        )
    else:
        tell("\nYou have left the queue.")


def _what_it_got(workspace: Any) -> str:
    whose = "Your workspace" if on_a_laptop() else "This workspace"
    vram = f", with {mb(workspace['vram_limit_mb'])} of VRAM" if workspace["vram_limit_mb"] else ""
    until = ["until ", {"time": workspace["ends_at"]}] if workspace["ends_at"] else ["until you give it back"]
    lines = [
        in_local_time(f"{whose} has its GPU ({describe_gpu(workspace)}{vram}) ", *until, "."),
        "When you have finished: labpod gpu release",
        *(in_local_time(*each["parts"]) for each in workspace["notices"] if each["kind"] == "gpu_missed"),
    ]
    return "\n".join(lines)


def release(options: argparse.Namespace) -> None:
    """Give this workspace's GPU back, or stop waiting for one. The workspace goes on."""
    before = call("GET", own_workspace())
    try:
        workspace = call("DELETE", own_workspace("gpu") + "?force=true" * options.force)
    except Failure as failure:
        if failure.answer.get("holders") and not options.force:
            way = "Let them finish, or shut those kernels down. To end them now: labpod gpu release --force"
            raise Failure(f"{failure}\n{way}", failure.status, failure.answer) from None
        raise
    if before["devices"]:
        text = "The GPU has been given back."
    else:
        text = "You have left the queue." if before["queue_position"] else "There is no GPU to give back."
    show(options, workspace, text)
