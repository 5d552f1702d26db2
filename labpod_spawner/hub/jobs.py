"""The Hub's part in a job: its owner's spawner checks it, and starts it. Only our service may ask for either."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Any, ClassVar

from jupyterhub.spawner import SpawnException
from jupyterhub.utils import maybe_future
from tornado.web import HTTPError

from ..core.errors import LabPodError, Refused, Unavailable
from ..store.records import Job
from . import accounts, compat
from .blocking import refuse_if_blocked
from .defaults import ServiceHandler, twin_of, twin_with_overrides
from .runtime import Runtime

LOOK_FOR_A_STOP_EVERY_S = 1


async def _with_hooks(user: Any, twin: Any) -> None:
    """Does to a spawner what the Hub does before `start()`, in the same order."""
    await maybe_future(user.authenticator.pre_spawn_start(user, twin))
    await twin.run_auth_state_hook(await user.get_auth_state())
    await twin.apply_group_overrides()
    await compat.apply_user_options(twin)
    await maybe_future(twin.run_pre_spawn_hook())


class CheckJobHandler(ServiceHandler):
    """The route at which a submission is checked against the owner's spawner."""

    async def post(self, user_name: str) -> None:
        """Takes `server`, `user_options` and `cwd`, and answers with the owner's `account` and `defaults`."""
        user, body = self.user_for_service(user_name), self.get_json_body()
        refuse_if_blocked(user)
        twin = await twin_with_overrides(user, body["server"], body["user_options"])
        try:
            await twin._runtime.renames_recorded()
            defaults = twin._defaults()
            try:
                await twin._check_job(body["cwd"])
            except Refused:
                # A hook may add a mount. It can be slow or have effects, so it runs only if that could help.
                twin = twin_of(user, body["server"], body["user_options"])
                await _with_hooks(user, twin)
                await twin._check_job(body["cwd"])
        except LabPodError as error:
            raise HTTPError(503 if isinstance(error, Unavailable) else 400, "%s", str(error)) from None
        self.write({"account": asdict(accounts.with_groups(user)), "defaults": asdict(defaults)})


class StartJobHandler(ServiceHandler):
    """The route at which a job whose turn has come is started."""

    _under_way: ClassVar[dict[str, "asyncio.Task[None]"]] = {}

    async def post(self, user_name: str, job_id: str) -> None:
        """Answers once the job runs, or its start has failed. A second request waits for the same start."""
        user = self.user_for_service(user_name)
        refuse_if_blocked(user)
        if job_id not in self._under_way:
            self._under_way[job_id] = asyncio.create_task(self._launch(user, job_id))
            self._under_way[job_id].add_done_callback(lambda _: self._under_way.pop(job_id))
        await asyncio.shield(self._under_way[job_id])
        self.write({})

    async def _launch(self, user: Any, job_id: str) -> None:
        runtime: Runtime = twin_of(user, "", {})._runtime
        try:
            await runtime.renames_recorded()
            job = await runtime.run(runtime.table.jobs.get, job_id)
        except Unavailable as error:
            raise HTTPError(503, "%s", str(error)) from None
        if not (job and job.waits and job.workload.has_owner and job.workload.account.name == user.name):
            raise HTTPError(409, "It no longer waits.")
        twin = twin_of(user, job.request.server, job.request.options, self.log)
        twin._become_job(job)
        watching = asyncio.create_task(_abort_at_a_stop(runtime, twin, job))
        try:
            await _with_hooks(user, twin)
            await twin.start()
        except SpawnException as error:
            self.log.warning("Job %s of %r did not start. %s", job_id, user.name, error.log_message or error)
            raise HTTPError(409 if error.status_code == 409 else 400, "%s", error.message) from None
        except Exception:  # The admin's own code.
            self.log.exception("Job %s of %r did not start.", job_id, user.name)
            raise HTTPError(400, "This hub's own setup failed for it. Please tell your admin.") from None
        finally:
            watching.cancel()


async def _abort_at_a_stop(runtime: Runtime, twin: Any, job: Job) -> None:
    """Gives up a slow start, such as a download, when its job is cancelled."""
    while True:
        await asyncio.sleep(LOOK_FOR_A_STOP_EVERY_S)
        with suppress(Unavailable):
            found = await runtime.run(runtime.table.jobs.get, job.id)
            if found and (found.ended_at or found.is_stopping):
                twin._abort.set()
