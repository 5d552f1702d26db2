"""Works out the image and the limits that one start would get, so that the form and the queue see the same."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from jupyterhub import orm
from jupyterhub.apihandlers.base import APIHandler
from tornado.web import HTTPError

from ..core.grant import Defaults
from ..core.request import OPTION_NAMES
from .links import SERVICE_NAME

UNHEARD = logging.Logger("unheard", logging.CRITICAL)


async def defaults_of(user: Any, server: str, options: Mapping[str, Any]) -> Defaults:
    """Asks a spawner made for the purpose. The Hub applies `group_overrides` only at a start, and they would stick.

    `options` are a request's. The hub's own saved options join them, as they do at a start from the queue.
    """
    row = user.orm_spawners.get(server) or orm.Spawner(name=server)
    own = {name: value for name, value in (row.user_options or {}).items() if name not in OPTION_NAMES}
    twin = user.spawner_class(
        config=user.settings["config"],
        hub=user.settings["hub"],
        authenticator=user.authenticator,
        user=user,
        orm_spawner=row,
        user_options={**own, **options},
        log=UNHEARD,
    )
    await twin.run_auth_state_hook(await user.get_auth_state())
    await twin.apply_group_overrides()
    defaults: Defaults = twin._defaults()
    return defaults


class DefaultsHandler(APIHandler):
    """The Hub's route at which our service, and nobody else, asks for `defaults_of`."""

    async def post(self, user_name: str) -> None:
        """Takes `server` and `user_options`, and answers with the fields of `Defaults`."""
        if not (isinstance(self.current_user, orm.Service) and self.current_user.name == SERVICE_NAME):
            raise HTTPError(403)
        if (user := self.find_user(user_name)) is None:
            raise HTTPError(404)
        body = self.get_json_body()
        self.write(asdict(await defaults_of(user, body["server"], body["user_options"])))
