"""Works out the image and the limits that one start would get, so that the form and the queue see the same."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from jupyterhub import orm
from jupyterhub.apihandlers.base import APIHandler
from tornado.web import HTTPError

from ..core.placement.grant import Defaults
from ..core.requests.request import OPTION_NAMES
from .accounts import with_groups
from .links import SERVICE_NAME

UNHEARD = logging.Logger("unheard", logging.CRITICAL)


def twin_of(user: Any, server: str, options: Mapping[str, Any], log: logging.Logger = UNHEARD) -> Any:
    """Returns a spawner like that of one of a user's servers. Nothing that is done to it sticks to the real one.

    `options` are a request's. The hub's own saved options join them, as they do at a start from the queue.
    """
    real = user.orm_spawners.get(server)
    saved = dict(real.user_options or {}) if real else {}
    own = {name: value for name, value in saved.items() if name not in OPTION_NAMES}
    state = deepcopy(real.state) if real else None
    return user.spawner_class(
        config=user.settings["config"],
        hub=user.settings["hub"],
        authenticator=user.authenticator,
        user=user,
        orm_spawner=orm.Spawner(
            name=server, display_name=real and real.display_name, user_options=saved, state=state
        ),
        user_options={**own, **options},
        log=log,
    )


async def twin_with_overrides(user: Any, server: str, options: Mapping[str, Any]) -> Any:
    """Returns a twin with `auth_state_hook` and `group_overrides` applied. On the real spawner they would stick."""
    twin = twin_of(user, server, options)
    await twin.run_auth_state_hook(await user.get_auth_state())
    await twin.apply_group_overrides()
    return twin


async def defaults_of(user: Any, server: str, options: Mapping[str, Any]) -> Defaults:
    """Returns the defaults that a start would get. The Hub itself applies `group_overrides` only at a start."""
    defaults: Defaults = (await twin_with_overrides(user, server, options))._defaults()
    return defaults


class ServiceHandler(APIHandler):
    """The base of the Hub's routes that our service, and nobody else, may call."""

    def user_for_service(self, user_name: str) -> Any:
        """Returns the user that the service asks about."""
        if not (isinstance(self.current_user, orm.Service) and self.current_user.name == SERVICE_NAME):
            raise HTTPError(403)
        if (user := self.find_user(user_name)) is None:
            raise HTTPError(404)
        return user


class DefaultsHandler(ServiceHandler):
    """The route at which the service asks for `defaults_of`."""

    async def post(self, user_name: str) -> None:
        """Takes `server` and `user_options`, and answers with the fields of `Defaults`."""
        user, body = self.user_for_service(user_name), self.get_json_body()
        self.write(asdict(await defaults_of(user, body["server"], body["user_options"])))


class AccountHandler(ServiceHandler):
    """The route at which the service asks for a user's key, which the Hub's own API does not give."""

    async def get(self, user_name: str) -> None:
        """Answers with the fields of `Account`, once the table knows of every rename and deletion."""
        user = self.user_for_service(user_name)
        await twin_of(user, "", {})._runtime.renames_recorded()
        self.write(asdict(with_groups(user)))
