"""Signs of life in a workspace besides its GPU. Where there is no figure, the answer is None and never "idle"."""

import http.client
import json
import os
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from ..engines.podman.cgroups import Cgroup
from ..gpu.processes import exists, pid_namespace, read_proc

MAX_ANSWER_BYTES = 2**20


class CpuMeter:
    def __init__(self) -> None:
        self._last: dict[int, tuple[float | None, float]] = {}

    def cores_used(self, first_pid: int) -> float | None:
        """Since the last call for that container."""
        now, total_s = time.monotonic(), _cpu_seconds(first_pid)
        if first_pid not in self._last:
            self._last = {pid: last for pid, last in self._last.items() if exists(pid)}
        before_s, read_at = self._last.get(first_pid, (None, 0))
        self._last[first_pid] = total_s, now
        return None if before_s is None or total_s is None else abs(total_s - before_s) / (now - read_at)


def _cpu_seconds(first_pid: int) -> float | None:
    """A total that grows with the container's CPU use."""
    if (total_s := Cgroup.of(first_pid).cpu_seconds()) is not None:
        return total_s
    # Rootless Podman on cgroup v1 gives a container no cgroup.
    if (namespace := pid_namespace(first_pid)) is None:
        return None
    pids = [
        int(name)
        for name in os.listdir("/proc")
        if name.isdecimal() and pid_namespace(int(name)) == namespace
    ]
    ticks = sum(sum(map(int, read_proc(pid, "stat").rpartition(")")[2].split()[11:15])) for pid in pids)
    return ticks / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Server:
    """A Jupyter server. It gets only its own token: whoever runs it could keep any other."""

    port: int
    path: str
    token: str
    host: str = "127.0.0.1"

    @classmethod
    def of(cls, port: int, environment: dict[str, str], host: str = "127.0.0.1") -> "Server":
        path = urlsplit(environment.get("JUPYTERHUB_SERVICE_URL", "/")).path
        return cls(port, path, environment.get("JUPYTERHUB_API_TOKEN", ""), host)

    def last_used(self, now: float) -> float | None:
        """When a kernel or terminal last did something. A tab that is only open keeps polling, which is not use."""
        try:
            things = [*self._list("kernels"), *self._list("terminals")]
            if any(thing.get("execution_state") == "busy" for thing in things):
                return now
            times = [
                datetime.fromisoformat(thing["last_activity"].replace("Z", "+00:00")) for thing in things
            ]
            return min(now, max((each.timestamp() for each in times), default=0))
        except (
            OSError,
            http.client.HTTPException,
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            RecursionError,
        ):
            return None

    def _list(self, what: str) -> Any:
        with closing(http.client.HTTPConnection(self.host, self.port, timeout=2)) as connection:
            headers = {"Authorization": f"token {self.token}"}
            connection.request("GET", f"{self.path}api/{what}?no_track_activity=1", headers=headers)
            response = connection.getresponse()
            if (what, response.status) == ("terminals", 404):  # They may be turned off.
                return []
            return json.loads(response.read(MAX_ANSWER_BYTES))
