"""How many tasks a worker may be working on."""

import asyncio
from collections import deque


class Slots:
    """A kept task that wakes gets a slot before a new claim does."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = count
        self.changed = asyncio.Event()
        self._waking: deque[asyncio.Future[None]] = deque()

    def take(self, most: int) -> int:
        taken = min(self.free, most)
        self.free -= taken
        return taken

    async def take_one(self) -> None:
        if not self.take(1):
            self._waking.append(turn := asyncio.get_running_loop().create_future())
            await turn

    def give(self, count: int) -> None:
        self.free += count
        while self.free and self._waking:
            if not (turn := self._waking.popleft()).cancelled():
                self.free -= 1
                turn.set_result(None)
        self.changed.set()
