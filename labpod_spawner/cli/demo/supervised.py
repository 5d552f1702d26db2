"""A process that is started again when it dies, as systemd would."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...store.files import write_durably
from ..errors import CommandError

RESTART_AFTER_S = 0.5
STOP_GRACE_S = 15
_PR_SET_PDEATHSIG = 1
_IF_ENDED = os.WEXITED | os.WNOHANG | os.WNOWAIT


@dataclass(eq=False, repr=False)
class Supervised:
    """A child process that can be started again.

    Making one starts it. It runs in `folder`, and writes NAME.pid and NAME.log there. Without
    `gently`, it is killed at a stop.
    """

    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    gently: bool = True

    def __post_init__(self) -> None:
        self._stop_signal = signal.SIGTERM if self.gently else signal.SIGKILL
        self.log = self.folder / f"{self.name}.log"
        self._pid_file = self.folder / f"{self.name}.pid"
        self._start()

    def _start(self) -> None:
        libc = ctypes.CDLL(None)
        with self.log.open("ab") as log:
            self._log_offset = log.tell()
            self._process = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C goes to the demo alone, which stops things in order.
                start_new_session=True,
                # Nothing is left behind even if the demo is killed.
                preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, self._stop_signal),
            )
        self._started_at = time.monotonic()
        write_durably(self._pid_file, f"{self._process.pid}\n".encode())

    @property
    def running(self) -> bool:
        """Whether the process is running now."""
        # Ctrl-C in the middle of Popen.poll can leave its lock held, and `stop` would then wait for ever.
        if self._process.returncode is None and os.waitid(os.P_PID, self._process.pid, _IF_ENDED):
            self._process.wait()
        return self._process.returncode is None

    def last_output(self, lines: int = 12) -> str:
        """Returns the last lines that it has written since its latest start."""
        with self.log.open("rb") as log:
            log.seek(self._log_offset)
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])

    def check(self) -> None:
        """Raises CommandError, with its last output, if the process has ended."""
        if not self.running:
            raise CommandError(f"The {self.name} process stopped. It said:\n{self.last_output()}")

    def keep_running(self) -> None:
        """Starts the process again if it has ended, but no sooner than RESTART_AFTER_S after its last start."""
        if not self.running and time.monotonic() - self._started_at > RESTART_AFTER_S:
            print(f"The {self.name} process ended, and is starting again. See {self.log}", flush=True)
            self._start()

    def stop(self) -> None:
        """Stops the process and waits for it. After STOP_GRACE_S it is killed."""
        self._process.send_signal(self._stop_signal)
        try:
            self._process.wait(STOP_GRACE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._pid_file.unlink(missing_ok=True)
