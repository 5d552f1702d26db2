"""Brings the table and Podman back into agreement. While Podman does not answer, it changes nothing."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from ..host import labels
from ..host.container import Launch
from ..host.podman import Container, PodmanRefused
from ..host.probe import server_answers
from ..host.processes import exists
from ..store.records import Holding
from .machine import Machine
from .stop import release, remove_container, why_it_ended

ADOPT_WITHIN_S = 4
RECONCILE_AT_LEAST_EVERY_S = 5

log = logging.getLogger(__name__)


class Reconciler:
    """Listing fifty containers costs Podman and us more than all else, so that waits for a sign or a timeout."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._agreed: tuple[list[Holding], float] = [], -math.inf

    def look(self) -> None:
        live, (before, agreed_at) = self._machine.table.live(), self._agreed
        settled = all(each.state == "running" and each.placed and exists(each.placed.pid) for each in live)
        if not (settled and live is before and time.monotonic() - agreed_at < RECONCILE_AT_LEAST_EVERY_S):
            reconcile(self._machine)
            self._agreed = live, time.monotonic()


def reconcile(machine: Machine) -> None:
    # A grant is in the table before it has any of these, so what is listed first and not live after is left over.
    networks = machine.podman.networks(labels.HUB, machine.hub)
    with_files = machine.grants_with_files()
    containers = machine.containers()
    live = {holding.id: holding for holding in machine.table.live()}

    for holding in live.values():
        container = containers.get(holding.id)
        # Whether a half-started server is worth keeping is for the Hub to say.
        if not (container and container.running) or holding.state == "releasing":
            with _logging_refusal(holding.id):
                settle(machine, holding)
    for grant_id, container in containers.items():
        if grant_id not in live:
            with _logging_refusal(grant_id):
                _restore_or_remove(machine, container)
    in_use = live.keys() | containers.keys()
    for name, its_labels in networks.items():
        if its_labels.get(labels.GRANT) not in in_use:
            with _logging_refusal(name):
                machine.podman.remove_network(name)
    for grant_id in with_files - in_use:
        machine.remove_files(grant_id)


@contextmanager
def _logging_refusal(what: str) -> Iterator[None]:
    """One container that cannot be removed must not keep the rest from being seen to."""
    try:
        yield
    except PodmanRefused as error:
        log.error("Cannot clean up after %s yet: %s", what, error.detail)


@contextmanager
def _unattended(machine: Machine, seen: Holding) -> Iterator[Holding | None]:
    """The grant as it is now, if it is still live and nobody is starting or stopping it."""
    with machine.claims.claim(seen.workspace, wait=False) as claimed:
        holding = machine.table.holding(seen.id) if claimed else None
        yield holding if holding and holding.state != "released" else None


def settle(machine: Machine, seen: Holding, *, adopt: bool = False) -> None:
    """Release a grant whose container does not run. With `adopt`, also finish or end a start that was cut short."""
    with _unattended(machine, seen) as holding:
        if holding is None:
            return
        container = machine.container_of(holding) if holding.state in ("starting", "running") else None
        if container and container.running and (holding.state == "running" or not adopt):
            return
        if container and container.running and _adopted(machine, holding, container):
            return
        why = None if holding.state == "releasing" else why_it_ended(holding, container)
        log.warning(
            "Releasing %r's grant. %s", holding.workspace.account.name, why or "Its stop was cut short."
        )
        release(machine, holding, why)


def _adopted(machine: Machine, holding: Holding, container: Container) -> bool:
    deadline = time.monotonic() + ADOPT_WITHIN_S
    url = urlsplit(machine.podman.environment(container.id).get("JUPYTERHUB_SERVICE_URL", "/"))
    while container.port and time.monotonic() < deadline:
        is_up = server_answers(container.port, url.path, container.pid, url.port or Launch.port)
        if is_up and (placed := labels.place_of(container)):
            placed = replace(placed, unapplied_limits=machine.unapplied_limits(holding.limits))
            return machine.table.advance(holding, ["starting"], "running", placed=placed)
        time.sleep(0.1)
    return False


def release_forgotten(machine: Machine, seen: Holding) -> None:
    """The Hub has no server for this grant, so nobody could reach it or stop it."""
    with _unattended(machine, seen) as holding:
        if holding:
            log.warning("Releasing %r's grant: the Hub has no such server.", holding.workspace.account.name)
            was_up = holding.state == "running"
            release(machine, holding, "The Hub had lost track of it, so it was stopped." if was_up else None)


def _restore_or_remove(machine: Machine, container: Container) -> None:
    """The table may be an old backup. Or a create finished after its start was given up."""
    holding = labels.holding_of(container)
    if holding is None or machine.table.restore(holding):
        return
    known = machine.table.holding(holding.id)
    if known is None or known.state == "released":
        remove_container(machine, holding)
