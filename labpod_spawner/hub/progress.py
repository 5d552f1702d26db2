"""The steps of one start, for however many pages are watching."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any


class Progress:
    """Keeps the steps of one start, so that a page that opens late still sees them all."""

    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []
        self._more = asyncio.Event()

    def add(self, percent: int, message: str) -> None:
        """Records a step, and wakes everyone who follows."""
        self._events.append({"progress": percent, "message": message})
        self._more.set()
        self._more = asyncio.Event()

    async def follow(self) -> AsyncIterator[dict[str, Any]]:
        """Yields every step from the first, and then waits for more. The Hub stops listening when the start ends."""
        seen = 0
        while True:
            while seen == len(self._events):
                await self._more.wait()
            yield dict(self._events[seen])
            seen += 1
