"""The demo Hub's settings. This runs inside the Hub, at each of its starts."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyterhub.roles import get_default_roles
from jupyterhub.utils import random_port
from traitlets.config import Config

import labpod_spawner

from ...core.request import MODES

ADMIN = "admin"
PLAN_FILE = "hub-plan.json"
URL_FILE = "hub-url"
SIMULATED_NOTICE = "The GPUs on this hub are simulated."
_TOKEN_HOLDER = "demo-admin"


@dataclass(frozen=True)
class Logins:
    password: str
    admin_password: str
    admin_token: str


@dataclass(frozen=True)
class Plan:
    """`simulated_kind` is the CDI kind of the simulated GPUs, or None on real ones."""

    port: int
    hub_port: int
    podman_url: str
    image: str
    simulated_kind: str | None
    extra_config: str | None
    logins: Logins


def configure(c: Config) -> None:
    fields = json.loads(Path(PLAN_FILE).read_text())
    plan = Plan(**{**fields, "logins": Logins(**fields["logins"])})
    labpod_spawner.use_labpod(c)
    c.LabPod.gpu_modes = list(MODES)
    c.LabPodSpawner.image = plan.image
    c.LabPodSpawner.podman_url = plan.podman_url

    hub = c.JupyterHub
    hub.ip = hub.hub_ip = "127.0.0.1"
    hub.port, hub.hub_port = plan.port, plan.hub_port
    c.ConfigurableHTTPProxy.api_url = f"http://127.0.0.1:{random_port()}"
    hub.allow_named_servers = True
    hub.authenticator_class = "shared-password"
    c.SharedPasswordAuthenticator.user_password = plan.logins.password
    c.SharedPasswordAuthenticator.admin_password = plan.logins.admin_password
    c.Authenticator.allow_all = True
    c.Authenticator.admin_users = {ADMIN}
    hub.services, hub.load_roles, hub.template_vars = [], [], {}
    if plan.simulated_kind:
        c.LabPodSpawner.cdi_kind = plan.simulated_kind

    if plan.extra_config:
        names: dict[str, Any] = {"c": c, "get_config": lambda: c, "__file__": plan.extra_config}
        exec(compile(Path(plan.extra_config).read_bytes(), plan.extra_config, "exec"), names)

    # These come last, so that the extra settings can replace a list without losing them.
    hub.services.append({"name": _TOKEN_HOLDER, "api_token": plan.logins.admin_token})
    (scopes,) = (role["scopes"] for role in get_default_roles() if role["name"] == "admin")
    hub.load_roles.append({"name": _TOKEN_HOLDER, "scopes": scopes, "services": [_TOKEN_HOLDER]})
    if plan.simulated_kind:
        own = hub.template_vars.get("announcement", "")
        hub.template_vars["announcement"] = f"{SIMULATED_NOTICE} {own}".strip()
    base_url = hub.get("base_url", "").strip("/")
    Path(URL_FILE).write_text(f"http://127.0.0.1:{hub.port}/{base_url}".rstrip("/"))
