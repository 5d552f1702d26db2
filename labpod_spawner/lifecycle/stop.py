"""Giving a grant back. It is released only once Podman confirms that its container is gone."""

import shutil
from contextlib import suppress

from ..host.container import name_for, own_network
from ..host.podman import Container, PodmanRefused
from ..store.database import TableError
from ..store.records import LIVE_STATES, Account, Holding
from .failures import ended_with
from .machine import Machine


def stop_workspace(machine: Machine, account: Account, server: str) -> None:
    if workspace := machine.table.workspace(account, server):
        with machine.claims.claim(workspace):
            if holding := machine.table.held_by(workspace):
                release(machine, holding)


def release(machine: Machine, holding: Holding, why: str | None = None) -> None:
    """The caller holds the claim. If this raises, the grant stays held and `reconcile` finishes the job."""
    # On a full disk, removing the container is what makes room.
    with suppress(TableError):
        machine.table.advance(holding, ("reserved", "starting", "running"), "releasing", message=why)
    # A reserved row has no container: it moves on to "starting" before one is asked for.
    if holding.state != "reserved":
        remove_container(machine, holding)
    shutil.rmtree(machine.guard_dir / holding.id, ignore_errors=True)
    machine.table.advance(holding, LIVE_STATES, "released", message=why)


def remove_container(machine: Machine, holding: Holding) -> None:
    if container := machine.container_of(holding):
        machine.podman.remove(container)
        if machine.podman.inspect(container.id):
            raise PodmanRefused(f"Container {container.id[:12]} is still there after its removal.")
    else:
        machine.podman.discard(name_for(holding))
    machine.podman.remove_network(own_network(holding))


def why_it_ended(holding: Holding, container: Container | None) -> str:
    if container is None:
        return "Its container was removed outside the Hub."
    if container.exit_code is None:
        return "Its container stopped, most likely because the machine restarted."
    return ended_with(holding, container.exit_code)
