"""Gives the VRAM of a process that has ended back to its workspace.

A forked child keeps that memory, and NVML lists it under a pid of which /proc knows nothing. Whoever saw the
process alive remembers its workspace. This is for those who did not.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core.inventory import Process
from ...core.wording import MB
from ...guard.files import GuardFiles, Slot
from ...store.records import GrantRecord


def claim_leftovers(
    processes: tuple[Process, ...], holders: Sequence[GrantRecord], guard_dir: Path
) -> tuple[Process, ...]:
    """Returns one device's processes, with a grant for each that has ended. `holders` have the device."""
    if not holders or not any(each.ended and each.grant_id is None for each in processes):
        return processes
    known = {(each.grant_id, each.inner_pid) for each in processes}
    unlisted = [each for each in _held_slots(holders, guard_dir) if (each[0], each[1].pid) not in known]

    def claim(process: Process) -> Process:
        if process.grant_id or not process.ended:
            return process
        if holders[0].grant.mode != "shared":
            return replace(process, grant_id=holders[0].id)
        if not unlisted:
            return process
        used_bytes = (process.used_mb or 0) * MB
        nearest = min(unlisted, key=lambda it: abs(used_bytes - it[1].allocated_bytes + it[1].managed_bytes))
        unlisted.remove(nearest)
        return replace(process, grant_id=nearest[0], inner_pid=nearest[1].pid)

    return tuple(map(claim, processes))


def _held_slots(holders: Sequence[GrantRecord], guard_dir: Path) -> Iterator[tuple[str, Slot]]:
    """Yields each ledger slot that still counts against its share, after the share's grant id."""
    for record in holders:
        with suppress(OSError):
            files = GuardFiles(guard_dir / record.id)
            for index, slot in enumerate(files.read().slots):
                if slot.contexts and files.is_held(index):
                    yield record.id, slot
