"""One write at a time, for each claim."""

import asyncio
from collections import deque


class Turn:
    """A lock that can be had without a coroutine when it is free, as it nearly always is."""

    __slots__ = ("_waiting", "is_taken")

    def __init__(self) -> None:
        self.is_taken = False
        self._waiting: deque[asyncio.Future[None]] | None = None

    def take_free(self) -> None:
        self.is_taken = True

    def give(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                waiter.set_result(None)
                return
        self.is_taken = False

    async def __aenter__(self) -> None:
        if not self.is_taken:
            self.is_taken = True
            return
        self._waiting = self._waiting or deque()
        self._waiting.append(waiter := asyncio.get_running_loop().create_future())
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.give()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.give()
