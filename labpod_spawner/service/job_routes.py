"""The JSON routes of jobs, and who may use them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, get_args

from ..core import typed
from ..core.jobs.differences import differences
from ..core.jobs.job import JobRequest, JobState, no_such_job, parse_job
from ..core.jobs.sweep import as_job_id
from ..core.limits.policy import Policy
from ..core.placement.grant import Defaults
from ..core.wording.reasons import because
from ..hub.links import MAX_JOB_BODY_BYTES
from ..hub.service_settings import JOBS_PATH
from ..store.records import Account, Job
from .actions import Actions, checked_note
from .base import require_ok
from .job_status import JobStatus
from .jobs import JobService
from .models import job_model
from .problems import Problem

TASKS_AT_ONCE = 500
_ANY_LENGTH = Policy(max_job_time=math.inf)


class JobActions(Actions):
    """A handler that can read, submit and cancel jobs. Each method checks the caller's rights."""

    @property
    def jobs(self) -> JobService:
        """The service through which routes see the jobs."""
        return cast(JobService, self.settings["jobs"])

    def require_jobs(self, user: str) -> None:
        """Raises Problem unless the caller may read this user's jobs."""
        if not self.rights.may_read_jobs(user):
            raise Problem(404, "There is no such user or job, or it is not yours.")

    async def visible_jobs(self) -> list[JobStatus]:
        """Returns every job that the caller may read, oldest first."""
        if (users := self.rights.whose_jobs()) is None:
            return await self.ask(self.jobs.listed, None)
        found = await self.ask(lambda: [each for user in users for each in self.jobs.listed(user)])
        return sorted(found, key=lambda each: each.job.number)

    async def find_job(self, user: str, job_id: str) -> JobStatus:
        """Returns one job. Someone else's gets the same 404 as one that does not exist."""
        self.require_jobs(user)
        return await self._find(user, job_id)

    async def _find(self, user: str, job_id: str) -> JobStatus:
        if (name := as_job_id(job_id)) and (found := await self.ask(self.jobs.find, user, name)):
            return found
        raise Problem(404, no_such_job(job_id, user))

    async def tasks_asked_for(self, sweep: JobStatus, most: int) -> tuple[list[JobStatus], int, int]:
        """Returns the tasks that the query's `state` and `offset` choose, the count in that state, and the offset."""
        if not sweep.job.is_sweep:
            raise Problem(400, f"Job {sweep.job.id} is not a sweep, so it has no tasks.")
        states, state = get_args(JobState), self.get_query_argument("state", "")
        try:
            states = (typed.one_of(state, states),) if state else states
            offset = typed.whole_number(self.get_query_argument("offset", "0"), 0)
        except ValueError as allowed:
            raise Problem(400, f"The query has a wrong state or offset. It must be {allowed}.") from None
        return *await self.ask(self.jobs.tasks, sweep.job, states, slice(offset, offset + most)), offset

    async def submit_again(self, job: Job, how: Mapping[str, Any]) -> JobStatus:
        """Sends a job again. `how` may have `failed` and `larger`, and any keys of a submission that are to differ."""
        choices = "failed", "larger"
        try:
            chosen = {key: typed.flag(how.get(key) or False) for key in choices}
        except ValueError as allowed:
            raise Problem(400, f"failed and larger must be {allowed}.") from None
        body = await self.ask(lambda: self.jobs.body_of(job, **chosen))
        if "after" not in how:
            await self.ask(self.jobs.check_needed, job, body["after"])
        body |= {key: value for key, value in how.items() if key not in choices}
        return await self.submit(job.workload.account.name, body, job.request.server, job)

    async def submit(
        self, user: str, body: Mapping[str, Any], server: str, again: Job | None = None
    ) -> JobStatus:
        """Queues a job with the surroundings of one of the user's workspaces."""
        self.require_jobs(user)
        if not self.rights.may_run_jobs(user):
            raise Problem(
                403, "To run a job, a login or token needs the scopes access:servers and start:servers."
            )
        # The longest time goes by the owner's groups, which come with the Hub's answer.
        draft = await self.ask(parse_job, body, _ANY_LENGTH, server)
        image = await self.ask(self.service.chosen_image, user, server)
        options = {"image": image, **draft.options} if image else draft.options
        account, defaults = await self._check_in_hub(user, replace(draft, options=options))
        request = await self.ask(lambda: parse_job(body, self.service.policy_for(account), server))
        return await self.ask(self.jobs.submit, account, replace(request, options=options), defaults, again)

    async def _check_in_hub(self, user: str, request: JobRequest) -> tuple[Account, Defaults]:
        """Has the owner's spawner check a job. Returns who they are, and the defaults that it would start with."""
        asked = {"server": request.server, "user_options": request.options, "cwd": request.cwd}
        answer = await self.hub_as_service.user("POST", user, JOBS_PATH, asked)
        if answer.status == 404:
            raise Problem(404, "There is no such user.")
        found = require_ok(answer)
        account = Account(found["account"]["key"], user, tuple(found["account"]["groups"]))
        return account, Defaults(**found["defaults"])

    async def cancel(self, found: JobStatus, reason: str) -> None:
        """Cancels a job. If it is someone else's, its owner is told by whom and why."""
        if not self.rights.may_cancel_jobs(found.user):
            raise Problem(403, "This login or token lacks the scope start:servers.")
        by_owner, note = found.user == self.me, checked_note(reason)
        told = because(
            "cancelled", by=self.current_user["name"], by_owner=by_owner, note="" if by_owner else note
        )
        await self.ask(self.jobs.cancel, found.job, told)

    async def move_job_to_front(self, user: str, job_id: str) -> None:
        """Makes a waiting job the next to be served. Only an admin may."""
        self.require_admin()
        await self.ask(self.jobs.move_to_front, (await self._find(user, job_id)).job)


class AllJobs(JobActions):
    """The route api/jobs."""

    async def get(self) -> None:
        """Answers with the jobs that the caller may read."""
        self.finish(await self.ask(_list_model, await self.visible_jobs()))


class UsersJobs(JobActions):
    """The route api/jobs/USER."""

    async def get(self, user: str) -> None:
        """Answers with one user's jobs."""
        self.require_jobs(user)
        self.finish(await self.ask(lambda: _list_model(self.jobs.listed(user))))

    async def post(self, user: str) -> None:
        """Submits a job, and answers with it."""
        if len(self.request.body) > MAX_JOB_BODY_BYTES:
            raise Problem(413, f"A job's request may have {MAX_JOB_BODY_BYTES:,} bytes.")
        body = self.json_body('{"command": ["python", "train.py"]}')
        server = self.only_workspace[1] if self.only_workspace else ""
        self.finish(job_model(await self.submit(user, body, server)))


class OneJob(JobActions):
    """The route api/jobs/USER/ID."""

    async def get(self, user: str, job_id: str) -> None:
        """Answers with one job."""
        self.finish(job_model(await self.find_job(user, job_id)))

    async def delete(self, user: str, job_id: str) -> None:
        """Cancels the job, and answers with it. The query may give its owner a `reason`."""
        await self.cancel(await self.find_job(user, job_id), self.get_query_argument("reason", ""))
        await self.get(user, job_id)


class JobFront(JobActions):
    """The route api/jobs/USER/ID/front."""

    async def post(self, user: str, job_id: str) -> None:
        """Moves the job to the front of the queue."""
        await self.move_job_to_front(user, job_id)
        self.set_status(204)


class JobLog(JobActions):
    """The route api/jobs/USER/ID/log."""

    async def get(self, user: str, job_id: str) -> None:
        """Answers with the end of the job's output."""
        found = await self.find_job(user, job_id)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(await self.ask(self.jobs.output, found.job))


class JobTasks(JobActions):
    """The route api/jobs/USER/ID/tasks."""

    async def get(self, user: str, job_id: str) -> None:
        """Answers with a sweep's tasks. The query may have a `state` and an `offset`."""
        tasks, count, _ = await self.tasks_asked_for(await self.find_job(user, job_id), TASKS_AT_ONCE)
        self.finish({"tasks": list(map(job_model, tasks)), "count": count})


class JobAgain(JobActions):
    """The route api/jobs/USER/ID/again."""

    async def post(self, user: str, job_id: str) -> None:
        """Sends the job again, and answers with the new one."""
        found = await self.find_job(user, job_id)
        how = self.json_body('{"failed": true}') if self.request.body.strip() else {}
        self.finish(job_model(await self.submit_again(found.job, how)))


class JobCourse(JobActions):
    """The route api/jobs/USER/ID/course."""

    async def get(self, user: str, job_id: str) -> None:
        """Answers with the job's figures over its running time."""
        course = await self.ask(self.jobs.course, (await self.find_job(user, job_id)).job)
        self.finish({"step_s": course.step_s, "points": [each._asdict() for each in course.points]})


def told_apart(found: Sequence[JobStatus]) -> dict[str, str]:
    """Returns what tells the jobs of one name apart, by their id."""
    return differences({each.job.id: each.job.request for each in found})


def _list_model(found: Sequence[JobStatus]) -> dict[str, Any]:
    apart = told_apart(found)
    return {"jobs": [job_model(each) | {"differs_by": apart.get(each.job.id)} for each in found]}
