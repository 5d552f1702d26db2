"""Where the service's routes for this workspace are."""

from __future__ import annotations

import os
from urllib.parse import quote


def service_url(route: str) -> str:
    """Returns the address of api/ROUTE/USER/SERVER, to which the Hub forwards."""
    names = (os.environ.get(name, "") for name in ("JUPYTERHUB_USER", "JUPYTERHUB_SERVER_NAME"))
    path = "/".join(quote(name, safe="") for name in names)
    return f"{os.environ['JUPYTERHUB_API_URL']}/labpod/{route}/{path}"
