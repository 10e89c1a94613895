"""Events for one of LiveKit's tasks. Speech and words go to different tasks, and must still arrive in order."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

_Event = TypeVar("_Event")


class Outlet(Generic[_Event]):
    def __init__(self) -> None:
        self.is_open = True
        self._queue: asyncio.Queue[tuple[_Event, Callable[[], None] | None] | None] = asyncio.Queue()
        self._handled = asyncio.Event()
        self._then: Callable[[], None] | None = None

    async def send(self, event: _Event, then: Callable[[], None] | None = None) -> None:
        """Returns once it has been handled. `then` runs before any task that handling it has started."""
        if self.is_open:
            self._handled.clear()
            self._queue.put_nowait((event, then))
            await self._handled.wait()

    def close(self) -> None:
        self.is_open = False
        self._queue.put_nowait(None)
        self._handled.set()

    async def next(self) -> _Event | None:
        then, self._then = self._then, None
        if then:
            then()
        if self._queue.empty():
            self._handled.set()
        if item := await self._queue.get():
            event, self._then = item
            return event
        return None
