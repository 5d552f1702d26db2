"""Sees to requests that reach a server in the wrong state: a stop during its start, and a start while it runs."""

from typing import Any

from jupyterhub.apihandlers.users import UserServerAPIHandler
from jupyterhub.handlers.pages import SpawnHandler, SpawnPendingHandler
from jupyterhub.scopes import needs_scope

from . import compat
from .links import ALREADY_ACTIVE, detail_url, workspace_path


def mend() -> None:
    """Wraps the Hub's methods. Call it once, before the Hub serves."""
    hubs_own = UserServerAPIHandler.delete

    @needs_scope("delete:servers")  # type: ignore[untyped-decorator]
    async def delete(self: Any, user_name: str, server_name: str = "") -> None:
        spawner = _spawner(self, user_name, server_name)
        if not (spawner and spawner.pending == "spawn" and hasattr(spawner, "_drop_ticket")):
            await hubs_own(self, user_name=user_name, server_name=server_name)
            return
        # First, since the queue would take the cancelled start for a failure, and try again.
        await spawner._drop_ticket()
        spawner._cancelling = spawner.pending == "spawn"
        try:
            await hubs_own(self, user_name=user_name, server_name=server_name)
        finally:
            spawner._cancelling = False

    UserServerAPIHandler.delete = delete  # type: ignore[method-assign]
    compat.before_each_form_post(_instead_of_a_second_start)
    _keep_the_starting_page_after_a_stop()


def _keep_the_starting_page_after_a_stop() -> None:
    """The Hub drops a named server's spawner at its stop, and that page would then say there is no such server."""
    hubs_own: Any = SpawnPendingHandler.get

    async def get(self: Any, user_name: str, server_name: str = "") -> None:
        user = self.current_user and self.find_user(user_name)
        if user and server_name in user.orm_spawners:
            user.get_spawner(server_name)
        await hubs_own(self, user_name=user_name, server_name=server_name)

    SpawnPendingHandler.get = get  # type: ignore[method-assign]


def _instead_of_a_second_start(handler: SpawnHandler, user: str, server: str) -> str | None:
    """Returns the page for a form that was posted while its server is active. The Hub would answer a bare 400."""
    spawner = _spawner(handler, user, server)
    if not (spawner and spawner.active):
        return None
    if spawner.pending == "spawn":
        return f"{handler.hub.base_url}spawn-pending/{workspace_path(user, server)}"
    return f"{detail_url(handler.base_url, user, server)}?{ALREADY_ACTIVE}=1"


def _spawner(handler: Any, user_name: str, server: str) -> Any:
    user = handler.find_user(user_name)
    return user and user.spawners.get(server)
