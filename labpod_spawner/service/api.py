"""The JSON routes."""

from .base import Handler, Problem
from .models import gpu_models, workspace_model


class Gpus(Handler):
    async def get(self) -> None:
        self.finish({"gpus": gpu_models(await self.pool())})


class Workspaces(Handler):
    async def get(self) -> None:
        self.finish({"workspaces": list(map(workspace_model, await self.visible_workspaces()))})


class Workspace(Handler):
    async def get(self, user: str, server: str | None) -> None:
        self.finish(workspace_model(await self.find_workspace(user, server)))


class Unknown(Handler):
    async def prepare(self) -> None:
        raise Problem(404, "There is no such route. Try api/gpus or api/workspaces.")
