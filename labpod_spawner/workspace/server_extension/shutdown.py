"""Keeps Jupyter's `shutdown_no_activity_timeout` from ending a server that is in use.

Jupyter sees only its kernels, terminals and API. The service also knows of ssh, the CPU, the GPU and `labpod keep`.
"""

from __future__ import annotations

import asyncio
import json
import os
import time
from datetime import datetime, timezone
from typing import Any

from tornado.httpclient import AsyncHTTPClient, HTTPClientError
from tornado.ioloop import IOLoop

from .signs import Signs
from .this_workspace import service_url


def count_our_signs(server: Any, signs: Signs) -> None:
    """Has the server learn of the last use just before each of its own looks. With no timeout, it never looks."""
    decide = server.shutdown_no_activity

    async def learn_and_decide() -> None:
        seen_inside = await asyncio.get_running_loop().run_in_executor(None, signs.latest)
        used_at = datetime.fromtimestamp(max(seen_inside, await _seen_by_the_service()), timezone.utc)
        # Jupyter counts every setting whose name ends like this.
        server.web_app.settings["labpod_last_activity"] = used_at
        decide()

    server.shutdown_no_activity = lambda: IOLoop.current().add_callback(learn_and_decide)


async def _seen_by_the_service() -> float:
    """Returns when the workspace was last in use, or 0. Time that the service did not watch counts as use."""
    try:
        answer = await AsyncHTTPClient().fetch(
            service_url("workspaces").rstrip("/"),
            headers={"Authorization": f"token {os.environ['JUPYTERHUB_API_TOKEN']}"},
        )
    except (HTTPClientError, OSError) as error:
        # A token that an admin has narrowed is refused for good, which must not turn their timeout off.
        return 0 if getattr(error, "code", 0) in (403, 404) else time.time()
    workspace = json.loads(answer.body)
    return time.time() - (0 if workspace["kept_until"] else workspace["idle_s"] or 0)
