"""The settings from which the Hub, its service and the commands each open the same engine and table."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..core.limits.policy import Policy
from ..core.placement.grant import Defaults
from ..scheduling.allocator import Allocator
from ..scheduling.engine import SYSTEMS_GRACE_S, Engine
from ..store.files import write_durably
from .mail_settings import MailSettings

VARIABLE = "LABPOD_SETTINGS"
# In the state folder, for the commands.
FILE = "settings.json"
# Below a user in the Hub's API. The service asks there for the limits that a start would get.
DEFAULTS_PATH = "/labpod-defaults"
# The same, for a job's check and its start.
JOBS_PATH = "/labpod-jobs"
# The same, for the user's `Account`.
ACCOUNT_PATH = "/labpod-account"


class ClusterSettings(BaseModel, frozen=True):
    """What the Kubernetes engine needs of KubeSpawner's settings. `connection` is the arguments of `load_config`."""

    namespace: str
    node_selector: dict[str, str]
    connection: dict[str, Any]
    tolerations: list[dict[str, Any]] = []
    delete_stopped_pods: bool = True
    delete_pvc: bool = False
    start_timeout_s: float = 900
    scheduling_timeout_s: float = 30


class ServiceSettings(BaseModel, frozen=True):
    """The checked settings, as plain values. On Kubernetes it has a `cluster`, and no `podman_url`."""

    policy: Policy
    defaults: Defaults
    state_dir: Path
    podman_url: str = ""
    cluster: ClusterSettings | None = None
    prometheus_url: str | None = None
    home_root: Path | None = None
    host_users: bool = False
    cdi_kind: str = ""
    capabilities: tuple[str, ...] = ()
    stop_grace_s: float = SYSTEMS_GRACE_S
    notice_webhook: str | None = None
    mail: MailSettings | None = None
    template_paths: tuple[str, ...] = ()
    template_vars: dict[str, Any] = {}

    @classmethod
    def from_environment(cls) -> "ServiceSettings":
        """Returns what the Hub handed to the service's process."""
        return cls.model_validate_json(os.environ[VARIABLE])

    def save_for_commands(self) -> None:
        """Writes the file that `status` and `homes` read. It leaves out the addresses, which may hold a secret."""
        self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept = self.model_dump_json(exclude={"notice_webhook", "mail", "prometheus_url"})
        write_durably(self.state_dir / FILE, kept.encode())

    def allocator(self, engine: Engine[Any]) -> Allocator:
        """Joins an engine with this hub's table and policy."""
        return Allocator(self.state_dir, engine, self.policy, self.defaults, self.stop_grace_s)
