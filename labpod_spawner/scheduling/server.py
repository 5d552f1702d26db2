"""Asks a workspace's own server whether it is up, and when it was last used."""

import http.client
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

MAX_ANSWER_BYTES = 2**20
PROBE_TIMEOUT_S = 1
ASK_TIMEOUT_S = 2


class _KernelOrTerminal(BaseModel):
    last_activity: AwareDatetime
    execution_state: str | None = None


_LIST = TypeAdapter(list[_KernelOrTerminal])


@dataclass(frozen=True)
class JupyterServer:
    """Where a server is. It is sent only its own token, since whoever runs it could keep any other."""

    port: int
    path: str = "/"
    token: str = ""
    host: str = "127.0.0.1"

    @classmethod
    def of(cls, port: int, environment: Mapping[str, str], host: str = "127.0.0.1") -> "JupyterServer":
        """Reads the path and the token from its container's environment."""
        path = urlsplit(environment.get("JUPYTERHUB_SERVICE_URL", "/")).path
        return cls(port, path, environment.get("JUPYTERHUB_API_TOKEN", ""), host)

    @contextmanager
    def get(
        self, path: str, timeout_s: float = ASK_TIMEOUT_S, token: str = ""
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields the answer for a path below the server's own, while its connection is still open."""
        with closing(http.client.HTTPConnection(self.host, self.port, timeout=timeout_s)) as connection:
            headers = {"Authorization": f"token {token}"} if token else {}
            connection.request("GET", self.path + path, headers=headers)
            with connection.getresponse() as response:
                yield response

    def answers(self, arrived: Callable[[], bool] = lambda: True) -> bool:
        """Tells whether it has pages under its path. `arrived` is asked while the connection is still open.

        Podman's port accepts connections before the server does, and another server on it would answer 404.
        """
        with suppress(OSError, http.client.HTTPException):
            # A server that is not Jupyter has no api.
            for path in ("api", ""):
                with self.get(path, PROBE_TIMEOUT_S) as response:
                    if response.status != http.HTTPStatus.NOT_FOUND:
                        return response.status < 500 and arrived()
        return False

    def last_used(self, now: float) -> float | None:
        """Returns when a kernel or terminal last did something, or None if it will not say. An open tab is no use."""
        try:
            things = [*self._list("kernels"), *self._list("terminals")]
        except (OSError, http.client.HTTPException, ValidationError):
            return None
        if any(thing.execution_state == "busy" for thing in things):
            return now
        return min(now, max((thing.last_activity.timestamp() for thing in things), default=0))

    def _list(self, what: str) -> list[_KernelOrTerminal]:
        with self.get(f"api/{what}?no_track_activity=1", token=self.token) as response:
            if (what, response.status) == ("terminals", 404):  # They may be turned off.
                return []
            return _LIST.validate_json(response.read(MAX_ANSWER_BYTES))
