"""Who a token stands for. The Hub's answer is kept for a short while, and never past a change of who has a name."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from jupyterhub.services.auth import HubOAuth

from ..core.errors import Unavailable
from ..store.records import Owner
from .hub_api import HubApi
from .rights import Rights, groups_named

# How long a revoked token, or a right that was taken away, may still read. A change always asks the Hub.
READS_FOR_S = 10
MOST_KEPT = 2000
# Anyone can begin a login, and never finish it.
MOST_BEGUN = 2000
LONGEST_NEXT_URL = 1000


@dataclass(frozen=True)
class Login:
    """What the Hub said of a token. `accounts` has the key that each name in its rights had just before."""

    token: str = field(repr=False)
    model: dict[str, Any]
    rights: Rights
    asked_at: float
    accounts: dict[str, str | None] | None


class Logins(HubOAuth):
    """JupyterHub's login for services, with a cache of our own. A user's model gains the key `login`.

    `owners` blocks, and gives the table's owners by name.
    """

    def __init__(self, owners: Callable[[], Mapping[str, Owner]], **traits: Any) -> None:
        super().__init__(**traits)
        self._owners = owners
        self._kept: OrderedDict[str, Login] = OrderedDict()
        self._begun: deque[str] = deque()

    async def user_for_token(self, token: str, *_: Any, **__: Any) -> dict[str, Any] | None:
        """Returns the model of a token's owner, or None. Unlike JupyterHub's, it must always be awaited."""
        login = await self.login_of(token, time.monotonic() - READS_FOR_S)
        return {**login.model, "login": login} if login else None

    async def login_of(self, token: str, since: float) -> Login | None:
        """Returns the token's login as the Hub has had it at some time `since` then, or None if it knows none."""
        owners = None
        with suppress(Unavailable):
            owners = await asyncio.to_thread(self._owners)
        kept = self._kept.get(token)
        if kept and kept.asked_at >= since and kept.accounts and kept.accounts == _keys(owners, kept.rights):
            return kept
        self._kept.pop(token, None)
        asked_at = time.monotonic()
        model = await super().user_for_token(token, use_cache=False, sync=False)  # type: ignore[no-untyped-call]
        if not model:
            return None
        hub = HubApi(self.api_url, self.api_token)
        rights = Rights(model, {name: await hub.members(name) for name in groups_named(model["scopes"])})
        login = self._kept[token] = Login(token, model, rights, asked_at, _keys(owners, rights))
        if len(self._kept) > MOST_KEPT:
            self._kept.popitem(last=False)
        return login

    def generate_state(self, next_url: str | None = None, **extra_state: Any) -> str:
        """Begins a browser's login, and forgets the oldest of too many. That one's browser begins again."""
        if len(next_url or "") > LONGEST_NEXT_URL:
            next_url = None
        self._begun.append(super().generate_state(next_url, **extra_state))  # type: ignore[no-untyped-call]
        if len(self._begun) > MOST_BEGUN:
            self.clear_oauth_state(self._begun.popleft())
        return self._begun[-1]


def _keys(owners: Mapping[str, Owner] | None, rights: Rights) -> dict[str, str | None] | None:
    if owners is None:
        return None
    return {name: owners[name].account.key if name in owners else None for name in rights.names}
