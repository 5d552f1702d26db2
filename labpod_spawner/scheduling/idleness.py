"""When each running workspace was last in use. Time that we did not watch counts as use."""

import time
from dataclasses import dataclass

from ..store.records import ContainerLocation, GrantRecord
from .allocator import Allocator
from .server import Server

# Of one core. An idle JupyterLab with an open tab takes a few hundredths.
NOTABLE_CPU = 0.1
CPU_WINDOW_S = 3
# A server is still loading for a moment after it first answers.
SETTLING_S = 5


@dataclass
class _Watched:
    server: Server
    first_seen: float
    active_at: float
    cpu_read_at: float
    asked_at: float = 0


class Idleness:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._watched: dict[str, _Watched] = {}

    def keep_only(self, grant_ids: set[str]) -> None:
        self._watched = {name: each for name, each in self._watched.items() if name in grant_ids}

    def was_used(self, record: GrantRecord) -> bool:
        watched = self._watched[record.id]
        return watched.active_at > watched.first_seen + SETTLING_S or record.id in self._allocator.touched_at

    def active_at(self, record: GrantRecord, location: ContainerLocation, *, ask_after_s: float) -> float:
        """The server is asked only once the cheaper signs have been quiet for `ask_after_s`."""
        now = time.time()
        if (watched := self._watched.get(record.id)) is None:
            watched = self._watched[record.id] = _Watched(self._allocator.server_of(location), now, now, now)
            self._allocator.cores_used(location)
        activity = self._allocator.activity.get(record.id)
        signs = [watched.active_at, self._allocator.touched_at.get(record.id, 0)]
        if record.grant.devices:
            # While the driver hangs, nothing is seen.
            seen = activity is not None and now - activity.seen_at < CPU_WINDOW_S
            signs.append(activity.gpu_worked_at if activity and seen else now)
        if now - watched.cpu_read_at >= CPU_WINDOW_S:
            if (cores := self._allocator.cores_used(location)) is None or cores > NOTABLE_CPU:
                signs.append(now)
            watched.cpu_read_at = now
        if now - max(*signs, watched.asked_at) >= ask_after_s:
            watched.asked_at, used_at = now, watched.server.last_used(now)
            signs.append(now if used_at is None else used_at)
        watched.active_at = max(signs)
        return watched.active_at
