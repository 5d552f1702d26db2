"""Runs the server. It makes the server the last to be killed for memory, and lets work save itself at a stop."""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from . import processes
from .holding import send
from .stop import Stop

WAKE_EVERY_S = 0.5
LOOK_AROUND_EVERY_S = 3
# Jupyter's shutdown fails, and the server runs on, if its signal comes while it restarts a kernel. See `km.ready` in
# https://github.com/jupyter/jupyter_client/blob/main/jupyter_client/multikernelmanager.py
SIGNAL_SERVER_AGAIN_S = 4
# The scores above are the host's, for whoever is over their part of the machine's RAM.
PROGRAMS_SCORE_STEP = 400
# The kernel counts a kill at once, and the process may then take a while to give its memory back.
DIES_WITHIN_S = 5
_WAKERS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}


class Supervisor:
    """Runs the server as a child process, and stops everything in order at the end.

    Making one starts the server. Do so before any thread, since it forks.
    """

    def __init__(self, program: str, command: list[str]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _WAKERS)
        processes.adopt_orphans()
        self._server = os.fork()
        if not self._server:
            _become(program, command)
        processes.take_our_name()
        self._ours = {os.getpid(), self._server, *processes.ancestors(os.getpid())}
        self._ranked: set[int] = set()
        own_score = int(processes.read(os.getpid(), "oom_score_adj"))
        self._programs_score = min(1000, own_score + PROGRAMS_SCORE_STEP)
        self._exit_code: int | None = None
        self._kills_for_ram = 0
        self._killed_for_ram_at = -math.inf
        self.server_ran_out_of_ram = False

    def run(self, look_around: Callable[[], None], grace_s: float) -> int:
        """Waits until the server ends or is told to stop, and returns its exit code.

        It calls `look_around` every few seconds. `grace_s` is for what a server that ends by itself leaves running.
        """
        looked_at = -math.inf
        while self._exit_code is None:
            if time.monotonic() - looked_at > LOOK_AROUND_EVERY_S:
                looked_at = time.monotonic()
                look_around()
            self._rank_for_oom_killer()
            woken = signal.sigtimedwait(_WAKERS, WAKE_EVERY_S)
            if woken and woken.si_signo != signal.SIGCHLD:
                return self._stop_everything()
            self._see_what_ended()
        Stop(self._ours).finish(time.monotonic() + grace_s)
        return self._exit_code

    def _see_what_ended(self) -> None:
        exit_code = processes.reap().get(self._server)
        if (kills := processes.kills_for_ram()) > self._kills_for_ram:
            self._kills_for_ram, self._killed_for_ram_at = kills, time.monotonic()
        if exit_code is not None and self._exit_code is None:
            self._exit_code = exit_code
            is_recent = time.monotonic() - self._killed_for_ram_at < DIES_WITHIN_S
            self.server_ran_out_of_ram = is_recent and exit_code == 128 + signal.SIGKILL

    def _rank_for_oom_killer(self) -> None:
        """Makes the kernel kill any other process before the server when memory runs out.

        It raises everyone else's score, since lowering the server's takes a capability. Children inherit theirs.
        """
        others = processes.pids() - self._ours
        for pid in others - self._ranked:
            with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "r+") as score:
                if int(score.read()) < self._programs_score:
                    score.seek(0)
                    score.write(str(self._programs_score))
        self._ranked = others

    def _stop_everything(self) -> int:
        """Stops the programs, and then the server, which would kill its kernels. Returns the server's exit code.

        Whoever asked for this ends the container when the grace time is over.
        """
        stop = Stop(self._ours)
        signal_at = -math.inf
        while True:
            is_anything_left = stop.step()
            self._see_what_ended()
            if self._exit_code is not None:
                if not is_anything_left:
                    return self._exit_code
            elif (not is_anything_left or stop.is_servers_turn) and time.monotonic() > signal_at:
                signal_at = time.monotonic() + SIGNAL_SERVER_AGAIN_S
                send(self._server, signal.SIGTERM)
                send(self._server, signal.SIGCONT)
            time.sleep(stop.pause_s)


def _become(program: str, command: list[str]) -> None:
    try:
        # The docker-stacks images' `tini -g` signals our whole group, and the server's turn comes later.
        os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _WAKERS)
        os.execv(program, command)
    except OSError as error:
        print(f"labpod: {program} cannot be run: {error.strerror}.", file=sys.stderr, flush=True)
    os._exit(126)
