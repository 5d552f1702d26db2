"""A container's labels, or a pod's annotations, by which we find it and could rebuild its row. They hold no secret."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ..core.grant import Grant, Limits
from ..store.records import Account, GrantRecord, GrantState, Workspace
from .engine import Container

HUB = "labpod.hub"
GRANT = "labpod.grant"
RECORD = "labpod.record"
SERVER = "labpod.server"


class _StoredRecord(BaseModel):
    format: Literal[1] = 1
    account: Account
    home: str
    server: str | None
    options: dict[str, Any] | None
    grant: Grant
    limits: Limits


def hub_id(state_dir: Path) -> str:
    """Returns what keeps two hubs on one engine apart. It needs nothing from the table, which may be lost."""
    return hashlib.sha256(bytes(state_dir)).hexdigest()[:12]


def labels_for(record: GrantRecord, hub: str) -> dict[str, str]:
    """Returns the labels of a grant's container."""
    workspace = record.workspace
    return {
        HUB: hub,
        GRANT: record.id,
        RECORD: _StoredRecord(**vars(workspace), grant=record.grant, limits=record.limits).model_dump_json(),
        # These two are for an admin's `podman ps --filter`.
        "labpod.user": workspace.account.name,
        SERVER: workspace.server or "",
    }


def record_of(container: Container) -> GrantRecord | None:
    """Rebuilds a grant's row from its container. None if the labels are from a newer release, or are not ours."""
    try:
        stored = _StoredRecord.model_validate_json(container.labels[RECORD])
        grant_id = container.labels[GRANT]
    except (KeyError, ValidationError):
        return None
    workspace = Workspace(0, stored.account, stored.home, stored.server, stored.options, None, False)
    state: GrantState = "running" if container.location else "starting"
    return GrantRecord(grant_id, workspace, state, stored.grant, stored.limits, container.location)
