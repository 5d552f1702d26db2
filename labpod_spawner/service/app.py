"""The service's routes. They see the machine only through the `Parts` that `make_app` is given."""

import logging
import os
import re
from typing import Any, NamedTuple

from jinja2 import FileSystemLoader, PrefixLoader
from jupyterhub.services.auth import HubOAuthCallbackHandler
from tornado.httputil import HTTPServerRequest
from tornado.web import Application, RequestHandler

from ..hub import compat
from ..hub.links import MAX_JOB_BODY_BYTES, service_url
from ..hub.service_settings import ServiceSettings
from ..hub.templates import environment
from ..scheduling.estimator import Estimator
from ..scheduling.reservation_keeper import ReservationKeeper
from . import (
    api,
    board_route,
    buttons,
    calendar_routes,
    exec_route,
    fairness_routes,
    gpu_sizes,
    job_pages,
    job_routes,
    laptop_routes,
    notification_routes,
    pages,
    reports,
    ssh_routes,
)
from .change_feed import ChangeFeed
from .fairness import FairnessService
from .insides import Insides
from .jobs import JobService
from .logins import Logins
from .notifier import Notifier
from .ssh import SshService
from .workspaces import WorkspaceService

# A user and a server. The default server's name is empty.
NAMES = r"([^/]+)/?([^/]*)"
WORKSPACE = "workspaces/" + NAMES
JOB = "jobs/([^/]+)/([^/]+)"

log = logging.getLogger(__name__)


class LoginCallback(HubOAuthCallbackHandler):
    """The route to which the Hub sends a browser after its login."""

    def initialize(self) -> None:
        """Takes the same logins as every other route."""
        self.hub_auth = self.settings["logins"]

    async def get(self) -> None:
        """Finishes the login, or starts it again if another page has overwritten its state cookie.

        That happens when two pages log in at once. JupyterHub would also clear the winner's cookie, and the two could
        then undo each other for ever.
        """
        auth, state = self.hub_auth, self.get_argument("state", "")
        if self.get_signed_cookie(auth.get_state_cookie_name(state)) == state.encode():
            await super().get()  # type: ignore[no-untyped-call]
        else:
            self.redirect(auth.get_next_url(state) or auth.base_url)


class Parts(NamedTuple):
    """What the routes act through. Each is in the application's settings, under its name here."""

    service: WorkspaceService
    jobs: JobService
    keeper: ReservationKeeper
    insides: Insides
    ssh: SshService
    logins: Logins
    estimator: Estimator
    notifier: Notifier
    fairness: FairnessService


class _Application(Application):
    def find_handler(self, request: HTTPServerRequest, **named: Any) -> Any:
        """Lets a job's submission be larger than any other body. Tornado calls this before it reads one."""
        self.settings["estimator"].note_request()
        if request.method == "POST" and request.path.startswith(
            f"{service_url(self.settings['base_url'])}api/jobs/"
        ):
            request.connection.set_max_body_size(2 * MAX_JOB_BODY_BYTES)  # type: ignore[union-attr]
        return super().find_handler(request, **named)


def make_app(parts: Parts, settings: ServiceSettings, base_url: str) -> Application:
    """Returns the Tornado application with all of the service's routes."""
    prefix, part_only = re.escape(service_url(base_url)), {"part_only": True}
    hub_templates = FileSystemLoader(compat.hub_templates())
    loaders = [
        PrefixLoader({"templates": hub_templates}),
        FileSystemLoader(settings.template_paths),
        hub_templates,
    ]
    return _Application(
        [
            (prefix + "api/gpus/?", api.Gpus),
            (prefix + "api/board", board_route.BoardRoute),
            (prefix + "api/workspaces/?", api.Workspaces),
            (prefix + "api/" + WORKSPACE, api.OneWorkspace),
            (prefix + "api/jobs/?", job_routes.AllJobs),
            (prefix + "api/jobs/([^/]+)/?", job_routes.UsersJobs),
            (prefix + "api/" + JOB, job_routes.OneJob),
            (prefix + "api/" + JOB + "/log", job_routes.JobLog),
            (prefix + "api/" + JOB + "/front", job_routes.JobFront),
            (prefix + "api/" + JOB + "/exec", exec_route.JobExec),
            (prefix + "api/" + JOB + "/tasks", job_routes.JobTasks),
            (prefix + "api/" + JOB + "/again", job_routes.JobAgain),
            (prefix + "api/" + JOB + "/course", job_routes.JobCourse),
            (prefix + "api/queue/" + NAMES, api.Queue),
            (prefix + "api/gpu/" + NAMES, api.Gpu),
            (prefix + "api/gpu-sizes/" + NAMES, gpu_sizes.GpuSizes),
            (prefix + "api/front/" + NAMES, api.Front),
            (prefix + "api/keep/" + NAMES, api.Keep, {"renew": False}),
            (prefix + "api/renew/" + NAMES, api.Keep, {"renew": True}),
            (prefix + "api/ssh-login/" + NAMES, ssh_routes.SshLoginCheck),
            (prefix + "api/drain/([^/]+)", api.Drain),
            (prefix + "api/reservations/?", calendar_routes.AllReservations),
            (prefix + "api/reservations/([^/]+)", calendar_routes.OneReservation),
            (prefix + "api/standing/([^/]+)/?", fairness_routes.Standing),
            (prefix + "api/exceptions/?", fairness_routes.AllExceptions),
            (prefix + "api/exceptions/([^/]+)", fairness_routes.OneException),
            (prefix + "fair-share", fairness_routes.FairSharePage),
            (prefix + "parts/fair-share", fairness_routes.FairSharePage, part_only),
            (prefix + "api/notifications/([^/]+)/?", notification_routes.Choices),
            (prefix + "api/notifications/([^/]+)/address", notification_routes.Address),
            (prefix + "api/notifications/([^/]+)/news", notification_routes.RecentNews),
            (prefix + "notifications/?", notification_routes.NotificationsPage),
            (prefix + "calendar", calendar_routes.CalendarPage),
            (prefix + "parts/calendar", calendar_routes.CalendarPage, part_only),
            (prefix + "metrics", reports.Metrics),
            (prefix + "usage", reports.Usage),
            (prefix + r"usage\.csv", reports.UsageCsv),
            (prefix + "ssh/" + NAMES, ssh_routes.SshPage),
            (prefix + "laptop/?", laptop_routes.LaptopPage),
            (prefix + "laptop/" + re.escape(laptop_routes.WHEEL), laptop_routes.Wheel),
            (prefix + "do", buttons.Do),
            (prefix + "ask/(stop|leave|rechoose|release)/" + NAMES, buttons.Ask),
            (prefix + "?", pages.Overview),
            (prefix + WORKSPACE, pages.Detail),
            (prefix + "jobs/?", job_pages.JobsPage),
            (prefix + JOB, job_pages.JobPage),
            (prefix + "do-job", job_pages.JobButton),
            (prefix + "parts/jobs/?", job_pages.JobsPage, part_only),
            (prefix + "parts/" + JOB, job_pages.JobPage, part_only),
            (prefix + "parts/", pages.Overview, part_only),
            (prefix + "parts/home", pages.Home, part_only),
            (prefix + "parts/" + WORKSPACE, pages.Detail, part_only),
            (prefix + "oauth_callback", LoginCallback),
        ],
        default_handler_class=api.Unknown,
        # After a restart each page logs in again by itself, through the Hub.
        cookie_secret=os.urandom(32),
        xsrf_cookies=True,
        log_function=_log_request,
        **parts._asdict(),
        change_feed=ChangeFeed(parts.service),
        base_url=base_url,
        jinja=environment(loaders),
        template_vars=settings.template_vars,
    )


def _log_request(handler: RequestHandler) -> None:
    """Only failures, since open pages keep asking. No query, which may hold a token."""
    if handler.get_status() >= 500:
        log.error("%d %s %s", handler.get_status(), handler.request.method, handler.request.path)
