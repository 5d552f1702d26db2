"""Decides what input a job gets. It never uses up or waits for what may be meant for the command's caller."""

from __future__ import annotations

import os
import stat
import struct
import sys
from contextlib import suppress

from .command_client import Failure
from .command_program import PYTHON, SHELL, Program

MAX_INPUT_BYTES = 512 * 1024
NOT_SENT = (
    "Input is waiting, and is not sent to the job. To send it, give --stdin. To silence this, add </dev/null"
)


def take(program: Program, *, is_asked_for: bool) -> bytes:
    """Returns the job's input. `is_asked_for` stands for --stdin."""
    mode, content = _mode(), b""
    if stat.S_ISREG(mode) and os.lseek(0, 0, os.SEEK_CUR) == 0:
        content = os.pread(0, MAX_INPUT_BYTES + 1, 0)
    elif mode and (is_asked_for or (program.reads_its_script and _is_pipe(mode))):
        content = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    return _checked(program, content)


def _checked(program: Program, content: bytes) -> bytes:
    if len(content) > MAX_INPUT_BYTES:
        raise Failure(
            f"A job's input may have {MAX_INPUT_BYTES // 1024} KB, and this is more. Have the job read a file in "
            "your home, as in: labpod run -- sh -c 'python x.py < data'. For no input, add </dev/null"
        )
    # Only for these two do we know every flag.
    if program.reads_its_script and program.interpreter in (PYTHON, SHELL) and not content.strip():
        raise Failure(
            f"{program.name} has no script and gets no input, so the job would run nothing. "
            "Name a script, or send one with < or --stdin."
        )
    return content


def take_on_a_laptop(program: Program, *, is_asked_for: bool) -> bytes:
    """Returns the job's input, as `take` does with what every system has."""
    is_a_file = bool(sys.stdin) and stat.S_ISREG(os.fstat(0).st_mode) and os.lseek(0, 0, os.SEEK_CUR) == 0
    is_piped = bool(sys.stdin) and not sys.stdin.isatty()
    content = b""
    if is_a_file or is_asked_for or (program.reads_its_script and is_piped):
        content = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if is_a_file:
        os.lseek(0, 0, os.SEEK_SET)
    return _checked(program, content)


def is_waiting() -> bool:
    """Tells whether a file or a pipe has unread input, or soon will. Keys that were typed ahead do not count."""
    mode = _mode()
    if stat.S_ISREG(mode):
        return 0 < os.lseek(0, 0, os.SEEK_CUR) < os.fstat(0).st_size
    if not _is_pipe(mode):
        return False
    import fcntl
    import termios

    with suppress(OSError):
        if struct.unpack("i", fcntl.ioctl(0, termios.FIONREAD, bytes(4))) != (0,):
            return True
    return _follows_in_a_pipeline()


def _follows_in_a_pipeline() -> bool:
    """Tells whether the caller has started a program that writes to our input, and has not written yet."""
    caller = os.getppid()
    with suppress(OSError), open(f"/proc/{caller}/task/{caller}/children") as children:
        for pid in children.read().split():
            with suppress(OSError):
                if int(pid) != os.getpid() and os.path.samestat(os.stat(f"/proc/{pid}/fd/1"), os.fstat(0)):
                    return True
    return False


def _mode() -> int:
    """Returns the kind of file that the input is, or 0 if it cannot be read, as under nohup."""
    import fcntl  # Windows has none, and a laptop never comes here.

    with suppress(OSError):
        if sys.stdin and fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            return os.fstat(0).st_mode
    return 0


def _is_pipe(mode: int) -> bool:
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
