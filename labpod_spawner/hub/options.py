"""The form, the saved request and the errors of a start, for any engine."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from jupyterhub.handlers.pages import SpawnHandler
from jupyterhub.spawner import Spawner
from sqlalchemy.orm import object_session
from traitlets import default, observe

from ..core.errors import Busy, LabPodError, Refused, StartFailed
from ..core.grant import Defaults
from ..core.offers import Offers
from ..core.request import Request, parse_request
from .errors import NotStarted, Saved
from .form import chosen_options, draw_form, options_from_fields
from .links import detail_url

# After an error the Hub draws the default server's form, whichever server it was. This carries the right
# spawner and the user's input to that drawing, and lasts only for the one HTTP request.
_submitted: ContextVar[tuple["OptionsMixin", dict[str, Any]] | None] = ContextVar("submitted", default=None)

CLEAN_UP_WITHIN_S = 60
_UNHEARD = logging.Logger("unheard", logging.CRITICAL)


class OptionsMixin(Spawner):
    """An engine supplies `_offers`, `_defaults`, `_start_workspace` and `_poll_workspace`."""

    _in_start = False

    def __init__(self, **kwargs: Any) -> None:
        self._options_before = dict(kwargs.get("user_options") or {})
        super().__init__(**kwargs)

    async def _offers(self, defaults: Defaults) -> Offers:
        raise NotImplementedError

    def _defaults(self) -> Defaults:
        raise NotImplementedError

    async def _start_workspace(self, request: Request) -> str:
        """Returns the server's URL, or raises a LabPodError."""
        raise NotImplementedError

    async def _poll_workspace(self) -> int | None:
        raise NotImplementedError

    async def poll(self) -> int | None:
        """A request that has waited `slow_spawn_timeout` for a start polls it. If the Hub is still cleaning up after
        that start's failure, an answer now would give the request a bare 500 or a 201, and not the reason.
        """
        status, spawn = await self._poll_workspace(), self._spawn_future
        is_failing = (
            spawn and not spawn.done() and not self._in_start and (status is not None or self._stop_pending)
        )
        if not is_failing or spawn is asyncio.current_task():
            return status
        ended, _ = await asyncio.wait([spawn], timeout=CLEAN_UP_WITHIN_S)
        return await self._poll_workspace() if ended else None

    async def stop(self, now: bool = False) -> None:
        """JupyterHub refuses any subclass that lacks this, even a mixin."""
        await super().stop(now)  # type: ignore[no-untyped-call]

    # The form

    @default("options_form")
    def _default_options_form(self) -> Any:
        return OptionsMixin._draw_form

    @default("options_from_form")
    def _default_options_from_form(self) -> Any:
        return self._read_form

    @default("apply_user_options")
    def _default_apply_user_options(self) -> Any:
        """`start()` applies them. Without this the Hub warns that nothing does."""
        return lambda spawner, options: None

    def _read_form(self, form_data: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        fields = options_from_fields(form_data)
        _submitted.set((self, fields))
        return chosen_options(fields)

    def options_from_query(self, query_data: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        fields = options_from_fields(query_data)
        _submitted.set((self, fields))
        return fields

    async def _draw_form(self) -> str:
        spawner, submitted = _submitted.get() or (self, None)
        try:
            offers = await spawner._offers(await spawner._defaults_for_groups())
        except StartFailed as error:
            raise self._failure(error) from None
        return draw_form(offers, spawner.orm_spawner.user_options or {}, submitted)

    async def _defaults_for_groups(self) -> Defaults:
        """The Hub applies `group_overrides` only at a start, and they must not stick to this spawner."""
        if not self.group_overrides:
            return self._defaults()
        twin = type(self)(config=self.config, user=self.user, orm_spawner=self.orm_spawner, log=_UNHEARD)
        await twin.apply_group_overrides()
        return twin._defaults()

    # The start

    @observe("handler")
    def _remember_options(self, change: Any) -> None:
        """The Hub sets `handler` just before it saves a start's options over the last ones."""
        if change.new is not None and self.orm_spawner is not None:
            self._options_before = dict(self.orm_spawner.user_options or {})

    async def start(self) -> str:
        """Every way to start ends here, so this is where a request is checked."""
        self._in_start = True
        try:
            request = parse_request(self.user_options or self._options_before)
            self._save_options(request.to_options())
            return await self._start_workspace(request)
        except Refused as refusal:
            self._save_options(self._options_before)
            raise NotStarted(str(refusal), reason="request_refused", status_code=400) from None
        except Busy as busy:
            url = detail_url(self.hub.base_url.removesuffix("hub/"), self.user.name, self.name)
            still_waiting = isinstance(self.handler, SpawnHandler) and not self.handler._finished
            raise Saved(busy, url, redirect=still_waiting) from None
        except LabPodError as error:
            raise self._failure(error) from None
        finally:
            self._in_start = False

    def _save_options(self, options: dict[str, Any]) -> None:
        self.user_options = self.orm_spawner.user_options = options
        # The end of any request to the Hub would roll it back.
        if session := object_session(self.orm_spawner):
            session.commit()

    def _failure(self, error: LabPodError) -> NotStarted:
        detail = error.detail if isinstance(error, StartFailed) else ""
        return NotStarted(str(error), reason="start_failed", status_code=500, log_message=detail)
