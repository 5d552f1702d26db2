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

WAKE_EVERY_S = 0.5
LOOK_AROUND_EVERY_S = 3
STOPPING_EVERY_S = 0.02
# Jupyter's shutdown fails, and the server runs on, if its signal comes while it restarts a kernel. See `km.ready` in
# https://github.com/jupyter/jupyter_client/blob/main/jupyter_client/multikernelmanager.py
SIGNAL_SERVER_AGAIN_S = 4
_WAKERS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}


class Supervisor:
    """Runs the server as a child process, and stops everything in order at the end.

    Making one starts the server. Do so before any thread, since it forks.
    """

    def __init__(self, program: str, command: list[str]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _WAKERS)
        self._server = os.fork()
        if not self._server:
            _become(program, command)
        # People free their GPU with `pkill python`, which must not stop the workspace.
        with suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write("labpod")
        self._ours = {os.getpid(), *processes.ancestors(os.getpid(), processes.living())}
        self._ranked: set[int] = set()

    def run(self, look_around: Callable[[], None], grace_s: float) -> int:
        """Waits until the server ends or is told to stop, and returns its exit code.

        It calls `look_around` every few seconds. `grace_s` is for what a server that ends by itself leaves running.
        """
        looked_at = -math.inf
        while True:
            if time.monotonic() - looked_at > LOOK_AROUND_EVERY_S:
                looked_at = time.monotonic()
                look_around()
            self._rank_for_oom_killer()
            woken = signal.sigtimedwait(_WAKERS, WAKE_EVERY_S)
            if woken and woken.si_signo != signal.SIGCHLD:
                # Whoever sent this ends the container when the grace time is over.
                self._stop_everything(math.inf)
                return _exit_code(os.waitpid(self._server, 0)[1])
            ended, status = os.waitpid(self._server, os.WNOHANG)
            if ended:
                self._stop_everything(time.monotonic() + grace_s)
                return _exit_code(status)

    def _rank_for_oom_killer(self) -> None:
        """Makes the kernel kill any other process before the server when memory runs out.

        It raises everyone else's score, since lowering the server's takes a capability. Children inherit theirs.
        """
        others = processes.pids() - self._ours - {self._server}
        for pid in others - self._ranked:
            with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
                score.write("1000")
        self._ranked = others

    def _stop_everything(self, deadline: float) -> None:
        """Sends each process SIGTERM, and waits until only ours and idle shells are left.

        A process whose end would kill another gets its signal after that one has ended: tmux or a kernel that
        holds a job's terminal, and the server, which kills its kernels.
        """
        began = time.monotonic()
        first = processes.living()
        servers_own = {pid for pid in first if self._server in processes.ancestors(pid, first)}
        unsignalled = set(first)
        passed_over = set(self._ours)
        server_signalled_at = math.inf
        while time.monotonic() < deadline:
            now = processes.living()
            # The server starts a kernel again when it finds it dead.
            passed_over |= {pid for pid in now if pid not in first and now[pid].parent == self._server}
            working = [each for pid, each in now.items() if pid not in passed_over and not each.is_idle_shell]
            if not working:
                return
            if time.monotonic() - server_signalled_at > SIGNAL_SERVER_AGAIN_S:
                unsignalled.add(self._server)
            for process in (each for each in working if each.pid in unsignalled):
                dependants = servers_own if process.pid == self._server else set()
                others = (each for each in working if each is not process)
                if not any(each.terminal in process.holds or each.pid in dependants for each in others):
                    unsignalled.remove(process.pid)
                    if process.pid == self._server:
                        server_signalled_at = time.monotonic()
                    if not _terminate(process.pid):
                        passed_over.add(process.pid)
            # Most stops take a moment, and should not notice this pause.
            time.sleep(min(WAKE_EVERY_S, STOPPING_EVERY_S + (time.monotonic() - began) / 20))


def _become(program: str, command: list[str]) -> None:
    try:
        # The docker-stacks images' `tini -g` signals our whole group, and the server's turn comes later.
        os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _WAKERS)
        os.execv(program, command)
    except OSError as error:
        print(f"labpod: {program} cannot be run: {error.strerror}.", file=sys.stderr, flush=True)
    os._exit(126)


def _terminate(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)  # It may have been suspended with Ctrl-Z.
    except OSError:
        return False
    return True


def _exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
