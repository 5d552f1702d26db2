"""The service's process, which the Hub starts: the routes, and the loops that any engine needs."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from urllib.parse import urlsplit

from jupyterhub.services.auth import HubOAuth

from ..core.errors import StartFailed
from ..engines.podman.kit import replace_file
from ..hub.service_settings import FILE, ServiceSettings
from ..scheduling.allocator import Allocator
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.reclaimer import RECLAIM_EVERY_S, Reclaimer
from .app import make_app
from .command_runner import HubCommandRunner
from .hub_api import HubApi
from .workspaces import WorkspaceService

DISPATCH_EVERY_S = 0.4
# How long a revoked token, or a right that was taken away, may still work.
LOGIN_CACHE_S = 10
MAX_BODY_BYTES = 16 * 1024

# A step, and the seconds to wait after each.
Loop = tuple[Callable[[], None], float]

log = logging.getLogger("labpod_spawner.service")


def run(allocator: Allocator, published: ServiceSettings, loops: Iterable[Loop]) -> None:
    logging.basicConfig(format="[%(levelname)1.1s %(asctime)s labpod] %(message)s", level=logging.INFO)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # Over plain HTTP, JupyterHub's login code warns of this on every request of every open page.
    logging.getLogger("tornado.application").addFilter(lambda record: "Skipping XSRF" not in str(record.msg))
    # Each change is a transaction, so there is nothing to tidy when the Hub says stop.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(allocator, published, loops))


async def _serve(allocator: Allocator, published: ServiceSettings, loops: Iterable[Loop]) -> None:
    hub_pid = os.getppid()
    _save_for_commands(allocator, published)
    auth = HubOAuth.instance(cache_max_age=LOGIN_CACHE_S)
    url = urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"])
    app = make_app(WorkspaceService(allocator), published, os.environ["JUPYTERHUB_BASE_URL"])
    app.listen(url.port or 80, url.hostname, max_body_size=MAX_BODY_BYTES, xheaders=True)
    hub = HubApi(auth.api_url, auth.api_token)
    courier = HubCommandRunner(hub, published.notice_webhook, allocator.table.tickets.give_up)
    dispatcher, reclaimer = Dispatcher(allocator), Reclaimer(allocator)
    # Each has its own thread, so that a hung engine or driver stops only the work that needs it.
    for loop in (
        (lambda: courier.send(dispatcher.look()), DISPATCH_EVERY_S),
        (lambda: courier.send(reclaimer.look()), RECLAIM_EVERY_S),
        *loops,
    ):
        threading.Thread(target=_repeat, args=loop, daemon=True).start()
    # A Hub that was killed cannot stop its service, and its successor starts a new one.
    while os.getppid() == hub_pid:  # noqa: ASYNC110 (nothing signals a parent's death)
        await asyncio.sleep(0.5)


def _repeat(step: Callable[[], None], every_s: float) -> None:
    """A problem is logged once, however long it lasts."""
    last_problem = None
    while True:
        try:
            step()
            last_problem = None
        except Exception as error:
            known = isinstance(error, StartFailed)
            problem = error.detail if isinstance(error, StartFailed) else repr(error)
            if problem != last_problem:
                log.error("%s", problem, exc_info=not known)
            last_problem = problem
            time.sleep(0.1)
        if every_s:
            time.sleep(every_s)


def _save_for_commands(allocator: Allocator, published: ServiceSettings) -> None:
    try:
        allocator.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(
            allocator.state_dir / FILE,
            replace(published, notice_webhook=None, prometheus_url=None).to_json().encode(),
        )
    except OSError as error:
        log.error("`labpod-spawner status` may not work: %s", error)
