"""The parts of the `labpod` command that show, resize and keep a workspace."""

from __future__ import annotations

import argparse
from typing import Any

from .command_client import Failure, call, in_local_time, own_workspace, require_unit, show


def mb(amount_mb: int | None) -> str:
    """Returns a size in words."""
    return "unknown" if amount_mb is None else f"{amount_mb:,} MB"


def describe_gpu(workspace: Any) -> str:
    """Returns what a workspace holds now, such as "1 whole"."""
    kinds = {"none": "none", "whole": f"{len(workspace['devices'])} whole", "mig": workspace["mig_profile"]}
    return kinds.get(workspace["gpu_mode"]) or f"shared, {workspace['compute_percent']}% compute"


def describe_wait(workspace: Any) -> str:
    """Returns a waiting workspace's place, and its expected time if it has one."""
    when = [", expected at ", {"time": workspace["starts_by"]}] if workspace["starts_by"] else []
    return in_local_time(f"number {workspace['queue_position']} in the queue", *when)


def _gpu_line(workspace: Any) -> str:
    held, gpu = describe_gpu(workspace), workspace["gpu"]
    if gpu["is_leaving"]:
        return f"{held}, being given back"
    if gpu["is_arriving"]:
        return "arriving"
    if workspace["devices"]:
        return f"{held}, until no program needs it" if gpu["returns_by_itself"] else held
    if workspace["queue_position"]:
        return f"none yet: {describe_wait(workspace)}"
    return "none now: it comes when a program needs it" if gpu["on_demand"] else held


def describe_workspace(workspace: Any) -> str:
    """Returns a few lines on what a workspace holds and uses."""
    if workspace["state"] in ("stopped", "queued"):  # Only a laptop sees these.
        lines = [
            "Your workspace is "
            + ("in the queue." if workspace["state"] == "queued" else "stopped. To start it: labpod start"),
            in_local_time(*workspace["message_parts"]),
        ]
        return "\n".join(lines).strip()
    lines = [f"GPU   {_gpu_line(workspace)}"]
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
    """Keep this workspace's GPU for a time, even if it is idle. A lease or a reservation can still take it."""
    require_unit("the time", options.time)
    length = options.time or call("GET", own_workspace())["usual_keep_s"] or "1h"
    workspace = call("POST", own_workspace("keep"), {"for": length})
    text = in_local_time("It does not count as idle before ", {"time": workspace["kept_until"]}, ".")
    if workspace["gpu"]["returns_by_itself"]:
        text += (
            "\nThe GPU still goes back once no program has it. To hold it between programs: labpod gpu take"
        )
    show(options, workspace, text)


def renew(options: argparse.Namespace) -> None:
    """Start this workspace's GPU lease again. That works while nobody waits for its GPU."""
    show(options, call("POST", own_workspace("renew")), "The lease has started again.")
