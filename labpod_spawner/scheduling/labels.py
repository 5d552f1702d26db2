"""A container's labels, or a pod's annotations, by which we find it and could rebuild its row. They hold no secret."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from ..core.frozen import from_json
from ..core.grant import Grant, Limits
from ..engines.podman.client import Container
from ..gpu.processes import uptime_s
from ..store.records import Account, ContainerLocation, GrantRecord, Workspace

HUB = "labpod.hub"
GRANT = "labpod.grant"
RECORD = "labpod.record"
RECORD_FORMAT = 1


def hub_id(state_dir: Path) -> str:
    """Keeps two hubs on one Podman apart. It needs nothing from the table, which may be lost."""
    return hashlib.sha256(bytes(state_dir)).hexdigest()[:12]


def labels_for(record: GrantRecord, hub: str) -> dict[str, str]:
    workspace = record.workspace
    fields = {
        "format": RECORD_FORMAT,
        "account": asdict(workspace.account),
        "home": workspace.home,
        "server": workspace.server,
        "options": workspace.options,
        "grant": asdict(record.grant),
        "limits": asdict(record.limits),
    }
    return {
        HUB: hub,
        GRANT: record.id,
        RECORD: json.dumps(fields),
        # These two are for an admin's `podman ps --filter`.
        "labpod.user": workspace.account.name,
        "labpod.server": workspace.server or "",
    }


def record_of(container: Container) -> GrantRecord | None:
    return record_in(container.labels, place_of(container))


def record_in(labels: Mapping[str, str], location: ContainerLocation | None) -> GrantRecord | None:
    """None if the labels are from a newer release, or were not written by us."""
    try:
        fields = json.loads(labels[RECORD])
        if fields["format"] != RECORD_FORMAT:
            return None
        account = from_json(Account, fields["account"])
        workspace = Workspace(0, account, fields["home"], fields["server"], fields["options"], None, False)
        grant, limits = from_json(Grant, fields["grant"]), from_json(Limits, fields["limits"])
        return GrantRecord(
            labels[GRANT], workspace, "running" if location else "starting", grant, limits, location
        )
    except (KeyError, TypeError, ValueError):
        return None


def place_of(container: Container) -> ContainerLocation | None:
    if not (container.running and container.port):
        return None
    return ContainerLocation(container.id, container.pid, container.port, ready_uptime_s=uptime_s())
