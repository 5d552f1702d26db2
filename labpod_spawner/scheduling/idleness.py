"""Works out when each running workspace was last in use. Time that we did not watch counts as use."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from ..store.records import Run
from .allocator import Allocator
from .sampler import Snapshot
from .server import JupyterServer

# A figure that is older than this says nothing, as while the driver hangs.
GPU_FIGURE_LASTS_S = 3
CPU_FIGURE_LASTS_S = 60
# A server is still loading for a moment after it first answers.
SETTLING_S = 5
# Each question to a frozen server holds up the others until it times out.
LEAVE_SILENT_FOR_S = 10


@dataclass
class _Watched:
    server: JupyterServer
    first_seen: float
    active_at: float
    asked_at: float = 0
    silent_until: float = 0


class Idleness:
    """Joins the signs of use: the GPU, the CPU, what the server has seen, and the owner's own word."""

    def __init__(self, allocator: Allocator) -> None:
        self._engine = allocator.engine
        self._watched: dict[str, _Watched] = {}
        self._touched_at: dict[str, float] = {}

    def touch(self, run: Run) -> None:
        """Notes that its owner is there. Any thread may call this."""
        self._touched_at[run.id] = time.time()

    def keep_only(self, run_ids: Collection[str]) -> None:
        """Forgets the runs that have ended."""
        for known in (self._watched, self._touched_at):
            for name in known.keys() - run_ids:
                del known[name]

    def was_used(self, run: Run) -> bool:
        """Tells whether anyone has used it since it started, or since it took its GPU."""
        watched, touched_at = self._watched[run.id], self._touched_at.get(run.id, 0)
        return (
            watched.active_at > max(watched.first_seen, run.leased_at) + SETTLING_S
            or touched_at >= run.leased_at
        )

    def gpu_worked_at(self, run: Run, snapshot: Snapshot) -> float:
        """Returns when its GPU last did work or came. Typing does not count: that is how a GPU is held unused."""
        gpu, now = snapshot.activity.get(run.id), time.time()
        worked_at = gpu.gpu_worked_at if gpu and now - gpu.seen_at < GPU_FIGURE_LASTS_S else now
        return max(worked_at, run.leased_at)

    def active_at(self, run: Run, snapshot: Snapshot, *, ask_after_s: float) -> float:
        """Returns when it was last in use. Its server is asked once the cheaper signs are `ask_after_s` old.

        A server that does not answer gives no sign, so its GPU and CPU figures decide.
        """
        now = time.time()
        if (watched := self._watched.get(run.id)) is None:
            watched = self._watched[run.id] = _Watched(self._engine.server_of(run), now, now)
        signs = [watched.active_at, self._touched_at.get(run.id, 0)]
        if run.grant.devices:
            signs.append(self.gpu_worked_at(run, snapshot))
        cpu = snapshot.resources.get(run.id)
        signs.append(cpu.cpu_worked_at if cpu and now - cpu.seen_at < CPU_FIGURE_LASTS_S else now)
        if now - max(*signs, watched.asked_at) >= ask_after_s and now >= watched.silent_until:
            watched.asked_at = now
            if (used_at := watched.server.last_used(now)) is None:
                watched.silent_until = now + LEAVE_SILENT_FOR_S
            else:
                signs.append(used_at)
        watched.active_at = max(signs)
        return watched.active_at
