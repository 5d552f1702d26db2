"""Whether a workspace's server is up, and if it listens and is not, why."""

import socket
import ssl
from collections.abc import Mapping

from ...gpu.processes import read_proc
from ...scheduling.server import JupyterServer
from ...store.records import ContainerLocation

_LISTENING = "0A"
_LOOPBACK = ("0100007F", "00000000000000000000000001000000")
TIMEOUT_S = 1


def server_answers(location: ContainerLocation, environment: Mapping[str, str]) -> bool:
    """Tells whether the published port's answer comes from that container, and not from whatever took the port."""
    before = _connections_taken(location.pid)
    if not JupyterServer.of(location.port, environment).answers():
        return False
    # With hidepid, a Hub that is not root cannot tell.
    return before is None or _connections_taken(location.pid) != before


def listens_and_is_unheard(first_pid: int, inner_port: int) -> tuple[bool, bool]:
    """Whether a container listens on the port, and whether it does so with no connection lately that far."""
    states = {state for _, state in _sockets(first_pid, inner_port)}
    return _LISTENING in states, states == {_LISTENING}


def listens_only_on_loopback(first_pid: int, inner_port: int) -> bool:
    """Tells whether a container listens on the port, and only where nothing outside can reach it."""
    addresses = {address for address, state in _sockets(first_pid, inner_port) if state == _LISTENING}
    return bool(addresses) and addresses <= set(_LOOPBACK)


def speaks_tls(port: int) -> bool:
    """Tells whether the server on a published port expects TLS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    try:
        with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as plain, context.wrap_socket(plain):
            return True
    except OSError as error:
        # One with no usable certificate still refuses in TLS.
        return "ALERT" in str(getattr(error, "reason", ""))


def _connections_taken(pid: int) -> str | None:
    """Returns how many connections the process's network has taken. Listing its sockets is far slower."""
    rows = [line.split() for line in read_proc(pid, "net/snmp").splitlines() if line.startswith("Tcp:")]
    return dict(zip(*rows, strict=True))["PassiveOpens"] if rows else None


def _sockets(pid: int, port: int) -> list[tuple[str, str]]:
    """Returns the local address and the state of each socket on that port, in the process's network."""
    rows = [line.split() for name in ("net/tcp", "net/tcp6") for line in read_proc(pid, name).splitlines()]
    on_port = [row for row in rows if len(row) > 3 and row[1].endswith(f":{port:04X}")]
    return [(row[1].partition(":")[0], row[3]) for row in on_port]
