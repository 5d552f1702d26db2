"""Answers the Hub's polls. However many workspaces there are, one round costs one call to Podman."""

import math
import threading
import time

from ..engines.podman.client import Container, PodmanDown, PodmanRefused
from ..engines.podman.engine import PodmanEngine
from ..store.records import Account, ContainerLocation
from .reconciler import settle


class Watch:
    def __init__(self, machine: PodmanEngine) -> None:
        self._machine = machine
        self._lock = threading.Lock()
        self._containers: dict[str, Container] = {}
        self._listed_at = -math.inf

    def is_running(self, account: Account, server: str, max_age_s: float) -> bool:
        """A workspace whose container has ended is released on the way."""
        table = self._machine.table
        workspace = table.workspace(account, server)
        record = workspace and table.record_for(workspace)
        if not record:
            return False
        if record.state == "running":
            container = self._recent(max_age_s).get(record.id)
            if container and container.running:
                return True
        try:
            settle(self._machine, record, adopt=True)
        except (PodmanDown, PodmanRefused):
            # The Hub would wait for a server that may never have come up, or that has ended and is not yet removed.
            held = table.record_for(record.workspace)
            if not held or held.state != "running":
                return False
            raise
        return table.record_for(record.workspace) is not None

    def place(self, account: Account, server: str) -> ContainerLocation | None:
        workspace = self._machine.table.workspace(account, server)
        record = workspace and self._machine.table.record_for(workspace)
        return record.location if record else None

    def _recent(self, max_age_s: float) -> dict[str, Container]:
        with self._lock:
            if time.monotonic() - self._listed_at > max_age_s:
                self._containers = self._machine.containers()
                self._listed_at = time.monotonic()
            return self._containers
