"""Brings the table and Podman back into agreement. While Podman does not answer, it changes nothing."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from ..engines.podman.client import Container, PodmanRefused
from ..engines.podman.engine import PodmanEngine
from ..engines.podman.probe import server_answers
from ..engines.podman.spec import LaunchSettings
from ..gpu.processes import exists
from ..store.records import GrantRecord
from . import labels
from .stop import release, remove_container, why_it_ended

ADOPT_WITHIN_S = 4
RECONCILE_AT_LEAST_EVERY_S = 5

log = logging.getLogger(__name__)


class Reconciler:
    """Listing fifty containers costs Podman and us more than all else, so that waits for a sign or a timeout."""

    def __init__(self, machine: PodmanEngine) -> None:
        self._machine = machine
        self._agreed: tuple[list[GrantRecord], float] = [], -math.inf

    def look(self) -> None:
        live, (before, agreed_at) = self._machine.table.live(), self._agreed
        settled = all(
            each.state == "running" and each.location and exists(each.location.pid) for each in live
        )
        if not (settled and live is before and time.monotonic() - agreed_at < RECONCILE_AT_LEAST_EVERY_S):
            reconcile(self._machine)
            self._agreed = live, time.monotonic()


def reconcile(machine: PodmanEngine) -> None:
    # A grant is in the table before it has any of these, so what is listed first and not live after is left over.
    networks = machine.podman.networks(labels.HUB, machine.hub)
    with_files = machine.grants_with_files()
    containers = machine.containers()
    live = {record.id: record for record in machine.table.live()}

    for record in live.values():
        container = containers.get(record.id)
        # Whether a half-started server is worth keeping is for the Hub to say.
        if not (container and container.running) or record.state == "releasing":
            with _logging_refusal(record.id):
                settle(machine, record)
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
def _unattended(machine: PodmanEngine, seen: GrantRecord) -> Iterator[GrantRecord | None]:
    """The grant as it is now, if it is still live and nobody is starting or stopping it."""
    with machine.claims.claim(seen.workspace, wait=False) as claimed:
        record = machine.table.record(seen.id) if claimed else None
        yield record if record and record.state != "released" else None


def settle(machine: PodmanEngine, seen: GrantRecord, *, adopt: bool = False) -> None:
    """Release a grant whose container does not run. With `adopt`, also finish or end a start that was cut short."""
    with _unattended(machine, seen) as record:
        if record is None:
            return
        container = machine.container_of(record) if record.state in ("starting", "running") else None
        if container and container.running and (record.state == "running" or not adopt):
            return
        if container and container.running and _adopted(machine, record, container):
            return
        why = None if record.state == "releasing" else why_it_ended(record, container)
        log.warning(
            "Releasing %r's grant. %s", record.workspace.account.name, why or "Its stop was cut short."
        )
        release(machine, record, why)


def _adopted(machine: PodmanEngine, record: GrantRecord, container: Container) -> bool:
    deadline = time.monotonic() + ADOPT_WITHIN_S
    url = urlsplit(machine.podman.environment(container.id).get("JUPYTERHUB_SERVICE_URL", "/"))
    while container.port and time.monotonic() < deadline:
        is_up = server_answers(container.port, url.path, container.pid, url.port or LaunchSettings.port)
        if is_up and (location := labels.place_of(container)):
            location = replace(location, unapplied_limits=machine.unapplied_limits(record.limits))
            return machine.table.advance(record, ["starting"], "running", location=location)
        time.sleep(0.1)
    return False


def release_forgotten(machine: PodmanEngine, seen: GrantRecord) -> None:
    """The Hub has no server for this grant, so nobody could reach it or stop it."""
    with _unattended(machine, seen) as record:
        if record:
            log.warning("Releasing %r's grant: the Hub has no such server.", record.workspace.account.name)
            was_up = record.state == "running"
            release(machine, record, "The Hub had lost track of it, so it was stopped." if was_up else None)


def _restore_or_remove(machine: PodmanEngine, container: Container) -> None:
    """The table may be an old backup. Or a create finished after its start was given up."""
    record = labels.record_of(container)
    if record is None or machine.table.restore(record):
        return
    known = machine.table.record(record.id)
    if known is None or known.state == "released":
        remove_container(machine, record)
