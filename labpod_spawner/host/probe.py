"""Whether a workspace's server is up."""

import http.client
from contextlib import closing


def answers(port: int, path: str) -> bool:
    """Podman's port accepts connections before the server does, so only an HTTP answer counts."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=1)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status < 500
    except (OSError, http.client.HTTPException):
        return False
