"""Our extension of the Jupyter server, which loads it as `labpod_server`.

It tells the service what only the inside of a workspace knows, lets ssh in, and carries web apps. It runs on
the image's own Python, 3.8 or newer. It uses only the standard library, Tornado and, where the image has it,
jupyter-server-proxy with its aiohttp.
"""

from __future__ import annotations

from typing import Any


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    from .routes import add_routes  # The Hub imports a part of this package, and needs none of these.

    add_routes(server)
