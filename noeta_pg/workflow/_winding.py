"""Winds a function up, once it is cancelled or its main branch is over: when to cancel the rest, and what runs then."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from typing import Any

from noeta_pg.errors import TaskCancelled
from noeta_pg.workflow._loop import WorkflowLoop
from noeta_pg.workflow._ops import Op, Step, Wait, is_timer

# Sleeps that come to more are no pauses within a compensation, but perhaps a loop that polls for ever.
_LONGEST_PAUSE = timedelta(hours=1)

# A function that catches each refusal and asks again would never block.
_MAX_REFUSALS = 100


class Winding:
    #: The task's first full Cancel.
    cancel: dict[str, Any] | None = None
    #: That has come, and the function has yet to hear of it, since a compensation is under way.
    is_held_back = False
    #: The branches have been cancelled, so whatever they do now is clean-up.
    has_begun = False
    is_cut_short = False
    #: Steps that were in flight when the function was cancelled.
    cut_off: Sequence[Step] = ()
    #: Calls that a cancelled task cannot make.
    refused: tuple[str, ...] = ()

    def __init__(self, loop: WorkflowLoop, waits_for_compensation: bool) -> None:
        self._loop = loop
        self._waits_for_compensation = waits_for_compensation

    @functools.cached_property
    def _compensated(self) -> dict[int, BaseException]:
        return {}

    @functools.cached_property
    def _paused(self) -> defaultdict[int, timedelta]:
        return defaultdict(timedelta)

    def note(self, op: Op, handled: Sequence[BaseException]) -> None:
        """A step compensates if it is made while an exception is handled. So does a pause behind such a step."""
        if not self._waits_for_compensation or self.has_begun:
            return
        if isinstance(op, Step):
            op.compensates = True
            # The handler of a timeout may be a loop of reminders.
            self._compensated.update({id(error): error for error in handled if not isinstance(error, TimeoutError)})
        elif isinstance(op, Wait) and is_timer(op) and isinstance(op.timeout, timedelta):
            for cause in {id(cause) for cause in map(self._compensated_cause, handled) if cause is not None}:
                op.compensates |= self._paused[cause] + op.timeout <= _LONGEST_PAUSE
                op.future.add_done_callback(functools.partial(self._count_pause, cause, op.timeout))

    def _count_pause(self, cause: int, length: timedelta, timer: asyncio.Future[Any]) -> None:
        if not timer.cancelled():  # As is a timeout that was not needed.
            self._paused[cause] += max(length, timedelta(0))

    def _compensated_cause(self, error: BaseException | None) -> BaseException | None:
        while error is not None and id(error) not in self._compensated:
            error = error.__context__
        return error

    async def refuse(self, call: str) -> None:
        """Raise at a call that a cancelled task cannot make: to wait for anything but time, or to start a child."""
        if not (self.cancel and self._waits_for_compensation):
            return
        if self.is_held_back and not self._loop.handled():
            await self._loop.create_future()  # This is no compensation, so here the function hears of the cancel.
        self.refused += (call,)
        if len(self.refused) > _MAX_REFUSALS:
            await self._loop.create_future()
        raise TaskCancelled(f"the task is cancelled, so its clean-up can run steps and sleep, but not {call}")

    async def cancelled(self, item: dict[str, Any], ops: Collection[Op]) -> None:
        self.is_cut_short |= "again" in item
        if not (item["turn_only"] or self.cancel):
            self.cancel, self.is_held_back = item, True
            await self._hear_cancel(ops)

    async def go_on(self, main: asyncio.Task[Any], ops: Collection[Op]) -> bool:
        """The function is blocked. Take the next step towards its end, and return whether there was one."""
        if self.is_held_back:
            return await self._hear_cancel(ops)
        if not main.done():
            return False
        if self.has_begun:
            return not any(isinstance(op, Step) for op in ops) and self._loop.close_a_generator()
        if not main.cancelled() and main.exception() is None:  # It chose to return, so it waits for no branch's sleep.
            awaited: Iterable[Op] = (op for op in ops if isinstance(op, Step))
        else:
            awaited = ops
        if any(op.compensates or (isinstance(op, Step) and op.started and not op.retry_safe) for op in awaited):
            return False
        # As in asyncio.run, branches that outlive the function are cancelled, but here only once no effect is cut.
        self.has_begun = True
        await self._loop.cancel_branches(again=False)
        return True

    def served(self, main: asyncio.Task[Any], ops: Collection[Op]) -> list[Op]:
        """Those of the open operations that are still to be carried out, once the function is cancelled or over."""
        if self.is_held_back or (main.done() and not self.has_begun):
            timed = any(op.compensates for op in ops)
            return [
                op for op in ops if op.compensates or (op.started if isinstance(op, Step) else timed and is_timer(op))
            ]
        if self.cancel:
            return [op for op in ops if isinstance(op, Step) or is_timer(op)]
        return [op for op in ops if isinstance(op, Step)]

    async def _hear_cancel(self, ops: Collection[Op]) -> bool:
        if any(op.compensates for op in ops):
            return False
        ops = list(ops)  # Not those that its clean-up goes on to open.
        self.is_held_back, self.has_begun = False, True
        self.cut_off = [op for op in ops if isinstance(op, Step) and op.started]
        await self._loop.cancel_branches(again=True)
        for op in ops:
            op.future.cancel()
        return True
