"""Compares the table with the engine, and has the lifecycle mend what differs. An outage changes nothing."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..core.errors import Unavailable
from ..store.records import Account, Run
from .allocator import Allocator
from .engine import Container
from .lifecycle import Lifecycle
from .resizer import Resizer

RECONCILE_EVERY_S = 2
LIST_AT_LEAST_EVERY_S = 5

log = logging.getLogger(__name__)


class Reconciler:
    """Compares every run for the service, and one at a time for the Hub's polls."""

    def __init__(self, allocator: Allocator) -> None:
        self._table = allocator.table
        self._engine = allocator.engine
        self._lifecycle = Lifecycle(allocator)
        self._resizer = Resizer(allocator)
        self._lock = threading.Lock()
        self._containers: Mapping[str, Container] = {}
        self._listed_at = -math.inf
        self._compared: list[Run] = []

    def look(self) -> None:
        """Compares everything, unless nothing seems to have changed. Listing containers costs more than all else."""
        before = self._table.live()
        seems_settled = before is self._compared and all(
            (each.state, each.grant_state) == ("running", "held")
            and each.location
            and self._engine.seems_alive(each.location)
            for each in before
        )
        if seems_settled and time.monotonic() - self._listed_at < LIST_AT_LEAST_EVERY_S:
            return
        # A run is in the table before it has any of these, so what is listed first and not live after is left over.
        with_parts = self._engine.runs_with_parts()
        containers = self._list(max_age_s=0)
        live = {run.id: run for run in self._table.live()}
        for run_id, run in live.items():
            container = containers.get(run_id)
            if not (container and container.is_alive) or run.state == "stopping" or self._is_unsettled(run):
                _try(self._lifecycle.settle, run, run_id)
            elif run.grant.mode == "shared":
                _try(self._resizer.settle, run, run_id)
        for run_id in containers.keys() - live.keys():
            _try(self._lifecycle.restore_or_remove, containers[run_id], run_id)
        for run_id in with_parts - live.keys() - containers.keys():
            _try(self._engine.remove_parts, run_id, run_id)
        self._compared = before

    def _is_unsettled(self, run: Run) -> bool:
        if run.release_reason:  # That takes as long as a stop, so the run monitor sees to it.
            return False
        can_differ = run.takes_gpus and run.state == "running"
        return run.is_half_way or (can_differ and not self._engine.grant_in(run).is_like(run.grant))

    def is_running(self, account: Account, server: str, max_age_s: float, abort: threading.Event) -> bool:
        """Answers one of the Hub's polls. All polls within `max_age_s` share one call to the engine."""
        if not (run := self._table.run_at(account, server)):
            return False
        if run.state == "running":
            container = self._list(max_age_s).get(run.id)
            if container and container.is_alive:
                return True
        try:
            self._lifecycle.settle(run, resume_until=abort)
        except Unavailable:
            # The Hub would wait for a server that may never have come up, or that has ended and is not yet removed.
            now = self._table.run_of(run.workload)
            if not now or now.state != "running":
                return False
            raise
        return self._table.run_of(run.workload) is not None

    def _list(self, max_age_s: float) -> Mapping[str, Container]:
        with self._lock:
            if time.monotonic() - self._listed_at >= max_age_s:
                self._containers = self._engine.containers()
                self._listed_at = time.monotonic()
            return self._containers


def _try(step: Callable[[Any], None], argument: object, run_id: str) -> None:
    """One container that cannot be removed must not keep the rest from being seen to."""
    try:
        step(argument)
    except Unavailable as error:
        log.error("Cannot clean up after %s yet: %s", run_id, error.detail)
