"""A container's labels, or a pod's annotations, by which we find it and could rebuild its row. They hold no secret."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from ..core.frozen import from_json
from ..core.grant import Grant, Limits
from ..store.records import Account, Holding, Placed, Workspace
from .podman import Container
from .processes import uptime_s

HUB = "labpod.hub"
GRANT = "labpod.grant"
RECORD = "labpod.record"
RECORD_FORMAT = 1


def hub_id(state_dir: Path) -> str:
    """Keeps two hubs on one Podman apart. It needs nothing from the table, which may be lost."""
    return hashlib.sha256(bytes(state_dir)).hexdigest()[:12]


def labels_for(holding: Holding, hub: str) -> dict[str, str]:
    workspace = holding.workspace
    record = {
        "format": RECORD_FORMAT,
        "account": asdict(workspace.account),
        "home": workspace.home,
        "server": workspace.server,
        "options": workspace.options,
        "grant": asdict(holding.grant),
        "limits": asdict(holding.limits),
    }
    return {
        HUB: hub,
        GRANT: holding.id,
        RECORD: json.dumps(record),
        # These two are for an admin's `podman ps --filter`.
        "labpod.user": workspace.account.name,
        "labpod.server": workspace.server or "",
    }


def holding_of(container: Container) -> Holding | None:
    return holding_in(container.labels, place_of(container))


def holding_in(labels: Mapping[str, str], placed: Placed | None) -> Holding | None:
    """None if the labels are from a newer release, or were not written by us."""
    try:
        record = json.loads(labels[RECORD])
        if record["format"] != RECORD_FORMAT:
            return None
        account = from_json(Account, record["account"])
        workspace = Workspace(0, account, record["home"], record["server"], record["options"], None, False)
        grant, limits = from_json(Grant, record["grant"]), from_json(Limits, record["limits"])
        return Holding(labels[GRANT], workspace, "running" if placed else "starting", grant, limits, placed)
    except (KeyError, TypeError, ValueError):
        return None


def place_of(container: Container) -> Placed | None:
    if not (container.running and container.port):
        return None
    return Placed(container.id, container.pid, container.port, ready_uptime_s=uptime_s())
