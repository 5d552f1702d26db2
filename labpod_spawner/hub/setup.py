"""`use_labpod(c)`. It adds to what the admin configured, and replaces none of it."""

import json
import logging
import os
import sys
from importlib import import_module
from typing import Any, TypeVar, cast

from jupyterhub.app import JupyterHub
from jupyterhub.utils import random_port
from traitlets import TraitError
from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from ..core import typed
from ..core.wording import quoted
from ..engines.podman.spawner import LabPodSpawner
from . import accounts
from . import service_settings as published
from .base import BaseSpawner
from .compat import mend_the_hub
from .links import ACCESS_SCOPE, SERVICE_NAME
from .reconciler import HubReconciler
from .runtime import Runtime
from .settings import LabPod
from .templates import TEMPLATES
from .traits import check_names

S = TypeVar("S", bound=BaseSpawner)

# To start a waiter, stop an idle workspace, and tell the Hub which are busy.
SERVICE_ROLE = {
    "name": "labpod-service",
    "services": [SERVICE_NAME],
    "scopes": ["servers", "read:users", "users:activity"],
}


# What the service's process needs to find its libraries, its time zone and its cluster.
INHERITED = (
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "TZ",
    "KUBECONFIG",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
)

log = logging.getLogger(__name__)


def use_labpod(c: Config, engine: str = "podman") -> None:
    """Set up the spawner, the service, roles and templates. Settings may come before or after this call.

    `engine` is "podman" or "kubernetes".
    """
    c.JupyterHub.spawner_class = spawner_class = _spawner_class(engine)
    if not JupyterHub.initialized():
        _complete(c, spawner_class)
        return

    # The config file is still being run. The Hub passes its final form to update_config.
    hub = JupyterHub.instance()
    update_config = hub.update_config

    def complete_then_update(config: Config) -> None:
        del hub.update_config
        _join_log(hub.log)
        spawner = _complete(config, spawner_class)
        update_config(config)
        HubReconciler(hub, lambda: Runtime.of(spawner)).start()

    if "update_config" not in vars(hub):
        hub.update_config = complete_then_update  # type: ignore[method-assign]


def _spawner_class(engine: str) -> type[BaseSpawner]:
    try:
        if typed.one_of(engine, ("podman", "kubernetes")) == "podman":
            return LabPodSpawner
    except ValueError as allowed:
        raise TraitError(f"use_labpod's engine cannot be {quoted(engine)}. It must be {allowed}.") from None
    found: type[BaseSpawner] = import_module("labpod_spawner").LabPodKubeSpawner
    return found


def checked(config: Config, spawner_class: type[S]) -> tuple[LabPod, S]:
    """Raises TraitError for a wrong setting, which stops the Hub before it has written anything."""
    check_names(config, LabPod, spawner_class)
    for other in {"LabPodSpawner", "LabPodKubeSpawner"} - {spawner_class.__name__}:
        if config.get(other):
            log.warning("c.%s does nothing with this engine. Use c.%s.", other, spawner_class.__name__)
    if config.JupyterHub.get("internal_ssl") is True:
        raise TraitError(
            "c.JupyterHub.internal_ssl must be False: labpod-spawner's service and its way to the workspaces "
            "use plain HTTP. For HTTPS to browsers, set c.JupyterHub.ssl_cert and ssl_key."
        )
    return LabPod(config=config), cast(S, spawner_class._for_settings(config))


def _complete(config: Config, spawner_class: type[BaseSpawner]) -> BaseSpawner:
    settings, spawner = checked(config, spawner_class)
    for remark in spawner._settings_without_effect():
        log.warning("%s", remark)
    mend_the_hub()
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
    return spawner


def _value(section: Config, name: str, empty: Any) -> Any:
    """`c.JupyterHub.services.append(...)` leaves a promise of a list, not a list."""
    value = section.get(name, empty)
    return value.get_value(empty) if isinstance(value, LazyConfigValue) else value


def _service(settings: LabPod, spawner: BaseSpawner, hub: Config) -> dict[str, Any]:
    shared = published.ServiceSettings(
        policy=settings.policy(),
        defaults=spawner._defaults(),
        notice_webhook=settings.notice_webhook,
        state_dir=settings.state_dir,
        **spawner._published(),
        template_paths=tuple(os.path.abspath(path) for path in hub.template_paths),
        template_vars={
            name: value for name, value in _value(hub, "template_vars", {}).items() if _is_plain(value)
        },
    )
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    host = f"[{settings.service_ip}]" if ":" in settings.service_ip else settings.service_ip
    return {
        "name": SERVICE_NAME,
        "url": f"http://{host}:{settings.service_port or random_port()}",
        "command": [sys.executable, "-m", spawner._service_module],
        "environment": {**inherited, published.VARIABLE: shared.to_json()},
        "oauth_no_confirm": True,
        # After this the Hub gives up and exits. Its own 30 s is too little for a machine that is busy or just booting.
        "timeout": 300,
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
