"""Answers the Hub's polls. However many workspaces there are, one round costs one call to Podman."""

import math
import threading
import time

from ..host.podman import Container, PodmanDown, PodmanRefused
from ..store.records import Account, Placed
from .machine import Machine
from .reconcile import settle


class Watch:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._lock = threading.Lock()
        self._containers: dict[str, Container] = {}
        self._listed_at = -math.inf

    def is_running(self, account: Account, server: str, max_age_s: float) -> bool:
        """A workspace whose container has ended is released on the way."""
        table = self._machine.table
        workspace = table.workspace(account, server)
        holding = workspace and table.held_by(workspace)
        if not holding:
            return False
        if holding.state == "running":
            container = self._recent(max_age_s).get(holding.id)
            if container and container.running:
                return True
        try:
            settle(self._machine, holding, adopt=True)
        except (PodmanDown, PodmanRefused):
            # The Hub would wait for a server that may never have come up, or that has ended and is not yet removed.
            held = table.held_by(holding.workspace)
            if not held or held.state != "running":
                return False
            raise
        return table.held_by(holding.workspace) is not None

    def place(self, account: Account, server: str) -> Placed | None:
        workspace = self._machine.table.workspace(account, server)
        holding = workspace and self._machine.table.held_by(workspace)
        return holding.placed if holding else None

    def _recent(self, max_age_s: float) -> dict[str, Container]:
        with self._lock:
            if time.monotonic() - self._listed_at > max_age_s:
                self._containers = self._machine.containers()
                self._listed_at = time.monotonic()
            return self._containers
