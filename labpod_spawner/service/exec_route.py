"""The route api/jobs/USER/ID/exec, a websocket to a command inside a running job.

It checks who asks, and then only passes messages between the caller and `workspace/job_exec.py`.
"""

import asyncio
import json
import logging
import time
from collections import Counter
from contextlib import suppress
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..core.errors import Unavailable
from ..scheduling.engine import Pipe
from ..store.records import Run
from ..workspace import exec_messages as messages
from ..workspace.program_files import FOLDER
from .base import STREAM_LOGIN_S
from .job_routes import JobActions
from .problems import Problem

MOST_FOR_A_USER = 16
MOST_IN_ALL = 128
START_WITHIN_S = CLOSE_WITHIN_S = 30
PROGRAM = (
    *("python3", "-I", "-S", "-c"),
    f"import sys; sys.path.insert(0, {FOLDER!r}); from workspace.job_exec import main; main()",
)
BAD_START = 'The first message must be binary: "s", and then JSON such as {"command": ["nvidia-smi"]}.'

log = logging.getLogger(__name__)


class _Terminal(BaseModel):
    rows: int = Field(ge=0, lt=2**16)
    columns: int = Field(ge=0, lt=2**16)
    type: str | None = Field(None, pattern=r"^[ -~]{0,100}$")


class _Start(BaseModel):
    model_config = ConfigDict(extra="forbid")
    command: list[Any] = Field(min_length=1)
    terminal: _Terminal | None = None


def _is_a_start(message: bytes) -> bool:
    with suppress(ValueError, ValidationError, RecursionError):
        # An argument may have bytes that are not UTF-8, which pydantic takes for no text.
        command = _Start.model_validate(json.loads(message[1:]), strict=True).command
        return message[:1] == messages.START and all(isinstance(it, str) and "\0" not in it for it in command)
    return False


class JobExec(WebSocketHandler, JobActions):
    """Only a job's owner may call it, and only with a token. A plain GET says whether a websocket would be taken."""

    _open_by_user: ClassVar[Counter[str]] = Counter()
    max_message_size = messages.MOST_MESSAGE_BYTES
    ping_interval = ping_timeout = 30

    async def get(self, user: str, job_id: str) -> None:
        """Checks the caller and the job, and serves the websocket until it closes."""
        await self._confirm_owner(user, time.monotonic())
        self._run = await self._running(user, job_id)
        if self._open_by_user[user] >= MOST_FOR_A_USER:
            raise Problem(
                409, f"You have {MOST_FOR_A_USER} commands open in jobs, which is the most. End one."
            )
        if self._open_by_user.total() >= MOST_IN_ALL:
            raise Problem(409, f"This hub has {MOST_IN_ALL} commands open in jobs, which is the most.")
        if "Upgrade" not in self.request.headers:
            self.set_status(204)
            return
        self._said: asyncio.Queue[bytes] = asyncio.Queue(4 * messages.WINDOW_MESSAGES)
        self._open_by_user[user] += 1
        serving = asyncio.create_task(self._serve())
        try:
            await super().get()
        finally:
            self._open_by_user[user] -= 1
            serving.cancel()

    async def _confirm_owner(self, user: str, since: float) -> None:
        self.require_jobs(user)
        # Any page on the Hub's host could open a websocket with a cookie, and workspaces serve pages there.
        if self.request.headers.get("Authorization", "").split()[-1:] != [self.login.token]:
            raise Problem(403, "This takes a token in the Authorization header.")
        await self._confirm_login(since)
        if user != self.me:
            raise Problem(403, "Only a job's owner may run a command in it.")
        if not self.rights.may_run_jobs(user):
            raise Problem(403, "This needs a token with the scopes access:servers and start:servers.")

    async def _running(self, user: str, job_id: str) -> Run:
        """Returns the job's live run, or raises Problem with why there is none."""
        job = (await self.find_job(user, job_id)).job
        if job.ended_at:
            raise Problem(409, f"Job {job.id} has ended. For its output: labpod logs {job.id}")
        if job.is_sweep:
            tasks = [each.id for each in job.open_tasks if each.state == "running"]
            such_as = f", such as {tasks[0]}" if tasks else ". None runs at the moment"
            raise Problem(400, f"Job {job.id} is a sweep. Name one of its running tasks{such_as}.")
        if job.is_stopping:
            raise Problem(409, f"Job {job.id} is being stopped.")
        if not (run := await self.ask(self.insides.running, job.workload)):
            raise Problem(409, f"Job {job.id} is not running yet. For why: labpod show {job.id}")
        return run

    async def on_message(self, message: str | bytes) -> None:
        """Takes one message of the caller's."""
        if isinstance(message, bytes) and not self._said.full():
            self._said.put_nowait(message)
            await asyncio.sleep(0)  # Many may have come at once, and each is passed on before the next.
        else:
            self._end("Each message must be binary, and input must wait for its confirmation.")
            self.close()

    async def _serve(self) -> None:
        try:
            start = await asyncio.wait_for(self._said.get(), START_WITHIN_S)
            if not _is_a_start(start):
                raise Problem(400, BAD_START)
            async with self.insides.open_pipe(self._run, PROGRAM) as pipe:
                await pipe.write(messages.with_length(start))
                tasks = [asyncio.create_task(it(pipe)) for it in (self._from_job, self._to_job, self._watch)]
                try:
                    await next(asyncio.as_completed(tasks))
                finally:
                    for each in tasks:
                        each.cancel()
        except asyncio.TimeoutError:
            self._end(BAD_START)
        except Problem as problem:
            self._end(problem.message)
        except Unavailable as error:
            log.warning("No command could be run in job %s. %s", self._run.workload.job_id, error.detail)
            self._end(str(error))
        except WebSocketClosedError:
            pass
        # The caller closes first. To close on one who still sends confirmations could cut off the last output.
        await asyncio.sleep(CLOSE_WITHIN_S)
        self.close()

    async def _from_job(self, pipe: Pipe) -> None:
        """Passes on what comes. A job may write anything there, so a message's length is checked."""
        unsent, has_begun = b"", False
        while data := await pipe.read():
            unsent, has_begun = unsent + data, True
            while len(unsent) >= messages.LENGTH_BYTES:
                end = messages.LENGTH_BYTES + int.from_bytes(unsent[: messages.LENGTH_BYTES], "big")
                if end > messages.MOST_MESSAGE_BYTES:
                    raise Problem(502, "The job's python3 printed something of its own as it started.")
                if len(unsent) < end:
                    break
                message, unsent = unsent[messages.LENGTH_BYTES : end], unsent[end:]
                await self.write_message(message, binary=True)
                if message[:1] == messages.EXIT:
                    return
        job_id, said = self._run.workload.job_id, pipe.errors.decode(errors="replace").strip()
        if said and not has_begun:
            raise Problem(502, f"No command can be run in job {job_id}. {said.splitlines()[-1]}")
        raise Problem(409, f"Job {job_id} has ended, or the command was killed. See: labpod show {job_id}")

    async def _to_job(self, pipe: Pipe) -> None:
        while True:
            await pipe.write(messages.with_length(await self._said.get()))

    async def _watch(self, pipe: Pipe) -> None:
        """Raises Problem once the token or the run has ended."""
        workload = self._run.workload
        while True:
            await asyncio.sleep(messages.ALIVE_EVERY_S)
            if not self._said.full():
                self._said.put_nowait(messages.ALIVE)
            await self._confirm_owner(workload.account.name, time.monotonic() - STREAM_LOGIN_S)
            with suppress(Unavailable):
                run = await asyncio.to_thread(self.insides.running, workload)
                if not run or run.id != self._run.id:
                    raise Problem(409, f"Job {workload.job_id} has ended.")

    def _end(self, message: str) -> None:
        with suppress(WebSocketClosedError):
            end = json.dumps({"exit_code": None, "message": message})
            self.write_message(messages.EXIT + end.encode(), binary=True)
