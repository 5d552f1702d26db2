"""Tells what a process is to a stop: a program that can save its work, or only the way to one."""

from __future__ import annotations

import os
import re
import signal

from .processes import Process, read

SHELLS = {"bash", "sh", "dash", "ash", "zsh", "fish", "ksh", "mksh", "csh", "tcsh", "xonsh"}
# These catch SIGTERM, and would then signal their program's workers too, hang up on it, or delete its file.
# A wrapper that does not catch it needs no entry.
WRAPPERS = {
    *("timeout", "make", "gmake", "ninja", "parallel", "tini", "dumb-init", "catatonit", "uvx", "npx"),
    *("sshd", "sshd-session", "deepspeed", "deepspeed.launcher.launch"),
    *("accelerate", "accelerate-launch", "accelerate.commands.launch", "accelerate.commands.accelerate_cli"),
}
# The same, when their command is `run`.
RUNNERS = {"conda", "mamba", "micromamba", "uv", "pixi", "poetry", "pdm", "hatch", "npm"}


def _has(mask: int, number: int) -> bool:
    return bool(mask >> (number - 1) & 1)


def ignores(process: Process, number: int) -> bool:
    """Tells whether the process ignores this signal."""
    return _has(process.ignored, number)


def _names(process: Process) -> set[str]:
    """Returns what the process may be known as. For Python that includes its script or module."""
    program, *arguments = process.words
    names = {process.name, os.path.basename(program).lstrip("-")}
    if os.path.basename(program).startswith("python"):
        names.update([os.path.basename(word) for word in arguments if not word.startswith("-")][:1])
    return names


def is_shell(process: Process) -> bool:
    """Tells whether it is a shell, also one that runs a script."""
    return not SHELLS.isdisjoint(_names(process))


def is_interactive(shell: Process) -> bool:
    """Tells whether a shell is one that someone types into, which outlives SIGTERM."""
    arguments = " ".join(shell.words[1:])
    flags = re.match(r"(--(rcfile|init-file) \S+ ?|-[\w-]+ ?)*", arguments)
    assert flags
    has_no_script = flags[0] == arguments and shell.files.get(0, "").startswith("/dev/pts/")
    return has_no_script or bool(re.search(r"(^| )-[a-z]*i", flags[0]))


def handles_sigterm(process: Process) -> bool:
    """Tells whether it has something of its own to do at SIGTERM. For a shell that is a trap."""
    if is_shell(process):
        return _has(process.caught, signal.SIGTERM) and not is_interactive(process)
    # Python's helper ignores the signal, and ends with the program that it cleans up after.
    if any("resource_tracker" in word for word in process.words):
        return False
    # A program may wait for a blocked signal, or ignore it while it writes a file.
    return _has(process.caught | process.blocked | process.ignored, signal.SIGTERM)


def is_wrapper(process: Process) -> bool:
    """Tells whether it is known to catch SIGTERM only for the sake of the program that it runs."""
    names = _names(process)
    return bool(names & WRAPPERS or (names & RUNNERS and "run" in " ".join(process.words).split()))


def is_rank_of(child: Process, parent: Process) -> bool:
    """Tells whether the parent is torchrun or a launcher that is built on it, and the child one of its ranks."""
    mark = "TORCHELASTIC_RUN_ID="
    if mark not in read(child.pid, "environ"):
        return False
    # It is empty for a process that is ending.
    parents_own = read(parent.pid, "environ")
    return bool(parents_own) and mark not in parents_own


def has_exit_trap(script: Process) -> bool:
    """Tells whether bash has an EXIT trap. It then catches every fatal signal, so a TERM trap does not show."""
    return _has(script.caught, signal.SIGXCPU) and _has(script.caught, signal.SIGVTALRM)


def is_in_foreground(family: list[Process], script: Process) -> bool:
    """Tells whether a script waits for a command, given with its descendants, before it runs a trap.

    A shell has what it starts with `&` ignore SIGINT and SIGQUIT, and their children inherit that. `time` and
    `os.system` ignore them only for themselves, and bash always ignores SIGQUIT. In doubt, the script waits.
    """
    return ignores(script, signal.SIGINT) or not all(
        ignores(each, signal.SIGINT) or (ignores(each, signal.SIGQUIT) and not is_shell(each))
        for each in family
    )
