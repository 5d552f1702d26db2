"""Offers the Hub's unix socket on loopback, which every version of JupyterHub can use."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


def listen() -> socket.socket:
    """Opens the port, and points the server's settings at it."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    for name in ("JUPYTERHUB_API_URL", "JUPYTERHUB_ACTIVITY_URL"):
        if name in os.environ:
            os.environ[name] = f"http://{address}{urlsplit(os.environ[name]).path}"
    return listener


def exempt_from_proxies() -> None:
    """Keeps calls to the Hub, which carry a token, away from a web proxy. Programs read either case of the names."""
    if not any(name.lower() in _PROXIES for name in os.environ):
        return
    hub = urlsplit(os.environ.get("JUPYTERHUB_API_URL", "")).hostname or ""
    given = f"{os.environ.get('no_proxy', '')},{os.environ.get('NO_PROXY', '')}".split(",")
    hosts = dict.fromkeys(filter(None, map(str.strip, [*given, "localhost", "127.0.0.1", "::1", hub])))
    # A star means every host only if it stands alone.
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "*" if "*" in hosts else ",".join(hosts)


def start(listener: socket.socket, socket_path: str) -> None:
    """Starts a thread that passes each connection to the listener on to the Hub's socket."""

    def accept() -> None:
        while True:
            with suppress(OSError, RuntimeError):
                client, _ = listener.accept()
                threading.Thread(target=_relay, args=(client, socket_path), name="relay", daemon=True).start()

    threading.Thread(target=accept, name="relay-accept", daemon=True).start()


def _relay(client: socket.socket, socket_path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as hub, suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        hub.connect(socket_path)
        answers = threading.Thread(target=_copy, args=(hub, client), name="relay-answers", daemon=True)
        answers.start()
        _copy(client, hub)
        answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
