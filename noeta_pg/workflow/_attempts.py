"""One attempt at a step or a transaction, and the record of how it came out."""

import asyncio
import inspect
from collections.abc import Callable, Collection
from typing import Any

from noeta_pg import _json
from noeta_pg._handler import Event
from noeta_pg._steps import StepInfo, call, running_step, stable_id
from noeta_pg.errors import ClaimLost, InvalidArgument, LimitExceeded, TaskCancelled
from noeta_pg.worker import Claim
from noeta_pg.workflow._ops import Step
from noeta_pg.workflow._records import failure, finished

# How long a cancelled step has to unwind. Less than a worker that is stopping waits for its tasks.
_UNWIND_SECONDS = 3


class Attempts:
    def __init__(self, claim: Claim, rules: int) -> None:
        self._claim = claim
        self._rules = rules

    def start(self, step: Step) -> asyncio.Task[Event]:
        return asyncio.create_task(self._attempt(step), context=self._context(step))

    async def transact(self, step: Step, stamp: Callable[[Event], Event]) -> Event | None:
        """Commit the function's writes with its record, or return the record of its failure."""
        returned = False

        def record(result: Any) -> list[Event]:
            nonlocal returned
            _json.dumps(result, f"the result of {step}", _Unstorable)
            returned = True
            return [stamp(finished(step, self._claim.now(), result=result))]

        async def on_the_loop(conn: Any) -> list[Event]:
            return record(await step.function(conn, *step.args, **step.kwargs))

        def in_a_thread(conn: Any) -> list[Event]:
            result = step.function(conn, *step.args, **step.kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(
                    f"{step} needs the `async def` function itself, not a wrapper that returns its coroutine"
                )
            return record(result)

        async def attempt() -> BaseException | None:
            try:
                await self._claim.transact(on_the_loop if inspect.iscoroutinefunction(step.function) else in_a_thread)
            except (Exception, SystemExit, KeyboardInterrupt) as error:  # Out of a task, those would stop the loop.
                return error
            return None

        error = await asyncio.create_task(attempt(), context=self._context(step))
        if returned and isinstance(error, ClaimLost | TaskCancelled):
            raise error
        if returned and isinstance(error, LimitExceeded):
            return self.unstorable(step, error)
        return None if error is None else self._failed(step, error)

    def unstorable(self, step: Step, refusal: Exception) -> Event:
        return self._failed(step, _Unstorable(f"the result of {step} cannot be stored: {refusal}"))

    async def _attempt(self, step: Step) -> Event:
        try:
            result = await call(step.function, *step.args, **step.kwargs)
            _json.dumps(result, f"the result of {step}", _Unstorable)
        except BaseException as error:  # Even SystemExit is only this step's failure.
            return self._failed(step, error)
        return finished(step, self._claim.now(), result=result)

    def _failed(self, step: Step, error: BaseException) -> Event:
        if isinstance(error, _Unstorable):
            return failure(step, InvalidArgument(*error.args), self._claim.now(), False, self._rules)
        return failure(step, error, self._claim.now(), True, self._rules)

    def _context(self, step: Step) -> Any:
        task_id, context = self._claim.task_id, step.context.copy()
        info = StepInfo(task_id, step.name, stable_id(task_id, step.number), self._claim.epoch, step.attempt)
        context.run(running_step.set, info)
        return context


class _Unstorable(Exception):
    """A step's result cannot be recorded. Running it again would not help."""


async def stop(attempts: Collection[asyncio.Task[Event]]) -> None:
    """Cancel steps and let them unwind, so that what undoes or repeats one does not overlap it."""
    for task in attempts:
        task.cancel()
    if attempts:
        await asyncio.wait(attempts, timeout=_UNWIND_SECONDS)
