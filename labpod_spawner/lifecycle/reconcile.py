"""Brings the table and Podman back into agreement. While Podman does not answer, it changes nothing."""

import logging

from ..host.podman import Container, PodmanRefused
from ..store.records import Holding
from .machine import Machine
from .stop import release, why_it_ended

log = logging.getLogger(__name__)


def reconcile(machine: Machine) -> None:
    live = machine.table.live()
    containers = machine.containers()
    for holding in live:
        container = containers.pop(holding.id, None)
        if holding.state != "running" or not (container and container.running):
            try:
                settle(machine, holding)
            except PodmanRefused as error:
                log.error("Cannot release %s's grant yet: %s", holding.workspace.account.name, error.detail)
    for grant_id, container in containers.items():
        _remove_if_released(machine, grant_id, container)


def settle(machine: Machine, seen: Holding) -> bool:
    """Release a grant that has no running container and nobody working on it. True if it is gone."""
    with machine.claims.claim(seen.workspace, wait=False) as claimed:
        if not claimed:
            return False
        holding = machine.table.held_by(seen.workspace)
        if holding is None or holding.id != seen.id:
            return True
        why = None
        if holding.state == "running":
            container = machine.container_of(holding)
            if container and container.running:
                return False
            why = why_it_ended(holding, container)
        elif holding.state != "releasing":
            why = "The Hub stopped while it was starting."
        log.warning(
            "Releasing %s's grant. %s", holding.workspace.account.name, why or "Its stop was cut short."
        )
        release(machine, holding, why)
        return True


def _remove_if_released(machine: Machine, grant_id: str, container: Container) -> None:
    """A create can finish after its start was given up."""
    holding = machine.table.holding(grant_id)
    if holding and holding.state == "released":
        machine.podman.remove(container)
