"""One look at the machine each second for all open pages, which wakes only those whose figures have changed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ..core.status import Observer, WorkspaceStatus

BEAT_S = 1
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
        timer = asyncio.get_running_loop().call_later(timeout_s, self.woken.set)
        await self.woken.wait()
        timer.cancel()
        self.woken.clear()


class ChangeFeed:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._subscribers: set[Subscriber] = set()
        self._beating: asyncio.Task[None] | None = None
        self._last: tuple[object, float, _Looks] = None, 0, {}

    @contextmanager
    def following(self, subscriber: Subscriber) -> Iterator[None]:
        self._subscribers.add(subscriber)
        if self._beating is None or self._beating.done():
            self._beating = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            self._subscribers.discard(subscriber)

    async def _beat(self) -> None:
        while self._subscribers:
            await asyncio.sleep(BEAT_S)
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
        observer, named, now = self._observer, {user for user in users if user is not None}, time.monotonic()
        stamp, (last_stamp, looked_at, looks) = observer.stamp(), self._last
        if stamp == last_stamp and users <= looks.keys() and now - looked_at < LOOK_AT_LEAST_EVERY_S:
            return looks
        found = observer.workspaces(None if None in users else named)
        by_user = defaultdict(list)
        for workspace in found:
            by_user[workspace.user].append(workspace)
        looks = {user: (by_user[user], observer.warnings) for user in named}
        if None in users:
            looks[None] = (
                found,
                (observer.warnings, observer.pool().inventory, observer.drained(), observer.homes()),
            )
        self._last = stamp, now, looks
        return looks
