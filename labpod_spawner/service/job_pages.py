"""The pages of jobs, and their buttons."""

import math
import time
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from ..core.jobs.job import KEPT_DAYS
from ..hub.links import MAX_NOTE
from .buttons import ButtonRoute
from .job_routes import JobActions, told_apart
from .models import job_model
from .pages import Page

LINES_SHOWN = 200
ROWS_SHOWN = 50


class JobsPage(Page, JobActions):
    """The Jobs page."""

    part = "labpod/jobs_part.html"
    redraw_every_s = 2

    async def content(self, *names: str) -> dict[str, Any]:
        """Returns the jobs that run, wait and have ended."""
        self.refuse_workspace_token()
        await self.workspaces_of(self.me or "")  # So that a stream does not follow the whole machine.
        found = await self.visible_jobs()
        self.is_live = not self.get_query_argument("all", "")
        waiting = [each for each in found if each.job.state == "queued"]
        ended = [each for each in found if each.job.ended_at]
        groups = {
            "Running": [each for each in found if each.job.state == "running"],
            "Waiting": sorted(waiting, key=lambda each: each.position or math.inf),
            "Ended": sorted(ended, key=lambda each: each.job.ended_at or 0, reverse=True),
        }
        shown = ROWS_SHOWN if self.is_live else None
        return {
            "page_title": "Jobs",
            "groups": groups,
            "differences": told_apart([each for group in groups.values() for each in group[:shown]]),
            "shown": shown,
            "kept_days": KEPT_DAYS,
            "now": time.time(),
        }


class JobPage(JobsPage):
    """One job's page, with its figures and the end of its output. A sweep's has its tasks."""

    part = "labpod/job_part.html"

    async def content(self, *names: str) -> dict[str, Any]:
        """Returns the job with those."""
        self.refuse_workspace_token()
        await self.workspaces_of(self.me or "")
        found = await self.find_job(*names)
        values = {"page_title": f"Job {found.job.id}", "status": found, "model": job_model(found)}
        values |= {"max_reason": MAX_NOTE, "now": time.time()}
        if not found.job.is_sweep:
            output, course = await self.ask(
                lambda: (self.jobs.screen(found.job, LINES_SHOWN), self.jobs.course(found.job))
            )
            return values | {"output": output, "course": course}
        tasks, count, offset = await self.tasks_asked_for(found, ROWS_SHOWN)
        state = self.get_query_argument("state", "")
        return values | {"tasks": tasks, "count": count, "offset": offset, "rows": ROWS_SHOWN, "state": state}


class JobButton(ButtonRoute, JobActions):
    """The route that a job's buttons post to. A button's value is USER/ID."""

    @property
    def usual_page(self) -> str:
        """The link to the Jobs page."""
        return self.links.jobs

    async def post(self) -> None:
        """Does the button's action, and sends the browser to the next page."""
        again, front, cancel = (self.get_body_argument(name, "") for name in ("again", "front", "cancel"))
        user, _, job_id = map(unquote, (again or front or cancel).partition("/"))
        then = self.links.overview if front else self.usual_page
        with self.saying_refusals():
            if front:
                await self.move_job_to_front(user, job_id)
                self.redirect(then, status=303)
                return
            found, from_job = await self.find_job(user, job_id), self.get_body_argument("from_job", "")
            then = self.links.job(user, from_job) if from_job else then
            if again:
                # As the page had it, so that a second press of the same button makes no second job.
                as_seen = replace(found.job, again_as=self.get_query_argument("seen", "") or None)
                how = {key: bool(self.get_query_argument(key, "")) for key in ("failed", "larger")}
                sent = (await self.submit_again(as_seen, how)).job.id
                self.say(f"It was sent again, as job {sent}.")
                then = self.links.job(user, sent) if from_job else then
            elif found.job.ended_at:
                self.say(f"Job {found.job.id} had ended already, so nothing was changed.")
            else:
                await self.cancel(found, self.get_body_argument("reason", ""))
        self.redirect(then, status=303)
