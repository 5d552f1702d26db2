"""Whether a workspace's server is up."""

import http.client
from contextlib import closing

from .processes import read_proc

_LISTENING = "0A"


def answers(port: int, path: str) -> bool:
    """Podman's port accepts connections before the server does, so only an HTTP answer counts."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=1)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status < 500
    except (OSError, http.client.HTTPException):
        return False


def listens_unheard(pid: int, port: int) -> bool:
    """Whether a container listens on the port and no connection has lately got that far."""
    rows = [line.split() for name in ("net/tcp", "net/tcp6") for line in read_proc(pid, name).splitlines()]
    return {row[3] for row in rows if len(row) > 3 and row[1].endswith(f":{port:04X}")} == {_LISTENING}
