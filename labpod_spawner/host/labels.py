"""A container's labels, by which we find it and could rebuild its row. They hold no secret."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from ..store.records import Holding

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
