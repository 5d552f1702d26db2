"""The JSON routes."""

import json
from typing import Any

from .actions import Actions
from .base import Handler, Problem
from .models import gpu_models, workspace_model


class Gpus(Handler):
    async def get(self) -> None:
        self.finish({"gpus": gpu_models(await self.pool())})


class Workspaces(Handler):
    async def get(self) -> None:
        self.finish({"workspaces": list(map(workspace_model, await self.visible_workspaces()))})


class Workspace(Actions):
    async def get(self, user: str, server: str) -> None:
        async def model() -> dict[str, Any]:
            return workspace_model(await self.find_workspace(user, server))

        if self.wants_stream and self.request.method == "GET":
            await self.stream(model)
        else:
            self.finish(await model())


class Queue(Workspace):
    async def post(self, user: str, server: str) -> None:
        await self.join(user, server, _options(self.request.body))
        await self.get(user, server)

    async def delete(self, user: str, server: str) -> None:
        await self.leave(user, server)
        await self.get(user, server)


class Keep(Workspace):
    def initialize(self, renew: bool) -> None:
        self._renew = renew

    async def post(self, user: str, server: str) -> None:
        await self.keep(user, server, renew=self._renew)
        await self.get(user, server)


class Drain(Actions):
    async def put(self, card: str) -> None:
        await self.drain(card, True)
        self.set_status(204)

    async def delete(self, card: str) -> None:
        await self.drain(card, False)
        self.set_status(204)


class Unknown(Handler):
    async def prepare(self) -> None:
        raise Problem(404, "There is no such route. Try api/gpus or api/workspaces.")


def _options(body: bytes) -> dict[str, Any]:
    """Bare, or under user_options, as the Hub takes them."""
    try:
        options = json.loads(body.strip() or b"{}")
    except (ValueError, RecursionError):
        options = None
    if isinstance(options, dict) and set(options) == {"user_options"}:
        options = options["user_options"] or {}
    if not isinstance(options, dict):
        raise Problem(400, 'The body must be a JSON object of options, such as {"size": "heavy"}.')
    return options
