"""Runs the command of a `labpod exec` inside a job's container, as the job's own command was run.

The engine starts this with plain pipes, which carry `exec_messages`. The terminal is made here, so it is the same on
any engine, and the command is in no argument that an engine would list or log.
"""

from __future__ import annotations

import fcntl
import json
import os
import queue
import re
import select
import signal
import struct
import termios
import threading
import time
from contextlib import suppress
from typing import Any, Callable, NoReturn

from . import exec_messages as messages
from . import job_command, processes
from .holding import send

RUNNER_WITHIN_S = 10
# An engine may leave our input open when the service dies.
SILENCE_S = 120
HANG_UP_GRACE_S = 2


class Caller:
    """The other end of our pipes. Any thread may send."""

    def __init__(self) -> None:
        self._pipe = open(1, "wb", closefd=False)  # noqa: SIM115
        self._sending = threading.Lock()
        self.window = threading.Semaphore(messages.WINDOW_MESSAGES)

    def send(self, kind: bytes, data: bytes = b"") -> None:
        with self._sending, suppress(OSError):
            self._pipe.write(messages.with_length(kind + data))
            self._pipe.flush()

    def receive(self) -> tuple[bytes, bytes]:
        """Returns the next message's kind and data. Raises EOFError once the caller has gone."""
        message = self._read(int.from_bytes(self._read(messages.LENGTH_BYTES), "big"))
        return message[:1], message[1:]

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (select.select([0], [], [], SILENCE_S)[0] and (more := os.read(0, count - len(data)))):
                raise EOFError
            data += more
        return data

    def copy_from(self, descriptor: int, kind: bytes) -> None:
        with suppress(OSError):  # That is how a terminal ends.
            while data := os.read(descriptor, messages.MOST_DATA_BYTES):
                self.window.acquire()
                self.send(kind, data)

    def finish(self, exit_code: int | None, message: str | None = None) -> None:
        """Says how it ended. Exit only once the caller has gone: with input unread, Podman drops the last output."""
        self.send(messages.EXIT, json.dumps({"exit_code": exit_code, "message": message}).encode())

    def refuse(self, exit_code: int | None, message: str) -> NoReturn:
        """Says why nothing was run, and exits."""
        self.finish(exit_code, message)
        with suppress(EOFError):
            while True:
                self.receive()
        os._exit(0)


def _join_the_job() -> dict[str, Any] | None:
    """Becomes the user of the job's runner, and returns what that gave the job's command. None if it has not yet."""
    for pid in sorted(processes.pids() - {os.getpid()}):
        if processes.read(pid, "comm").strip() != processes.OUR_NAME:
            continue
        status = dict(re.findall(r"^(Uid|Gid|Groups):(.*)", processes.read(pid, "status"), re.M))
        ids = {key: [int(each) for each in numbers.split()] for key, numbers in status.items()}
        # An image's entrypoint may begin as root, and go on as another user.
        if os.getuid() == 0 and ids and ids["Uid"][0]:
            os.setgroups(ids["Groups"])
            os.setgid(ids["Gid"][0])
            os.setuid(ids["Uid"][0])
        if found := job_command.surroundings_kept_by(pid):
            return found
    return None


def _resize(terminal: int, size: dict[str, Any]) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", size["rows"], size["columns"], 0, 0))


def _take_the_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _end_all_below() -> None:
    """Hangs up on what the command started, and kills what is left after a moment."""
    kill_at, told = time.monotonic() + HANG_UP_GRACE_S, set()
    while living := [pid for pid in processes.living_below({os.getpid()}) if send(pid, 0)]:
        for pid in living:
            if time.monotonic() > kill_at:
                send(pid, signal.SIGKILL)
            elif pid not in told:
                told.add(pid)
                send(pid, signal.SIGHUP)
                send(pid, signal.SIGCONT)
        time.sleep(0.02)


def _in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _feed(caller: Caller, given: queue.SimpleQueue[bytes], descriptor: int, is_terminal: bool) -> None:
    """Writes the caller's input, up to its end. What the command no longer takes is dropped."""
    while data := given.get():
        with suppress(OSError):
            while data:
                data = data[os.write(descriptor, data) :]
        caller.send(messages.CONFIRM)
    if not is_terminal:
        os.close(descriptor)


def _listen(caller: Caller, pid: int, descriptor: int, is_terminal: bool) -> None:
    """Does what the caller says. Once they have gone, or say what makes no sense, it ends everything."""
    given: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    _in_background(_feed, caller, given, descriptor, is_terminal)
    try:
        while given.qsize() <= messages.WINDOW_MESSAGES + 1:
            kind, data = caller.receive()
            if kind == messages.INPUT:
                given.put(data)
            elif kind == messages.CONFIRM:
                caller.window.release()
            elif kind == messages.RESIZE and is_terminal:
                _resize(descriptor, json.loads(data))
            elif kind == messages.INTERRUPT:
                send(-pid, signal.SIGINT)
    finally:
        _end_all_below()
        os._exit(0)


def _run(caller: Caller, asked: dict[str, Any], job: dict[str, Any]) -> None:
    how: dict[str, Any] = {}
    if size := asked.get("terminal"):
        to_it, its = os.openpty()
        _resize(to_it, size)
        outputs = {messages.OUTPUT: to_it}
        job["environment"]["TERM"] = size.get("type") or "xterm"
        how.update(stdin=its, stdout=its, stderr=its, preexec_fn=_take_the_terminal)
        handed_over = [its]
    else:
        (its_input, to_it), (output, its_output), (errors, its_errors) = os.pipe(), os.pipe(), os.pipe()
        outputs = {messages.OUTPUT: output, messages.ERRORS: errors}
        how.update(stdin=its_input, stdout=its_output, stderr=its_errors)
        handed_over = list(how.values())
    said: list[str] = []
    process = job_command.open_process({**job, "command": asked["command"]}, said.append, **how)
    if isinstance(process, int):
        caller.refuse(process, said[0])
    for descriptor in handed_over:
        os.close(descriptor)
    copiers = [_in_background(caller.copy_from, descriptor, kind) for kind, descriptor in outputs.items()]
    listener = _in_background(_listen, caller, process.pid, to_it, bool(size))
    while (ended := os.wait())[0] != process.pid:
        pass
    _end_all_below()
    for each in copiers:
        each.join()
    caller.finish(processes.exit_code_of(ended[1]))
    listener.join()


def main() -> None:
    """Runs the command that the first message names, until it ends or the caller goes."""
    caller, deadline = Caller(), time.monotonic() + RUNNER_WITHIN_S
    asked = json.loads(caller.receive()[1])
    # If the job runs short of RAM, the kernel takes these processes first.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    while not (job := _join_the_job()):
        if time.monotonic() > deadline:
            caller.refuse(None, "The job's command has not begun, or it began before the hub was upgraded.")
        time.sleep(0.05)
    processes.take_our_name()
    processes.adopt_orphans()
    _run(caller, asked, job)
