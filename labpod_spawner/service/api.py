"""The JSON routes."""

from typing import Any

from ..core import typed
from ..core.wording.figures import quoted
from .actions import Actions
from .base import Handler
from .models import gpu_models, workspace_model
from .problems import Problem

_OPTIONS = '{"size": "heavy"}'


class Gpus(Handler):
    """The route api/gpus."""

    async def get(self) -> None:
        """Answers with every card and its slices."""
        self.finish({"gpus": gpu_models(await self.pool())})


class Workspaces(Handler):
    """The route api/workspaces."""

    async def get(self) -> None:
        """Answers with the workspaces that the caller may read."""
        self.finish(
            {"workspaces": [workspace_model(each, self.me) for each in await self.visible_workspaces()]}
        )


class Workspace(Actions):
    """The base of the routes that answer with one workspace."""

    async def get(self, user: str, server: str) -> None:
        """Answers with one workspace, or with a stream of its changes if the caller asks for that."""

        async def model() -> dict[str, Any]:
            return workspace_model(await self.find_workspace(user, server), self.me)

        if self.wants_stream and self.request.method == "GET":
            await self.stream(model)
        else:
            self.finish(await model())


class OneWorkspace(Workspace):
    """The route api/workspaces/USER/SERVER."""

    async def patch(self, user: str, server: str) -> None:
        """Resizes a running share, and answers with its workspace."""
        await self.resize(user, server, self.json_body('{"gpu_memory_mb": "16 GB"}'))
        await self.get(user, server)


class Queue(Workspace):
    """The route api/queue/USER/SERVER."""

    async def post(self, user: str, server: str) -> None:
        """Puts the workspace in the queue, and answers with it."""
        options = self.json_body(_OPTIONS)
        if set(options) == {"user_options"}:  # As the Hub takes them.
            options = options["user_options"] or {}
        if not isinstance(options, dict):
            raise Problem(400, f"user_options must be a JSON object, such as {_OPTIONS}.")
        await self.join(user, server, options)
        await self.get(user, server)

    async def delete(self, user: str, server: str) -> None:
        """Takes the workspace out of the queue, and answers with it. The query may give its owner a `reason`."""
        await self.leave(user, server, self.get_query_argument("reason", ""))
        await self.get(user, server)


class Gpu(Workspace):
    """The route api/gpu/USER/SERVER."""

    async def put(self, user: str, server: str) -> None:
        """Has the running workspace take a GPU, and answers with it. The status is 202 if it waits."""
        has_it = await self.take_gpu(user, server, self.json_body('{"size": "heavy", "time_limit": "2h"}'))
        self.set_status(200 if has_it else 202)
        await self.get(user, server)

    async def delete(self, user: str, server: str) -> None:
        """Has it give its GPU back or stop waiting, and answers with it. The query may say `force`."""
        given = self.get_query_argument("force", "false") or "true"
        try:
            force = typed.flag(given)
        except ValueError as allowed:
            raise Problem(400, f"force cannot be {quoted(given)}. It must be {allowed}.") from None
        await self.release_gpu(user, server, force)
        await self.get(user, server)


class Front(Workspace):
    """The route api/front/USER/SERVER."""

    async def post(self, user: str, server: str) -> None:
        """Moves the workspace to the front of the queue, and answers with it."""
        await self.move_to_front(user, server)
        await self.get(user, server)


class Keep(Workspace):
    """The routes api/keep/USER/SERVER and api/renew/USER/SERVER."""

    def initialize(self, renew: bool) -> None:
        """Notes which of the two routes this is."""
        self._renew = renew

    async def post(self, user: str, server: str) -> None:
        """Marks the workspace as in use, keeps it `for` a time, or renews its lease. Answers with it."""
        length = None if self._renew else self.json_body('{"for": "1h"}').get("for")
        await self.keep(user, server, renew=self._renew, length=length)
        await self.get(user, server)


class Drain(Actions):
    """The route api/drain/CARD."""

    async def put(self, card: str) -> None:
        """Takes the card out of service."""
        await self.drain(card, True)
        self.set_status(204)

    async def delete(self, card: str) -> None:
        """Puts the card back in service."""
        await self.drain(card, False)
        self.set_status(204)


class Unknown(Handler):
    """Every path that has no route."""

    async def prepare(self) -> None:
        """Answers 404, without asking for a login."""
        raise Problem(404, "There is no such route. Try api/gpus or api/workspaces.")
