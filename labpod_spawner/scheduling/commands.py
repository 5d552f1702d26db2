"""What the service must ask of the Hub or the webhook. Only the Hub may start and stop a server."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..store.records import Workspace


@dataclass(frozen=True)
class HubCommand:
    """One thing to do for one workspace. A start's `details` are its options."""

    action: Literal["start", "stop", "report activity", "notify"]
    workspace: Workspace
    details: dict[str, Any] = field(default_factory=dict)
