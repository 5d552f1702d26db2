"""The demo Hub's settings. This runs inside the Hub, at each of its starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from traitlets.config import Config

import labpod_spawner

from ...core.requests.request import MODES
from . import rootfs
from .cluster.settings import HOST_IP, NAMESPACE
from .ports import free_port

ADMIN = "admin"
PLAN_FILE = "hub-plan.json"
URL_FILE = "hub-url"
SIMULATED_NOTICE = "The GPUs on this hub are simulated."
_TOKEN_HOLDER = "demo-admin"


@dataclass(frozen=True)
class Logins:
    """The demo's passwords, and its admin's API token."""

    password: str
    admin_password: str
    admin_token: str


@dataclass(frozen=True)
class Plan:
    """What the demo command tells its Hub, through PLAN_FILE.

    `simulated_kind` is the CDI kind of the simulated GPUs, or None on real ones.
    """

    port: int
    hub_port: int
    podman_url: str | None
    image: str
    simulated_kind: str | None
    extra_config: str | None
    logins: Logins
    # The admin's, if it runs on Kubernetes.
    kubeconfig: str | None = None

    @property
    def is_simulated(self) -> bool:
        """Whether the GPUs are simulated, as they always are on Kubernetes."""
        return bool(self.simulated_kind or self.kubeconfig)


def configure(c: Config) -> None:
    """Fills in the Hub's settings from PLAN_FILE and the extra settings, and writes the hub's URL to URL_FILE."""
    # Only the Hub needs this, and the command imports this file too.
    from jupyterhub.roles import get_default_roles

    plan = TypeAdapter(Plan).validate_json(Path(PLAN_FILE).read_text())
    labpod_spawner.use_labpod(c, "kubernetes" if plan.kubeconfig else "podman")
    c.LabPod.gpu_modes = list(MODES)
    c.LabPod.mail_from, c.LabPod.mail_hub_url = "demo@example.org", f"http://127.0.0.1:{plan.port}"

    hub = c.JupyterHub
    hub.ip = hub.hub_ip = "127.0.0.1"
    hub.port, hub.hub_port = plan.port, plan.hub_port
    c.ConfigurableHTTPProxy.api_url = f"http://127.0.0.1:{free_port(plan.port, plan.hub_port)}"
    hub.allow_named_servers = True
    hub.authenticator_class = "shared-password"
    c.SharedPasswordAuthenticator.user_password = plan.logins.password
    c.SharedPasswordAuthenticator.admin_password = plan.logins.admin_password
    c.Authenticator.allow_all = True
    c.Authenticator.admin_users = {ADMIN}
    hub.services, hub.load_roles, hub.template_vars = [], [], {}
    if plan.kubeconfig:
        _on_the_cluster(c, plan)
    else:
        c.LabPodSpawner.image, c.LabPodSpawner.podman_url = plan.image, plan.podman_url
    if plan.simulated_kind:
        c.LabPodSpawner.cdi_kind = plan.simulated_kind

    if plan.extra_config:
        names: dict[str, Any] = {"c": c, "get_config": lambda: c, "__file__": plan.extra_config}
        exec(compile(Path(plan.extra_config).read_bytes(), plan.extra_config, "exec"), names)

    # These come last, so that the extra settings can replace a list without losing them.
    hub.services.append({"name": _TOKEN_HOLDER, "api_token": plan.logins.admin_token})
    (scopes,) = (role["scopes"] for role in get_default_roles() if role["name"] == "admin")
    hub.load_roles.append({"name": _TOKEN_HOLDER, "scopes": scopes, "services": [_TOKEN_HOLDER]})
    if plan.is_simulated:
        own = hub.template_vars.get("announcement", "")
        hub.template_vars["announcement"] = f"{SIMULATED_NOTICE} {own}".strip()
    base_url = hub.get("base_url", "").strip("/")
    Path(URL_FILE).write_text(f"http://127.0.0.1:{hub.port}/{base_url}".rstrip("/"))


def _on_the_cluster(c: Config, plan: Plan) -> None:
    c.JupyterHub.hub_ip = HOST_IP
    # Under KubeSpawner's own name, which the extra settings can override by either.
    spawner = c.KubeSpawner
    spawner.namespace, spawner.image, spawner.image_pull_policy = NAMESPACE, plan.image, "Never"
    c.Spawner.cmd = ["jupyterhub-singleuser"]
    spawner.delete_grace_period = 10
    spawner.volumes = [{"name": "homes", "hostPath": {"path": "/var/lib/homes"}}]
    spawner.volume_mounts = [{"name": "homes", "mountPath": f"/{rootfs.HOME_DIR}", "subPath": "{username}"}]
