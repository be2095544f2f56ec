"""The calls of one reply.

When one of them fails the run, Pydantic AI cancels the rest. An effect that was cut off so would run again at a retry,
and the model would not be told of it. So each call has a task of its own, which that cancel does not reach.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from pydantic_ai import ToolCallPart, ToolReturn, ToolReturnPart

from noeta_pg.pydantic_ai._turns._places import Place


class Calls:
    def __init__(self) -> None:
        self._started: dict[Place, tuple[ToolCallPart, asyncio.Future[Any]]] = {}

    async def run(self, place: Place, call: ToolCallPart, execute: Callable[[], Awaitable[Any]]) -> Any:
        task = asyncio.ensure_future(execute())
        self._started[place] = call, task
        await asyncio.wait([task])
        return task.result()

    async def finish_effects(self) -> AsyncIterator[tuple[Place, ToolCallPart, ToolReturnPart | None]]:
        """Cancel the calls that have begun no effect. Yield the others as they end, each with its result if any."""
        for place, (_, task) in self._started.items():
            if not place.has_effect:
                task.cancel()
        for place, (call, task) in self._started.items():
            if place.has_effect:
                await asyncio.wait([task])
                yield place, call, None if task.cancelled() or task.exception() else _as_part(call, task.result())

    async def close(self) -> None:
        tasks = [task for _, task in self._started.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _as_part(call: ToolCallPart, result: Any) -> ToolReturnPart:
    whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
    return ToolReturnPart(call.tool_name, whole.return_value, call.tool_call_id, metadata=whole.metadata)
