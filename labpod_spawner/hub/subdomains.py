"""Keeps our service on the Hub's own host under `c.JupyterHub.subdomain_host`.

Its pages are the Hub's own: the home page shows one of them, and each links to the other. Users still get a host each.
"""

import os
from urllib.parse import urlsplit

from jupyterhub.utils import subdomain_hook_idna, subdomain_hook_legacy, url_path_join
from traitlets.config import Config

from .links import SERVICE_NAME, service_url

_NAMED = {"idna": subdomain_hook_idna, "legacy": subdomain_hook_legacy}


def keep_service_at_home(config: Config, url: str) -> None:
    """Changes `subdomain_hook` for our service alone. `url` is where the service listens."""
    hub = config.JupyterHub
    host = hub.get("subdomain_host", os.environ.get("JUPYTERHUB_SUBDOMAIN_HOST"))
    given = hub.get("subdomain_hook", "idna")
    if not (host and callable(theirs := _NAMED.get(given, given))):
        return

    def hook(name: str, domain: str, kind: str) -> str:
        return domain if (name, kind) == (SERVICE_NAME, "service") else str(theirs(name, domain, kind=kind))

    hub.subdomain_hook = hook
    # Programs may still call its API at the host that it would otherwise have.
    usual_host = theirs(SERVICE_NAME, urlsplit(f"//{host.rpartition('//')[2]}").hostname, kind="service")
    base_url = url_path_join("/", hub.get("base_url", "/"), "/")
    config.Proxy.extra_routes.update({usual_host + service_url(base_url): url})
