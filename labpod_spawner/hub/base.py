"""What the spawners share beyond the form: their place in the allocation table, and their access to the service."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from jupyterhub import orm
from sqlalchemy.orm import object_session
from traitlets import default
from traitlets.config import Config

from ..core.grant import Defaults
from ..core.offers import Offers
from ..store.records import Account
from . import accounts
from .compat import mend_the_hub
from .links import ACCESS_SCOPE
from .options import OptionsMixin
from .runtime import Runtime
from .settings import LabPod


class BaseSpawner(OptionsMixin):
    """An engine also supplies `_make_runtime`, `_published` and `_service_module`."""

    _service_module: str

    @classmethod
    def _for_settings(cls, config: Config) -> "BaseSpawner":
        """One with no user, which checks the settings and can tell them."""
        return cls(config=config)

    def _settings_without_effect(self) -> Iterator[str]:
        """Says which of the admin's settings do nothing on this engine, each with what to do instead."""
        yield from ()

    def _make_runtime(self, settings: LabPod) -> Runtime:
        raise NotImplementedError

    def _published(self) -> dict[str, Any]:
        """The engine's own fields of `ServiceSettings`."""
        raise NotImplementedError

    @default("poll_interval")
    def _default_poll_interval(self) -> int:
        return 5

    @default("server_token_scopes")
    def _default_server_token_scopes(self) -> Any:
        """The `server` role's, and the service, where such a token reads only its own workspace."""
        return lambda spawner: [
            *orm.Role.find(object_session(spawner.orm_spawner), "server").scopes,
            ACCESS_SCOPE,
        ]

    @cached_property
    def _runtime(self) -> Any:
        runtime = Runtime.of(self)
        accounts.follow_changes(lambda: runtime)
        mend_the_hub()
        return runtime

    @property
    def _workspace(self) -> tuple[Account, str]:
        return accounts.with_groups(self.user), self.name

    async def _offers(self, defaults: Defaults) -> Offers:
        runtime: Runtime = self._runtime
        account, server = self._workspace
        return await runtime.run(lambda: runtime.allocator.line().offers_for(account, server, defaults))

    async def _last_message(self) -> str | None:
        runtime: Runtime = self._runtime
        workspace = await runtime.run(runtime.allocator.table.workspace, *self._workspace)
        return workspace.message if workspace and not workspace.waiting else None

    async def rename(self, old_name: str, new_name: str) -> None:
        account, _ = self._workspace
        await self._runtime.run(self._runtime.allocator.table.rename_server, account, old_name, new_name)

    async def delete_forever(self) -> None:
        await self._runtime.run(self._runtime.allocator.table.rename_server, *self._workspace, None)
