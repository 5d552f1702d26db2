"""`labpod gpus`, which shows what is free and who waits."""

from __future__ import annotations

import argparse
from collections import Counter
from typing import Any, Sequence

from .command_client import Failure, call, in_local_time, show

WAITERS_SHOWN = 10
_STATES = {"kept": "kept for the queue", "whole": "taken", "mig": "MIG", "excluded": "not offered"}


def gpus(options: argparse.Namespace) -> None:
    """Show which GPUs are free, the queue, and your GPU-hours."""
    if options.mistyped:
        meant = " ".join(options.mistyped)
        raise Failure(f"`labpod gpus` only shows what is free. Did you mean: labpod gpu {meant}")
    board = call("GET", "board")
    lines = ["The GPU driver is not answering."] * board["driver_down"]
    if board["gpus"]:
        lines += _table([("GPU", "MODEL", "STATE", "FREE", "HELD BY"), *map(_card_row, board["gpus"])])
    elif not lines:
        lines.append("This hub has no GPU.")
    shown = [it for number, it in enumerate(board["queue"]) if number < WAITERS_SHOWN or it["is_mine"]]
    waiters = _table([("PLACE", "WHO", "WANTS", "EXPECTED"), *map(_waiter_row, shown)])
    lines += ["", *waiters] if shown else ["", "Nobody is waiting."]
    if len(shown) < board["queue_length"]:
        lines.append(f"These are {len(shown)} of the {board['queue_length']:,} in the queue.")
    if board["standing"]:
        lines += ["", in_local_time(*board["standing"]["message_parts"])]
    show(options, board, "\n".join(lines))


def _card_row(card: Any) -> Sequence[str]:
    if card["free_slices"]:
        free = _counted(card["free_slices"])
    elif card["free_mb"]:
        free = f"{card['free_mb'] / 1024:.1f} GB".replace(".0 ", " ")
    else:
        free = "all" if card["state"] == "free" else "-"
    holders = [*map(_who, card["holders"]), *["outside the Hub"] * card["is_used_outside"]]
    number = f"{card['node']}/{card['index']}" if card.get("node") else str(card["index"])
    return number, card["name"], _STATES.get(card["state"], card["state"]), free, _counted(holders)


def _waiter_row(waiter: Any) -> Sequence[str]:
    expected = in_local_time({"time": waiter["starts_by"]}) if waiter["starts_by"] else ""
    return str(waiter["position"] or "paused"), _who(waiter), waiter["wants"], expected


def _who(workload: Any) -> str:
    which = f"job {workload['job']}" if workload["job"] else workload["server"]
    which = ", ".join(filter(None, (which, workload.get("borrowed") and "borrowed")))
    return (workload["user"] or "someone") + (f" ({which})" if which else "")


def _counted(names: Sequence[str]) -> str:
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in Counter(names).items())


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
