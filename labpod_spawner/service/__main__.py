"""The service's process, which the Hub starts: the routes, and the loops that watch the machine."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from jupyterhub.services.auth import HubOAuth

from ..core.errors import StartFailed
from ..core.policy import names_device
from ..guard.pacer import Pacer
from ..host.kit import replace_file
from ..host.xids import Xids
from ..hub.published import FILE, VARIABLE, Published
from ..lifecycle.desk import Desk
from ..lifecycle.disks import CHECK_DISKS_EVERY_S, check_disks
from ..lifecycle.dispatcher import Dispatcher
from ..lifecycle.machine import Machine
from ..lifecycle.monitor import MONITOR_EVERY_S, Monitor
from ..lifecycle.reclaimer import RECLAIM_EVERY_S, Reclaimer
from ..lifecycle.reconcile import Reconciler
from .app import make_app
from .courier import Courier
from .hub_api import HubApi

RECONCILE_EVERY_S = 2
DISPATCH_EVERY_S = 0.4
# How long a revoked token, or a right that was taken away, may still work.
LOGIN_CACHE_S = 10
MAX_BODY_BYTES = 16 * 1024

log = logging.getLogger("labpod_spawner.service")


def _start_background_work(machine: Machine, published: Published, hub: HubApi) -> None:
    """Each has its own thread, so that a hung Podman or driver stops only the work that needs it."""
    pacer, xids = Pacer(), Xids()
    monitor = Monitor(machine, pacer)
    courier = Courier(hub, published.notice_webhook, machine.table.tickets.give_up)
    dispatcher, reclaimer = Dispatcher(machine), Reclaimer(machine)
    for step, every_s in (
        (lambda: courier.send(dispatcher.look()), DISPATCH_EVERY_S),
        (lambda: courier.send(reclaimer.look()), RECLAIM_EVERY_S),
        (Reconciler(machine).look, RECONCILE_EVERY_S),
        (lambda: check_disks(machine, published.home_root), CHECK_DISKS_EVERY_S),
        (monitor.look, MONITOR_EVERY_S),
        (lambda: monitor.report_faults(xids.collect()), MONITOR_EVERY_S),
        (lambda: time.sleep(pacer.tick()), 0),
    ):
        threading.Thread(target=_repeat, args=[step, every_s], daemon=True).start()
    threading.Thread(target=_warn_of_unused_exclusions, args=[machine], daemon=True).start()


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


def _warn_of_unused_exclusions(machine: Machine) -> None:
    devices = [device for _, device in machine.gpus.inventory(0).devices()]
    for entry in machine.policy.exclude_gpus:
        if not any(names_device(entry, device) for device in devices):
            log.warning("c.LabPod.exclude_gpus has %r, which matches no card or slice here.", entry)


def _save_for_commands(machine: Machine, published: Published) -> None:
    try:
        machine.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(machine.state_dir / FILE, replace(published, notice_webhook=None).to_json().encode())
    except OSError as error:
        log.error("`labpod-spawner status` may not work: %s", error)


async def serve() -> None:
    hub_pid = os.getppid()
    published = Published.from_json(os.environ[VARIABLE])
    machine = Machine(Path(published.state_dir), published.podman_url, published.policy, published.defaults)
    _save_for_commands(machine, published)
    auth = HubOAuth.instance(cache_max_age=LOGIN_CACHE_S)
    url = urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"])
    app = make_app(Desk(machine), published, os.environ["JUPYTERHUB_BASE_URL"])
    app.listen(url.port or 80, url.hostname, max_body_size=MAX_BODY_BYTES, xheaders=True)
    _start_background_work(machine, published, HubApi(auth.api_url, auth.api_token))
    # A Hub that was killed cannot stop its service, and its successor starts a new one.
    while os.getppid() == hub_pid:  # noqa: ASYNC110 (nothing signals a parent's death)
        await asyncio.sleep(0.5)


def main() -> None:
    logging.basicConfig(format="[%(levelname)1.1s %(asctime)s labpod] %(message)s", level=logging.INFO)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # Over plain HTTP, JupyterHub's login code warns of this on every request of every open page.
    logging.getLogger("tornado.application").addFilter(lambda record: "Skipping XSRF" not in str(record.msg))
    # Each change is a transaction, so there is nothing to tidy when the Hub says stop.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve())


if __name__ == "__main__":
    main()
