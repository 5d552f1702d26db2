"""`labpod exec`, which joins this terminal, or these pipes, to a command inside a running job."""

from __future__ import annotations

import argparse
import json
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Iterator

from . import exec_messages as messages
from .command_client import SERVICE, Failure, ask, job_route, own_login, requested, tell
from .websocket import WebSocket, upgrade_headers

LOOK_AT_SIZE_EVERY_S = 0.2
# The service pings far more often.
SILENCE_S = 120
EXAMPLE = "labpod exec 12 -- nvidia-smi"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("id")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="after --, the program and its arguments")


def exec_(options: argparse.Namespace) -> int:
    """Run a command inside a running job of yours. It has the job's GPU, folder and variables."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or command[0][:1] in ("", "-"):
        raise Failure(f"Give a job's id and then a command, as in: {EXAMPLE}. For a shell, give bash.")
    path = f"{job_route(options.id)}/exec"
    ask("GET", path)  # A proxy may drop the words of a refused websocket.
    with requested(own_login(), "GET", SERVICE + path, **upgrade_headers()) as (connection, response, _):
        if response.status != 101:
            raise Failure(f"No websocket came about (HTTP {response.status}). A proxy may not pass them on.")
        has_terminal = _has_terminal()
        with _raw_terminal() if has_terminal else nullcontext():
            end = Session(WebSocket(connection.sock), has_terminal).run(command)
    if end["message"]:
        tell(f"labpod: {end['message']}")
    return 1 if end["exit_code"] is None else int(end["exit_code"])


def _has_terminal() -> bool:
    """Tells whether all three streams are a terminal, and we are in its foreground."""
    with suppress(OSError):
        return all(map(os.isatty, range(3))) and (sys.platform == "win32" or os.tcgetpgrp(0) == os.getpgrp())
    return False


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Has the terminal pass on each key as it is typed, Ctrl-C too."""
    if sys.platform == "win32":
        from .laptop.windows import raw_console

        with raw_console():
            yield
    else:
        import termios
        import tty

        before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSADRAIN)
        try:
            yield
        finally:
            with suppress(termios.error):  # Its window may have been closed.
                termios.tcsetattr(0, termios.TCSADRAIN, before)


class Session:
    """One command's run. Input and output have a thread each, since either may block for as long as it likes."""

    def __init__(self, websocket: WebSocket, has_terminal: bool) -> None:
        self._websocket, self._has_terminal = websocket, has_terminal
        self._to_send: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._to_print: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._window = threading.Semaphore(messages.WINDOW_MESSAGES)
        # Windows can wait only for sockets.
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._print_failure: OSError | None = None

    def run(self, command: list[str]) -> Any:
        """Returns how the command ended."""
        printer = threading.Thread(target=self._print, daemon=True)
        printer.start()
        threading.Thread(target=self._read_input, daemon=True).start()
        signal.signal(signal.SIGINT, self._interrupt)
        for name in ("SIGTERM", "SIGHUP"):  # So that the terminal is put back.
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
                signal.signal(getattr(signal, name), lambda number, frame: sys.exit(128 + number))
        try:
            end = self._converse(command)
        except OSError as error:
            end = {"exit_code": None, "message": f"The connection to the job was lost: {error}."}
        self._to_print.put(b"")
        printer.join()
        if self._print_failure:
            raise self._print_failure
        return end

    def _converse(self, command: list[str]) -> Any:
        websocket, size, heard_at = self._websocket, self._size(), time.monotonic()
        websocket.send(messages.START + json.dumps({"command": command, "terminal": size}).encode())
        while not self._print_failure:
            is_decrypted = getattr(websocket.line, "pending", int)()
            wait_s = 0 if is_decrypted else LOOK_AT_SIZE_EVERY_S
            ready = select.select([websocket.line, self._woken], [], [], wait_s)[0]
            if is_decrypted or websocket.line in ready:
                message, heard_at = websocket.receive(), time.monotonic()
                if message[:1] == messages.EXIT:
                    return json.loads(message[1:])
                if message == messages.CONFIRM:
                    self._window.release()
                elif message[:1] in (messages.OUTPUT, messages.ERRORS):
                    self._to_print.put(message)
            elif time.monotonic() - heard_at > SILENCE_S:
                raise TimeoutError(f"nothing came for {SILENCE_S} s")
            if self._woken in ready:
                self._woken.recv(4096)
            # If the other side has closed, its last words are still to be read.
            with suppress(OSError):
                if size != (size := self._size()):
                    websocket.send(messages.RESIZE + json.dumps(size).encode())
                while not self._to_send.empty():
                    websocket.send(self._to_send.get())
        return None

    def _size(self) -> dict[str, Any] | None:
        if not self._has_terminal:
            return None
        columns, rows = os.get_terminal_size(1)
        return {"rows": rows, "columns": columns, "type": os.environ.get("TERM")}

    def _post(self, message: bytes) -> None:
        self._to_send.put(message)
        with suppress(OSError):
            self._waker.send(b".")

    def _interrupt(self, number: int, frame: object) -> None:
        """Passes the first Ctrl-C on. The second one leaves, which ends the command."""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._post(messages.INTERRUPT)

    def _read_input(self) -> None:
        # With the output in a pipe, the keys may be meant for a pager.
        if self._has_terminal or not os.isatty(0):
            with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as given:
                while sys.stdin and self._window.acquire() and (data := given.read(messages.MOST_DATA_BYTES)):
                    self._post(messages.INPUT + data)
        self._post(messages.INPUT)

    def _print(self) -> None:
        try:
            with open(1, "wb", closefd=False) as output, open(2, "wb", closefd=False) as errors:
                while message := self._to_print.get():
                    target = output if message[:1] == messages.OUTPUT else errors
                    target.write(message[1:])
                    target.flush()
                    self._post(messages.CONFIRM)
        except OSError as error:
            self._print_failure = error
