"""Moves the demo into a network of its own, with a way in from the machine's loopback."""

import asyncio
import ctypes
import os
import socket
import subprocess
import threading
from collections.abc import Sequence

from ....engines.podman.kit import relay_to
from .settings import CABLE, HOST_IP, NODE_IP, POD_NETWORK

_CLONE_NEWNET = 0x40000000


def enter_own_network(ports: Sequence[int]) -> None:
    """Moves this thread, and all that it starts, into a new network namespace.

    Each of the ports outside leads to the same port inside.
    """
    listeners = {port: socket.create_server(("127.0.0.1", port)) for port in ports}
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(f"A network namespace cannot be made: {os.strerror(ctypes.get_errno())}")
    for command in (
        "link set lo up",
        f"tuntap add {CABLE} mode tap",
        f"address add {HOST_IP}/24 dev {CABLE}",
        f"link set {CABLE} up",
        f"route add {POD_NETWORK} via {NODE_IP}",
    ):
        subprocess.run(["ip", *command.split()], check=True)

    async def relay() -> None:
        servers = [
            await relay_to(listener, f"http://127.0.0.1:{port}") for port, listener in listeners.items()
        ]
        await asyncio.gather(*(server.serve_forever() for server in servers))

    threading.Thread(target=asyncio.run, args=[relay()], name="port-relay", daemon=True).start()
