"""The settings as the Hub hands them to its service: validated once, then plain JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ..core.frozen import from_json
from ..core.grant import Defaults
from ..core.policy import Policy

VARIABLE = "LABPOD_SETTINGS"
# In the state folder, for the commands.
FILE = "settings.json"


@dataclass(frozen=True)
class ClusterSettings:
    """`connection` is the arguments of KubeSpawner's `load_config`."""

    namespace: str
    node_selector: dict[str, str]
    connection: dict[str, Any]
    tolerations: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class ServiceSettings:
    """On Kubernetes it has a `cluster`, and no `podman_url`."""

    policy: Policy
    defaults: Defaults
    state_dir: str
    podman_url: str = ""
    cluster: ClusterSettings | None = None
    prometheus_url: str | None = None
    home_root: str | None = None
    host_users: bool = False
    notice_webhook: str | None = None
    template_paths: tuple[str, ...] = ()
    template_vars: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "ServiceSettings":
        values = json.loads(text)
        return from_json(
            cls,
            {
                **values,
                "policy": from_json(Policy, values["policy"]),
                "defaults": Defaults(**values["defaults"]),
                "cluster": values.get("cluster") and ClusterSettings(**values["cluster"]),
            },
        )
