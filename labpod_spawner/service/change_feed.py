"""One look at the machine each second for all open pages, which wakes only those whose figures have changed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ..core.status import WorkspaceStatus
from .workspaces import WorkspaceService

LOOK_EVERY_S = 1
# With no change, only the clocks move.
LOOK_AT_LEAST_EVERY_S = 10

# By the user that is followed: the workspaces, and whatever else such a page shows.
_Looks = dict[str | None, tuple[list[WorkspaceStatus], object]]


@dataclass(eq=False)
class Subscriber:
    """An open page. It follows one `user`'s workspaces, or with None the whole machine."""

    user: str | None = None
    workspaces: list[WorkspaceStatus] | None = None
    seen: object = None
    woken: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self, timeout_s: float) -> None:
        """Waits until it is woken, or for `timeout_s` at most."""
        timer = asyncio.get_running_loop().call_later(timeout_s, self.woken.set)
        await self.woken.wait()
        timer.cancel()
        self.woken.clear()


class ChangeFeed:
    """Watches the machine while any page is open, and wakes the subscribers whose figures have changed."""

    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._subscribers: set[Subscriber] = set()
        self._looking: asyncio.Task[None] | None = None
        self._last: tuple[object, float, _Looks] = None, 0, {}

    @contextmanager
    def subscribed(self, subscriber: Subscriber) -> Iterator[None]:
        """Wakes the subscriber on changes for as long as the `with` block lasts."""
        self._subscribers.add(subscriber)
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._keep_looking())
        try:
            yield
        finally:
            self._subscribers.discard(subscriber)

    async def _keep_looking(self) -> None:
        while self._subscribers:
            await asyncio.sleep(LOOK_EVERY_S)
            looks: _Looks = {}
            # After a failure each page asks for itself, and so gets the error to show.
            with suppress(Exception):
                looks = await asyncio.to_thread(self._look, {each.user for each in self._subscribers})
            for subscriber in self._subscribers:
                subscriber.workspaces, rest = looks.get(subscriber.user, (None, None))
                if subscriber.workspaces is None or (subscriber.workspaces, rest) != subscriber.seen:
                    subscriber.seen = subscriber.workspaces, rest
                    subscriber.woken.set()

    def _look(self, users: set[str | None]) -> _Looks:
        service, named, now = self._service, {user for user in users if user is not None}, time.monotonic()
        stamp, (last_stamp, looked_at, looks) = service.stamp(), self._last
        if stamp == last_stamp and users <= looks.keys() and now - looked_at < LOOK_AT_LEAST_EVERY_S:
            return looks
        found = service.workspaces(None if None in users else named)
        by_user = defaultdict(list)
        for workspace in found:
            by_user[workspace.user].append(workspace)
        looks = {user: (by_user[user], service.warnings) for user in named}
        if None in users:
            machine = service.warnings, service.pool().inventory, service.drained(), service.homes()
            looks[None] = found, machine
        self._last = stamp, now, looks
        return looks
