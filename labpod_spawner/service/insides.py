"""Reaches into running workspaces, through their own servers, and into running jobs, through the engine."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress

from ..core.errors import Refused, Unavailable
from ..core.wording.reasons import Figure
from ..scheduling.allocator import Allocator
from ..scheduling.engine import Pipe
from ..scheduling.server import Inside, JupyterServer
from ..store.records import Run, Workload


class Insides:
    """Looks at a workspace's kernels and ports, shuts a kernel down, and writes to its terminals. Methods block."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._servers: dict[str, JupyterServer] = {}

    def _find(self, user: str, server: str) -> JupyterServer | None:
        """Returns a running workspace's server. The engine is asked only once for each run."""
        running = [it for it in self._allocator.table.live() if it.state == "running" and it.location]
        theirs = (it for it in running if (it.workload.account.name, it.workload.server) == (user, server))
        if (run := next(theirs, None)) is None:
            return None
        if not ((found := self._servers.get(run.id)) and found.port):
            found = self._allocator.engine.server_of(run)
            known = self._servers | {run.id: found}
            self._servers = {it.id: known[it.id] for it in running if it.id in known}
        return found

    def look(self, user: str, server: str) -> Inside | None:
        """Returns what a workspace says of itself, or None if it is not running or does not say."""
        with suppress(Unavailable):
            if found := self._find(user, server):
                return found.inside()
        return None

    def shut_down_kernel(self, user: str, server: str, kernel_id: str) -> None:
        """Shuts one kernel down, or raises Refused with why not."""
        if (found := self._find(user, server)) is None:
            raise Refused("This workspace is not running.")
        found.shut_down_kernel(kernel_id)

    def running(self, workload: Workload) -> Run | None:
        """Returns a workload's run, while its container is up."""
        run = self._allocator.table.run_of(workload)
        return run if run and run.state == "running" and run.location else None

    def open_pipe(self, run: Run, command: Sequence[str]) -> AbstractAsyncContextManager[Pipe]:
        """Runs a program in a run's container. It is for the event loop, and does not block."""
        return self._allocator.engine.open_pipe(run, command)

    def warn(self, user: str, server: str, said: Figure) -> None:
        """Shows a warning in a workspace's terminals, if it is running and its server can."""
        if found := self._find(user, server):
            found.warn(said)
