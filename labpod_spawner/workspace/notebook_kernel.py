"""Finds and starts a notebook's kernel, as the Jupyter server would."""

# Only a workspace's image has Jupyter's libraries.
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
from jupyter_client.manager import KernelManager
from jupyter_core.application import JupyterApp
from traitlets.utils.importstring import import_item

# For a program's own last steps, such as an upload of its figures. Jupyter would kill it after 5 s.
SHUT_DOWN_S = 120
LOOK_EVERY_S = 0.05
LINES_KEPT = 20
MAX_LINE_BYTES = 1000


class NoKernel(Exception):
    """Why a kernel could not be started, in words for its owner."""


class _ActiveEnvironmentFirst(KernelSpecManager):  # type: ignore[misc]
    """Finds the image's and the home's kernels, and before them those of the active venv or conda environment."""

    def get_kernel_spec(self, kernel_name: str) -> Any:
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
        folder = os.path.join(active, "share", "jupyter", "kernels", kernel_name.lower())
        if active == sys.prefix or not os.path.isfile(os.path.join(folder, "kernel.json")):
            return super().get_kernel_spec(kernel_name)
        spec = self.kernel_spec_class.from_resource_dir(folder)
        # Jupyter would take a bare `python` for its own.
        if os.path.exists(own := os.path.join(active, "bin", spec.argv[0])):
            spec.argv[0] = own
        return spec


def _servers_finder() -> Any:
    """Returns what finds kernels by the server's settings, where nb_conda_kernels and its like put themselves."""
    app = JupyterApp(config_file_name="jupyter_server_config")
    app.load_config_file()
    sections = (app.config.ServerApp, app.config.JupyterApp)
    chosen = next(
        filter(None, (each.get("kernel_spec_manager_class") for each in sections)), KernelSpecManager
    )
    return (import_item(chosen) if isinstance(chosen, str) else chosen)(config=app.config)


def _finder_of(name: str) -> Any:
    known: set[str] = set()
    for make in (_ActiveEnvironmentFirst, _servers_finder):
        finder = make()
        with suppress(NoSuchKernel):
            if finder.get_kernel_spec(name):
                return finder
        known.update(finder.find_kernel_specs())
    raise NoKernel(
        f"the notebook's kernel is {name!r}, and the kernels here are {', '.join(sorted(known)) or 'none'}. "
        "Choose one in JupyterLab, or activate its environment and run: "
        f"python -m ipykernel install --user --name {name}"
    )


class Kernel:
    """A kernel's process, and the connection to it. Making one starts it in a folder, or raises NoKernel."""

    def __init__(self, name: str, folder: str) -> None:
        self._manager: Any = KernelManager(kernel_name=name, kernel_spec_manager=_finder_of(name))
        # IPython sends all that its process prints as output too, so the log would have it twice.
        self._is_ipython = any("ipykernel" in word for word in self._manager.kernel_spec.argv)
        more = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "extra_arguments": ["--HistoryManager.hist_file=:memory:"],
        }
        try:
            self._manager.start_kernel(cwd=folder, **(more if self._is_ipython else {}))
        except OSError as error:
            self._manager.cleanup_resources()
            raise NoKernel(
                f"the kernel {name!r} needs {error.filename}, which cannot be run: {error.strerror}. "
                "A job has only the image, your home and the mounts."
            ) from None
        self.process: subprocess.Popen[bytes] = self._manager.provisioner.process
        self._last_lines: deque[bytes] = deque(maxlen=LINES_KEPT)
        self._reader = threading.Thread(target=self._keep_last_lines, daemon=True)
        self._reader.start()
        self.client = self._manager.client()
        # By default, what a cell prints while a thousand messages wait for us is dropped.
        self.client.context.setsockopt(zmq.RCVHWM, 0)
        self.client.start_channels(stdin=False, hb=False)

    def _keep_last_lines(self) -> None:
        while self.process.stdout and (line := self.process.stdout.readline(MAX_LINE_BYTES)):
            self._last_lines.append(line)

    @property
    def command(self) -> str:
        """How it was started, up to its connection file. That shows which Python it has."""
        words = self._manager.format_kernel_cmd()
        return " ".join(takewhile(lambda word: word != "-f" and not word.endswith(".json"), words))

    def last_words(self) -> str:
        """Returns the end of what a kernel that has died printed outside its cells."""
        self._reader.join(1)  # Its workers may keep the pipe open.
        return b"".join(self._last_lines.copy()).decode(errors="replace")

    def interrupt(self) -> None:
        """Interrupts the cell that runs."""
        self._manager.interrupt_kernel()

    def shut_down(self, meanwhile: Callable[[], None]) -> None:
        """Ends the kernel if it still runs, and keeps calling a function until it has ended."""
        if self._is_ipython:
            # After Jupyter's own request, ipykernel 7 often hangs: its control thread flushes output that has closed.
            self.client.execute("get_ipython().exit_now = True", silent=True)
        else:
            self._manager.request_shutdown()
        give_up_at = time.monotonic() + SHUT_DOWN_S
        while self.process.poll() is None:
            meanwhile()
            time.sleep(LOOK_EVERY_S)
            if time.monotonic() > give_up_at:
                self.process.kill()
        self.client.stop_channels()
        self._manager.cleanup_resources()
