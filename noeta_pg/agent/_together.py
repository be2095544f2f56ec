"""The parallel calls that one step has started."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from noeta_pg.errors import ClaimLost, TaskCancelled


class Together:
    """None of them outlives the `async with` block."""

    def __init__(self) -> None:
        #: By their calls' ids.
        self.started: dict[str, asyncio.Task[None]] = {}

    def start(self, call_id: str, work: Coroutine[Any, Any, None]) -> None:
        self.started[call_id] = asyncio.create_task(work)

    async def finished(self) -> None:
        """Wait for them all, and then raise what any has raised. A tool's own exception is a result, and not that."""
        for outcome in await asyncio.gather(*self.started.values(), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # An error that fails the turn is no reason to cut effects short, and leave their outcomes unknown.
            if (
                self.started
                and isinstance(error, Exception | None)
                and not isinstance(error, ClaimLost | TaskCancelled)
            ):
                await self.finished()
        finally:
            tasks, self.started = list(self.started.values()), {}
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
