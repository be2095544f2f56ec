"""Stops a handler's step, and nothing that the worker does around it."""

import asyncio
import contextlib


class Interrupter:
    __slots__ = ("_task", "interrupted")

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self.interrupted = False

    def allow(self, task: asyncio.Task[None] | None) -> None:
        """Say which asyncio task is in a step, or that none is."""
        self._task = task

    def interrupt(self) -> None:
        if self._task and not self.interrupted:
            self.interrupted = True
            self._task.cancel()

    async def recover(self, task: asyncio.Task[None]) -> None:
        """Take the cancellation back, once the step that it was meant for is over."""
        self.interrupted = False
        with contextlib.suppress(asyncio.CancelledError):  # The step may have returned before it arrived.
            await asyncio.sleep(0)
        task.uncancel()
