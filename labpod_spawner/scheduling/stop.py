"""Giving a grant back. It is released only once Podman confirms that its container is gone."""

from contextlib import suppress

from ..engines.podman.client import Container, PodmanRefused
from ..engines.podman.engine import PodmanEngine
from ..engines.podman.failures import ended_with
from ..engines.podman.spec import name_for, own_network
from ..gpu.processes import restarted_since
from ..store.database import TableError
from ..store.records import LIVE_STATES, Account, GrantRecord


def stop_workspace(machine: PodmanEngine, account: Account, server: str, grace_s: int | None = None) -> None:
    if workspace := machine.table.workspace(account, server):
        with machine.claims.claim(workspace):
            if record := machine.table.record_for(workspace):
                release(machine, record, grace_s=grace_s)


def release(
    machine: PodmanEngine, record: GrantRecord, why: str | None = None, grace_s: int | None = None
) -> None:
    """The caller holds the claim. If this raises, the grant stays held and `reconcile` finishes the job.

    With no `grace_s`, its processes get the time that the container was made with, which is the system's.
    """
    # On a full disk, removing the container is what makes room.
    with suppress(TableError):
        machine.table.advance(record, ("reserved", "starting", "running"), "releasing", message=why)
    # A reserved row has no container: it moves on to "starting" before one is asked for.
    if record.state != "reserved":
        remove_container(machine, record, grace_s)
    machine.remove_files(record.id)
    machine.table.advance(record, LIVE_STATES, "released", message=why)


def remove_container(machine: PodmanEngine, record: GrantRecord, grace_s: int | None = None) -> None:
    if container := machine.container_of(record):
        machine.podman.remove(container, grace_s)
        if machine.podman.inspect(container.id):
            raise PodmanRefused(f"Container {container.id[:12]} is still there after its removal.")
    else:
        machine.podman.discard(name_for(record))
    machine.podman.remove_network(own_network(record))


def why_it_ended(record: GrantRecord, container: Container | None) -> str:
    """For a grant that was starting or running, and whose container does not run."""
    if restarted_since(record.leased_at):
        return "It stopped because the machine restarted. Your files are as you last saved them."
    if record.state != "running":
        return "The Hub or Podman stopped while it was starting. Please start it again."
    if container is None:
        return "Its container was removed outside the Hub."
    if container.exit_code is None:
        return "Its container stopped, most likely because the machine restarted."
    return ended_with(record, container.exit_code)
