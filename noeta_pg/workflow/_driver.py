"""Does for real what a workflow function is blocked on once its log has run out."""

import asyncio
import inspect
from collections.abc import Collection
from typing import Any

from noeta_pg import _failure, _json
from noeta_pg._handler import Event
from noeta_pg._steps import StepInfo, call, running_step, stable_id
from noeta_pg.errors import ClaimLost, InvalidArgument, LimitExceeded, TaskCancelled
from noeta_pg.worker import Claim
from noeta_pg.workflow._ops import Op, Spawn, Step
from noeta_pg.workflow._records import announcement, failure, record, wait_for
from noeta_pg.workflow._replay import CodeChanged, Replay

# The kernel takes 10,000 children an append. Fewer keep each transaction, and each pause of the worker's loop, short.
_MAX_ANNOUNCEMENTS = 1000

# How long a cancelled step has to unwind. Less than a worker that is stopping waits for its tasks.
_UNWIND_SECONDS = 3

_Outcome = tuple[Any, BaseException | None]


class _Unstorable(Exception):
    """A step's result cannot be recorded. Running it again would not help."""


class Driver:
    def __init__(self, replay: Replay, claim: Claim) -> None:
        self._replay = replay
        self._claim = claim
        self._running: dict[Step, asyncio.Task[_Outcome]] = {}
        self._declared: dict[str, Any] | None = None

    async def run(self) -> None:
        """Go on until the task is handed back, or the worker drains."""
        try:
            while self._claim.held:
                await self._replay.catch_up()
                if not await self._advance():
                    return
        except CodeChanged as change:
            text = (
                f"The workflow's code no longer fits this task's log: {change}. "
                "Deploy code that fits and resume the task, or cancel it."
            )
            await self._claim.append(park={"reason": "code_changed", "text": text})
        finally:
            await _stop(self._running.values())

    async def _advance(self) -> bool:
        """Make one append, or wait for a reason to. Return False if there is nothing that may be done."""
        replay, claim = self._replay, self._claim
        over = replay.main.done()
        ops = replay.live_ops()
        steps = [op for op in ops if isinstance(op, Step) and op not in self._running and not op.until]

        if settled := [step for step, task in self._running.items() if task.done() or step.future.done()]:
            await self._record(settled)
        elif len(replay.unlogged) > _MAX_ANNOUNCEMENTS:
            await self._append()
        elif unknown := [step for step in steps if step.started and not step.retry_safe]:
            await self._park(unknown)
        elif steps and not claim.draining:
            await self._begin(steps)
        elif self._running:
            await self._while_steps_run(ops)
        elif (over and not ops) or (replay.cancel and not steps):
            await self._append(end=self._ending())
        elif steps:
            return False
        elif ops:
            await self._append(waiting_for=ops, keep=False)
        else:
            await replay.loop.poked()  # It awaits something of its own, which cannot outlive this process.
        return True

    async def _append(self, *events: Event, waiting_for: list[Op] | None = None, **patch: Any) -> None:
        """Append, with the operations that the log does not show yet in front."""
        ops = list(self._replay.unlogged.values())[:_MAX_ANNOUNCEMENTS]
        now = self._claim.now()
        announcements = [announcement(op, now) for op in ops]
        if children := [op.child for op in ops if isinstance(op, Spawn)]:
            patch["children"] = [] if self._replay.cancel else children
        if waiting_for is not None:
            patch["wait"] = self._declared = wait_for(waiting_for, now)
        if self._replay.abandoned:
            patch["withdraw"], self._replay.abandoned = self._replay.abandoned, []
        await self._claim.append(*announcements, *events, **patch)

    async def _begin(self, steps: list[Step]) -> None:
        plain = [step for step in steps if step.on == "step"]
        if not plain:
            await (self._append() if self._replay.unlogged else self._transact(steps[0]))
            return

        cleanup = self._replay.cancel is not None
        await self._append(
            *(record("StepStarted", step, attempt=step.attempt, effect=not step.retry_safe) for step in plain),
            begin=[
                {"id": str(step.number), "name": step.name[:120], "effect": not step.retry_safe, "cleanup": cleanup}
                for step in plain
            ],
        )
        for step in plain:
            self._running[step] = asyncio.create_task(self._attempt(step), context=step.context.copy())

    async def _attempt(self, step: Step) -> _Outcome:
        running_step.set(self._info(step))
        try:
            return _result_of(step, await call(step.function, *step.args, **step.kwargs)), None
        except BaseException as error:  # Even SystemExit is only this step's failure.
            return None, error

    async def _record(self, steps: list[Step]) -> None:
        """Commit outcomes before the function sees them: what it does next may crash the worker."""
        events, cancelled = [], []
        for step in steps:
            task = self._running.pop(step)
            if task.done():
                result, error = task.result()
                events.append(
                    record("StepFinished", step, result=result) if error is None else self._failed(step, error)
                )
            else:
                cancelled.append(task)
                events.append(record("StepFinished", step, cancelled=True))
        await _stop(cancelled)

        try:
            await self._append(*events, finish=[str(step.number) for step in steps])
        except (LimitExceeded, InvalidArgument):
            for step, event in zip(steps, events, strict=True):
                try:
                    await self._claim.append(event, finish=[str(step.number)])
                except (LimitExceeded, InvalidArgument) as error:
                    await self._claim.append(self._failed(step, _unstorable(step, error)), finish=[str(step.number)])

    async def _transact(self, step: Step) -> None:
        info = self._info(step)
        returned = False

        def finished(result: Any) -> list[Event]:
            nonlocal returned
            returned = True
            return [record("StepFinished", step, result=_result_of(step, result))]

        async def on_the_loop(conn: Any) -> list[Event]:
            return finished(await step.function(conn, *step.args, **step.kwargs))

        def in_a_thread(conn: Any) -> list[Event]:
            result = step.function(conn, *step.args, **step.kwargs)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(
                    f"{step} needs the `async def` function itself, not a wrapper that returns its coroutine"
                )
            return finished(result)

        token = running_step.set(info)
        try:
            await self._claim.transact(on_the_loop if inspect.iscoroutinefunction(step.function) else in_a_thread)
        except Exception as error:
            if returned and isinstance(error, ClaimLost | TaskCancelled):
                raise
            too_big = returned and isinstance(error, LimitExceeded)
            await self._append(self._failed(step, _unstorable(step, error) if too_big else error))
        finally:
            running_step.reset(token)

    async def _while_steps_run(self, ops: list[Op]) -> None:
        """Other branches' requests open, and their signals and deadlines arrive, without waiting for the steps."""
        claim = self._claim
        waiting = not self._replay.cancel and wait_for(ops, claim.now())
        if waiting and (waiting != self._declared or self._replay.unlogged):
            await self._append(waiting_for=ops, keep=True)
            return
        if self._replay.unlogged:
            await self._append()
            return

        woken = [asyncio.create_task(claim.until_woken())] if waiting else []
        awaited: list[asyncio.Future[Any]] = [*self._running.values(), *woken]
        try:
            done, _ = await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in woken:
                task.cancel()
        if woken and woken[0] in done:
            woken[0].result()
            await claim.take()
            self._declared = None

    async def _park(self, unknown: list[Step]) -> None:
        names = ", ".join(step.name for step in unknown)
        text = (
            f"Interrupted during {names}, which may or may not have taken effect. "
            "Resume the task to run it again or to supply its result, or cancel the task."
        )
        await self._append(park={"reason": "effect_in_flight", "text": text})

    def _ending(self) -> dict[str, Any]:
        main, cancel = self._replay.main, self._replay.cancel
        error = main.exception() if main.done() and not main.cancelled() else None
        if cancel:
            stated = {"code": "cancelled", "message": cancel["reason"] or "no reason given"}
            return {"outcome": "cancelled", "error": stated if error is None else _failure.describe(error)}
        if main.cancelled():
            error = asyncio.CancelledError()
        if error is not None:
            return {"outcome": "failed", "error": _failure.describe(error)}
        return {"outcome": "completed", "result": main.result()}

    def _failed(self, step: Step, error: BaseException) -> Event:
        if isinstance(error, _Unstorable):
            return failure(step, InvalidArgument(*error.args), self._claim.now(), may_retry=False)
        return failure(step, error, self._claim.now(), may_retry=not self._replay.cancel)

    def _info(self, step: Step) -> StepInfo:
        claim = self._claim
        return StepInfo(claim.task_id, step.name, stable_id(claim.task_id, step.number), claim.epoch, step.attempt)


async def _stop(steps: Collection[asyncio.Task[_Outcome]]) -> None:
    """Cancel steps and let them unwind, so that what undoes or repeats one does not overlap it."""
    for task in steps:
        task.cancel()
    if steps:
        await asyncio.wait(steps, timeout=_UNWIND_SECONDS)


def _result_of(step: Step, result: Any) -> Any:
    try:
        _json.dumps(result, f"the result of {step}")
    except InvalidArgument as error:
        raise _Unstorable(*error.args) from None
    return result


def _unstorable(step: Step, error: Exception) -> _Unstorable:
    return _Unstorable(f"the result of {step} cannot be stored: {error}")
