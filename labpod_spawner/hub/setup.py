"""`use_labpod(c)`. It adds to what the admin configured, and replaces none of it."""

import json
import logging
import os
import sys
from typing import Any

from jupyterhub.app import JupyterHub
from jupyterhub.utils import random_port
from traitlets import TraitError
from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from . import accounts, published
from .keeper import Keeper
from .links import ACCESS_SCOPE, SERVICE_NAME
from .runtime import Runtime
from .settings import LabPod
from .spawner import LabPodSpawner
from .templates import TEMPLATES
from .traits import check_names

# To start a waiter, stop an idle workspace, and tell the Hub which are busy.
SERVICE_ROLE = {
    "name": "labpod-service",
    "services": [SERVICE_NAME],
    "scopes": ["servers", "read:users", "users:activity"],
}


def use_labpod(c: Config) -> None:
    """Set up the spawner, the service, roles and templates. Settings may come before or after this call."""
    c.JupyterHub.spawner_class = LabPodSpawner
    if not JupyterHub.initialized():
        _complete(c)
        return

    # The config file is still being run. The Hub passes its final form to update_config.
    hub = JupyterHub.instance()
    update_config = hub.update_config

    def complete_then_update(config: Config) -> None:
        del hub.update_config
        _complete(config)
        update_config(config)
        _join_log(hub.log)
        Keeper(hub, lambda: Runtime.of(LabPodSpawner(config=config))).start()

    if "update_config" not in vars(hub):
        hub.update_config = complete_then_update  # type: ignore[method-assign]


def checked(config: Config) -> tuple[LabPod, LabPodSpawner]:
    """Raises TraitError for a wrong setting, which stops the Hub before it has written anything."""
    check_names(config, LabPod, LabPodSpawner)
    if config.JupyterHub.get("internal_ssl") is True:
        raise TraitError(
            "c.JupyterHub.internal_ssl must be False: labpod-spawner reaches workspaces only over loopback "
            "and a unix socket. For HTTPS to browsers, set c.JupyterHub.ssl_cert and ssl_key."
        )
    return LabPod(config=config), LabPodSpawner(config=config)


def _complete(config: Config) -> None:
    settings, spawner = checked(config)
    hub = config.JupyterHub
    if not isinstance(hub.get("cleanup_servers"), bool):
        hub.cleanup_servers = False
    hub.template_paths = list(dict.fromkeys([*_value(hub, "template_paths", []), str(TEMPLATES)]))
    hub.services = [
        *(service for service in _value(hub, "services", []) if service.get("name") != SERVICE_NAME),
        _service(settings, spawner, hub),
    ]
    _add_roles(hub)
    accounts.follow_changes(lambda: Runtime.of(spawner))


def _value(section: Config, name: str, empty: Any) -> Any:
    """`c.JupyterHub.services.append(...)` leaves a promise of a list, not a list."""
    value = section.get(name, empty)
    return value.get_value(empty) if isinstance(value, LazyConfigValue) else value


def _service(settings: LabPod, spawner: LabPodSpawner, hub: Config) -> dict[str, Any]:
    shared = published.Published(
        policy=settings.policy(),
        defaults=spawner._defaults(),
        notice_webhook=settings.notice_webhook,
        state_dir=settings.state_dir,
        podman_url=spawner.podman_url,
        home_root=spawner.home_root,
        template_paths=tuple(os.path.abspath(path) for path in hub.template_paths),
        template_vars={
            name: value for name, value in _value(hub, "template_vars", {}).items() if _is_plain(value)
        },
    )
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}
    return {
        "name": SERVICE_NAME,
        "url": f"http://127.0.0.1:{settings.service_port or random_port()}",
        "command": [sys.executable, "-m", "labpod_spawner.service"],
        "environment": {**inherited, published.VARIABLE: shared.to_json()},
        "oauth_no_confirm": True,
        # Each login gets only the part of these that its user has.
        "oauth_client_allowed_scopes": ["servers", "admin-ui", "read:metrics"],
    }


def _is_plain(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def _add_roles(hub: Config) -> None:
    roles = [dict(role) for role in _value(hub, "load_roles", [])]
    roles = [role for role in roles if role.get("name") != SERVICE_ROLE["name"]]
    hub.load_roles = roles = [*roles, dict(SERVICE_ROLE)]
    own_user_role = next((role for role in roles if role.get("name") == "user" and "scopes" in role), None)
    if own_user_role:
        # With this the Hub ignores extra_user_scopes.
        own_user_role["scopes"] = sorted({*own_user_role["scopes"], ACCESS_SCOPE})
    else:
        hub.extra_user_scopes = {*_value(hub, "extra_user_scopes", set()), ACCESS_SCOPE}


def _join_log(hub_log: Any) -> None:
    logging.getLogger("labpod_spawner").parent = hub_log
