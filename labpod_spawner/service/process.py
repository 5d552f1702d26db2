"""The service's process, which the Hub starts: the routes, and the loops that any engine needs."""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from ..hub.links import MAX_BODY_BYTES
from ..hub.log_limit import LogLimit
from ..hub.service_settings import ServiceSettings
from ..scheduling.allocator import Allocator
from ..scheduling.budget_watcher import BUDGETS_EVERY_S, BudgetWatcher
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.engine import Engine
from ..scheduling.estimator import Estimator
from ..scheduling.idleness import Idleness
from ..scheduling.job_meter import METER_EVERY_S, JobMeter
from ..scheduling.on_demand import OnDemand
from ..scheduling.reclaimer import RECLAIM_EVERY_S, Reclaimer
from ..scheduling.reconciler import RECONCILE_EVERY_S, Reconciler
from ..scheduling.reservation_keeper import KEEP_EVERY_S, ReservationKeeper
from ..scheduling.run_monitor import BackgroundSteps, RunMonitor
from ..scheduling.sampler import Sampler
from .app import Parts, make_app
from .command_runner import HubCommandRunner
from .fairness import FairnessService
from .hub_api import HubApi
from .insides import Insides
from .jobs import JobService
from .logins import Logins
from .loops import Loop, start_loops
from .mailer import MAIL_EVERY_S
from .news import NewsDesk
from .notifier import Notifier
from .outbox import TELL_EVERY_S, Outbox
from .ssh import SshService
from .workspaces import WorkspaceService

DISPATCH_EVERY_S = 0.4
FILL_SPARE_EVERY_S = 10
FORGET_EVENTS_EVERY_S = 600
# The loggers that a request can make write.
REQUESTS_LOGGERS = (
    "tornado.general",
    "tornado.application",
    "labpod_spawner.service.app",
    "labpod_spawner.service.base",
)
# At Python's own figure, the collector would run dozens of times in each pass over a long queue. It goes through the
# older objects whenever they have grown by a quarter, since each pass leaves megabytes of them.
COLLECT_AFTER_OBJECTS = 10_000
# How long a request may wait for a busy loop, after each of its system calls. Python's own figure is 5 ms.
SWITCH_AFTER_S = 0.0005
E = TypeVar("E", bound=Engine)  # type: ignore[type-arg]

log = logging.getLogger(__name__)


def run(
    open_engine: Callable[[ServiceSettings], E],
    engine_loops: Callable[[E, Allocator, Sampler], Iterable[Loop]],
) -> None:
    """Serves until the Hub ends. The engine's loops must call the sampler's `sample` and `add_resources`."""
    logging.basicConfig(format="[%(levelname)1.1s %(asctime)s labpod] %(message)s", level=logging.INFO)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # Over plain HTTP, JupyterHub's login code warns of this on every request of every open page.
    logging.getLogger("tornado.application").addFilter(lambda record: "Skipping XSRF" not in str(record.msg))
    for name in REQUESTS_LOGGERS:
        logging.getLogger(name).addFilter(LogLimit())
    # Each change is a transaction, so there is nothing to tidy when the Hub says stop.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    settings = ServiceSettings.from_environment()
    try:
        settings.save_for_commands()
    except OSError as error:
        log.error("`labpod-spawner status` may not work: %s", error)
    engine = open_engine(settings)
    allocator = settings.allocator(engine)
    sampler = Sampler(allocator)
    asyncio.run(_serve(settings, allocator, sampler, engine_loops(engine, allocator, sampler)))


async def _serve(
    settings: ServiceSettings, allocator: Allocator, sampler: Sampler, engine_loops: Iterable[Loop]
) -> None:
    hub_pid = os.getppid()
    auth = Logins(allocator.table.owners_by_name)
    url = urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"])
    idleness = Idleness(allocator)
    service = WorkspaceService(allocator, sampler, idleness)
    room_was_freed = service.room_was_freed
    # If a take woke the queue, one that failed would be tried again with no pause.
    dispatcher = Dispatcher(allocator, BackgroundSteps(lambda: None))
    insides = Insides(allocator)
    hub = HubApi(auth.api_url, auth.api_token)
    runner = HubCommandRunner(hub, dispatcher)
    keeper = ReservationKeeper(allocator, sampler)
    estimator = Estimator(allocator, sampler)
    base_url = os.environ["JUPYTERHUB_BASE_URL"]
    notifier = Notifier(allocator.table, NewsDesk(allocator.table, service, base_url), settings.mail)
    parts = Parts(
        service,
        JobService(allocator, service),
        keeper,
        insides,
        SshService(allocator),
        auth,
        estimator,
        notifier,
        FairnessService(allocator),
    )
    app = make_app(parts, settings, base_url)
    app.listen(url.port or 80, url.hostname, max_body_size=MAX_BODY_BYTES, xheaders=True)
    reclaimer = Reclaimer(allocator, sampler, idleness)
    on_demand = OnDemand(allocator, BackgroundSteps(room_was_freed.set), service.place_of)
    run_monitor = RunMonitor(allocator, BackgroundSteps(room_was_freed.set))
    outbox = Outbox(allocator.table, settings.notice_webhook, insides.warn, notifier.take)
    # What exists by now lives as long as the process, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER_OBJECTS, 0, 0)
    sys.setswitchinterval(SWITCH_AFTER_S)
    start_loops(
        [
            Loop("reconcile", Reconciler(allocator).look, RECONCILE_EVERY_S),
            Loop("queue", lambda: runner.send(dispatcher.look()), DISPATCH_EVERY_S, room_was_freed),
            Loop("estimates", lambda: time.sleep(estimator.look()), 0),
            Loop("reclaim", lambda: runner.send(reclaimer.look()), RECLAIM_EVERY_S),
            Loop("job figures", JobMeter(allocator, sampler).look, METER_EVERY_S),
            Loop("budgets", BudgetWatcher(allocator).look, BUDGETS_EVERY_S),
            Loop("reservations", keeper.look, KEEP_EVERY_S),
            Loop("runs", partial(run_monitor.look_and_wait, runner.send), 0),
            Loop("on demand", on_demand.look_and_wait, 0),
            Loop("outbox", outbox.look, TELL_EVERY_S),
            *([Loop("mail", notifier.mailer.look, MAIL_EVERY_S)] if notifier.mailer else []),
            Loop("old events", allocator.table.events.forget_old, FORGET_EVENTS_EVERY_S),
            Loop("spare room", allocator.table.database.spare.fill, FILL_SPARE_EVERY_S),
            *engine_loops,
        ]
    )
    # A Hub that was killed cannot stop its service, and its successor starts a new one.
    while os.getppid() == hub_pid:  # noqa: ASYNC110 (nothing signals a parent's death)
        await asyncio.sleep(0.5)
    # To return would keep the port until every thread is done, and fail each request meanwhile.
    signal.raise_signal(signal.SIGINT)
