"""When each running workspace was last in use. Time that we did not watch counts as use."""

import time
from dataclasses import dataclass

from ..host.activity import Server
from ..store.records import Holding, Placed
from .venue import Venue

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
    def __init__(self, venue: Venue) -> None:
        self._venue = venue
        self._watched: dict[str, _Watched] = {}

    def keep_only(self, grant_ids: set[str]) -> None:
        self._watched = {name: each for name, each in self._watched.items() if name in grant_ids}

    def was_used(self, holding: Holding) -> bool:
        watched = self._watched[holding.id]
        return watched.active_at > watched.first_seen + SETTLING_S or holding.id in self._venue.touched_at

    def active_at(self, holding: Holding, placed: Placed, *, ask_after_s: float) -> float:
        """The server is asked only once the cheaper signs have been quiet for `ask_after_s`."""
        now = time.time()
        if (watched := self._watched.get(holding.id)) is None:
            watched = self._watched[holding.id] = _Watched(self._venue.server_of(placed), now, now, now)
            self._venue.cores_used(placed)
        activity = self._venue.activity.get(holding.id)
        signs = [watched.active_at, self._venue.touched_at.get(holding.id, 0)]
        if holding.grant.devices:
            # While the driver hangs, nothing is seen.
            seen = activity is not None and now - activity.seen_at < CPU_WINDOW_S
            signs.append(activity.gpu_worked_at if activity and seen else now)
        if now - watched.cpu_read_at >= CPU_WINDOW_S:
            if (cores := self._venue.cores_used(placed)) is None or cores > NOTABLE_CPU:
                signs.append(now)
            watched.cpu_read_at = now
        if now - max(*signs, watched.asked_at) >= ask_after_s:
            watched.asked_at, used_at = now, watched.server.last_used(now)
            signs.append(now if used_at is None else used_at)
        watched.active_at = max(signs)
        return watched.active_at
