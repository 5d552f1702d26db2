"""Whether a workspace's server is up, and if it listens and is not, why."""

import http.client
import socket
import ssl
from collections.abc import Callable
from contextlib import closing

from ...gpu.processes import read_proc

_LISTENING = "0A"
_LOOPBACK = ("0100007F", "00000000000000000000000001000000")
TIMEOUT_S = 1


def answers(
    port: int, prefix: str, *, host: str = "127.0.0.1", arrived: Callable[[], bool] = lambda: True
) -> bool:
    """Whether a server has pages under that prefix. `arrived` is asked while the connection is still open.

    Podman's port accepts connections before the server does, and another server on it would answer 404.
    """
    # A server that is not Jupyter has no api.
    for path in (f"{prefix}api", prefix):
        try:
            with closing(http.client.HTTPConnection(host, port, timeout=TIMEOUT_S)) as connection:
                connection.request("GET", path)
                with connection.getresponse() as response:
                    if response.status != http.HTTPStatus.NOT_FOUND:
                        return response.status < 500 and arrived()
        except (OSError, http.client.HTTPException):
            break
    return False


def server_answers(port: int, prefix: str, first_pid: int, inner_port: int) -> bool:
    """Whether the answer on this published port comes from that container, and not from whatever took the port."""

    def arrived() -> bool:
        # With hidepid, a Hub that is not root cannot tell.
        states = {state for _, state in _sockets(first_pid, inner_port)}
        return bool(states - {_LISTENING}) or not read_proc(first_pid, "net/tcp")

    return answers(port, prefix, arrived=arrived)


def listens_and_is_unheard(first_pid: int, inner_port: int) -> tuple[bool, bool]:
    """Whether a container listens on the port, and whether it does so with no connection lately that far."""
    states = {state for _, state in _sockets(first_pid, inner_port)}
    return _LISTENING in states, states == {_LISTENING}


def listens_only_on_loopback(first_pid: int, inner_port: int) -> bool:
    addresses = {address for address, state in _sockets(first_pid, inner_port) if state == _LISTENING}
    return bool(addresses) and addresses <= set(_LOOPBACK)


def speaks_tls(port: int) -> bool:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    try:
        with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as plain, context.wrap_socket(plain):
            return True
    except OSError as error:
        # One with no usable certificate still refuses in TLS.
        return "ALERT" in str(getattr(error, "reason", ""))


def _sockets(pid: int, port: int) -> list[tuple[str, str]]:
    """Returns the local address and the state of each socket on that port, in the process's network."""
    rows = [line.split() for name in ("net/tcp", "net/tcp6") for line in read_proc(pid, name).splitlines()]
    return [
        (row[1].partition(":")[0], row[3]) for row in rows if len(row) > 3 and row[1].endswith(f":{port:04X}")
    ]
