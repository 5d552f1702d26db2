"""Tells a user why their server ended, in the same words on any engine."""

import re
from collections.abc import Mapping

from ..core.wording import gb
from ..store.records import GrantRecord

MAX_OUTPUT_CHARS = 2000
SIGKILL_EXIT = 137


def stopped_while_starting(exit_code: int | None) -> str:
    """Returns the words that follow "Your server"."""
    return "stopped while starting" + (f", with exit code {exit_code}" if exit_code else "")


def ended_with(record: GrantRecord, exit_code: int) -> str:
    """Explains the exit code of a server that had been running."""
    if exit_code == SIGKILL_EXIT:
        return (
            f"It was killed, most likely for passing its {gb(record.limits.memory_mb)} memory limit. "
            "Files in /dev/shm count towards that limit."
        )
    if exit_code == 0:
        return "Its server shut down."
    return f"Its server ended with exit code {exit_code}."


def done_by(what: str, name: str, reason: str = "") -> str:
    """Tells an owner `what` someone else did to their workspace, and why."""
    return f"It was {what} by {name}." + (f" The reason: {reason}" if reason else "")


def with_last_output(what: str, output: str, environment: Mapping[str, str], hint: str = "") -> str:
    """Says `what` a server did, and what it last printed."""
    output = safe_to_show(output, environment)
    printed = f"Its last output:\n{output}" if output else "It printed nothing."
    return f"Your server {what}. {hint}{printed}"


def safe_to_show(output: str, environment: Mapping[str, str]) -> str:
    """Returns the end of a container's output, without colours and without the secrets of its environment."""
    for name, value in environment.items():
        if value and re.search("TOKEN|SECRET|PASSWORD", name):
            output = output.replace(value, "[hidden]")
    return re.sub(r"\x1b\[[0-9;]*m", "", output)[-MAX_OUTPUT_CHARS:]
