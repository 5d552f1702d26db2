"""Stops the programs in a workspace's pod. The kubelet runs this, and only then signals the server.

It is a hook and no supervisor, since the Hub may not know the command with which the image starts its server.
"""

from __future__ import annotations

import os
import subprocess
import time

from . import processes
from .stop import Stop

_LISTENING = "0A"


def listeners(port: int) -> set[int]:
    """Returns the processes that listen on this TCP port."""
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in processes.read(os.getpid(), f"net/{name}").splitlines()
    ]
    sockets = {
        f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING
    }
    everyone = filter(None, map(processes.describe, processes.pids()))
    return {each.pid for each in everyone if not sockets.isdisjoint(each.files.values())}


def main(arguments: list[str]) -> int:
    """Takes the server's port, and perhaps the admin's own hook, which runs afterwards."""
    port, *admins_hook = arguments
    processes.take_our_name()
    # A server that does not listen yet has run nothing.
    if servers := listeners(int(port)):
        spared = {os.getpid(), *servers}
        own_cgroup = processes.read(os.getpid(), "cgroup")
        # A pod may be set up to see the processes of its other containers, or of the node.
        stop = Stop(
            spared.union(*map(processes.ancestors, spared)),
            is_ours=lambda pid: processes.read(pid, "cgroup") == own_cgroup,
        )
        while stop.step() and not stop.is_servers_turn:
            time.sleep(stop.pause_s)
    return subprocess.call(admins_hook) if admins_hook else 0
