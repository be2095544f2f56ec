"""The body of a tool, which a delegate may have to break off.

A task cannot wait in the middle of an effect. So the step ends with the delegate's requests as its value, and once they
are answered the tool runs again, up to where the delegate has its records and its answers.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn

from noeta_pg.pydantic_ai._engine import Json


class Errand:
    def __init__(self) -> None:
        #: The details of what must be asked before it can go on, by their keys.
        self.requests: dict[str, Json] = {}
        #: The keys of the answers that it has used.
        self.reached: set[str] = set()
        self.is_over = False
        self._steps = 0
        self._changed = asyncio.Event()

    async def run(self, body: Callable[[], Awaitable[Any]]) -> list[Any]:
        """Return what the body returned, in a list, or an empty one if it was broken off."""

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await body(), None
            except (SystemExit, KeyboardInterrupt) as exit:  # In a task of their own, they would stop the loop.
                return None, exit
            finally:
                self.is_over = True
                self._changed.set()

        task = asyncio.create_task(outcome())
        try:
            while not (self.is_over or (self.requests and not self._steps)):
                await self._changed.wait()
                self._changed.clear()
            if not self.is_over:
                return []
            value, exit = await task
            if exit:
                raise exit
            return [value]
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    @contextlib.asynccontextmanager
    async def at_work(self) -> AsyncIterator[None]:
        """For a step within it, which is not to be cut off."""
        if self.requests:
            await _forever()
        self._steps += 1
        try:
            yield
        finally:
            self._steps -= 1
            self._changed.set()

    def has_reached(self, key: str, answer: Json) -> Json:
        self.reached.add(key)
        return answer

    async def break_off(self, key: str, detail: Json) -> NoReturn:
        self.requests[key] = detail
        self._changed.set()
        await _forever()


async def _forever() -> NoReturn:
    await asyncio.Event().wait()
    raise AssertionError
