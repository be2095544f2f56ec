"""One attempt at a step or a transaction, and the record of how it came out."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Collection
from typing import Any

from noeta_pg import _json
from noeta_pg._handler import Event
from noeta_pg._steps import StepInfo, call, give_up, running_step, stable_id
from noeta_pg.errors import ClaimLost, InvalidArgument, LimitExceeded, StepTimeout, TaskCancelled
from noeta_pg.worker import Claim
from noeta_pg.workflow._drafts import SPENT, Draft
from noeta_pg.workflow._ops import Step
from noeta_pg.workflow._records import failure, finished

# How long a cancelled step has to unwind. Less than a worker that is stopping waits for its tasks.
_UNWIND_SECONDS = 3

# About as long as a commit takes, and long enough for a thread to start and end.
_MOMENT_SECONDS = 0.002

#: What an attempt has added to the conversation and then its record, and roughly their size in bytes.
Outcome = tuple[list[Event], int]


class Attempts:
    def __init__(self, claim: Claim, rules: int) -> None:
        #: By their steps' numbers: the attempts whose outcomes are not recorded yet.
        self.running: dict[int, asyncio.Task[None]] = {}
        #: Those of them that are over, in the order in which they ended.
        self.done: dict[int, Outcome] = {}
        self._drafts: dict[int, Draft] = {}
        self._claim = claim
        self._rules = rules
        self._loop = asyncio.get_running_loop()
        self._news: asyncio.Future[None] | None = None

    def start(self, step: Step) -> None:
        draft = self._drafts[step.number] = Draft(self._claim, self._loop, self.alert, step.number)
        context = self._context(step, draft)
        self.running[step.number] = self._loop.create_task(self._attempt(step, draft), context=context)

    def go_live(self, steps: list[Step]) -> None:
        """The kernel has these in flight, so their text can be shown."""
        for step in steps:
            self._drafts[step.number].go_live()

    def forget(self, number: int) -> None:
        del self.running[number]
        self.done.pop(number, None)
        self._drafts.pop(number).close()

    def news(self) -> asyncio.Future[None]:
        """A future that is done when the next attempt is, or at `alert`."""
        self._news = self._loop.create_future()
        return self._news

    def alert(self, *_: object) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    async def wait_a_moment(self) -> None:
        """Give all that are running the time to end that quick ones need."""
        await asyncio.sleep(0)
        if len(self.done) == len(self.running):
            return
        timer = self._loop.call_later(_MOMENT_SECONDS, self.alert)
        try:
            while len(self.done) < len(self.running) and self._loop.time() < timer.when() - _MOMENT_SECONDS / 4:
                await self.news()
        finally:
            timer.cancel()

    async def transact(self, step: Step, before: list[Event], stamp: Callable[[Event], Event]) -> Event | None:
        """Commit the function's writes with `before` and its record, or return the record of its failure."""
        returned = timed_out = False
        draft = Draft(self._claim, self._loop, self.alert, None)
        spent: list[Event] = []
        deciding = threading.Lock()  # Either the function returns in time, or it never commits.

        def record(result: Any) -> list[Event]:
            nonlocal returned
            result = _as_data(result, step)
            _json.dumps(result, f"the result of {step}", _Unstorable)
            with deciding:
                if timed_out:
                    raise _timeout(step)
                returned = True
            spent[:] = self._claim.local.get(SPENT, ())
            entries = [event for event, _ in draft.entries]
            return [*before, *spent, *entries, stamp(finished(step, self._claim.now(), result=result))]

        async def on_the_loop(conn: Any) -> list[Event]:
            draft.entries.clear()  # It may have been rolled back, to be called again.
            return record(await step.function(conn, *step.args, **step.kwargs))

        def in_a_thread(conn: Any) -> list[Event]:
            draft.entries.clear()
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
            except asyncio.CancelledError:
                give_up()
                if not timed_out:
                    raise
            return None

        def time_out() -> None:
            nonlocal timed_out
            with deciding:
                timed_out = not returned
            if timed_out:
                running.cancel()

        running = asyncio.create_task(attempt(), context=self._context(step, draft))
        timer = self._loop.call_later(step.timeout, time_out) if step.timeout else None
        try:
            error = await running
        finally:
            if timer:
                timer.cancel()
        if timed_out:
            return self._failed(step, _timeout(step))
        if returned and isinstance(error, ClaimLost | TaskCancelled):
            raise error
        if returned and isinstance(error, LimitExceeded):
            return self.unstorable(step, error)
        if error is not None:
            return self._failed(step, error)
        if spent:
            del self._claim.local[SPENT][: len(spent)]
        return None

    def unstorable(self, step: Step, refusal: Exception) -> Event:
        return self._failed(step, _Unstorable(f"the result of {step} cannot be stored: {refusal}"))

    async def _attempt(self, step: Step, draft: Draft) -> None:
        try:
            result = await (_in_time(step) if step.timeout else call(step.function, *step.args, **step.kwargs))
            if step.shape:
                result = _as_data(result, step)
            size = _size(result, step)
            events = [finished(step, self._claim.now(), result=result)]
            if draft.entries:
                events[:0] = [event for event, _ in draft.entries]
                size += sum(each for _, each in draft.entries)
        except BaseException as error:  # Even SystemExit is only this step's failure.
            events = [event := self._failed(step, error)]
            size = len(event.data["error"]["traceback"]) + len(event.data["error"]["message"])
        draft.close()
        if step.number in self.running:
            self.done[step.number] = events, size
            self.alert()

    def _failed(self, step: Step, error: BaseException) -> Event:
        if isinstance(error, _Unstorable):
            return failure(step, InvalidArgument(*error.args), self._claim.now(), False, self._rules)
        may_retry = step.retry_safe or not isinstance(error, StepTimeout)
        return failure(step, error, self._claim.now(), may_retry, self._rules)

    def _context(self, step: Step, draft: Draft) -> Any:
        task_id, context = self._claim.task_id, step.context.copy()
        key = stable_id(task_id, step.place or step.number)
        info = StepInfo(task_id, step.name, key, self._claim.epoch, step.attempt)
        object.__setattr__(info, "_draft", draft)
        context.run(running_step.set, info)
        return context


class _Unstorable(Exception):
    """A step's result cannot be recorded. Running it again would not help."""


async def _in_time(step: Step) -> Any:
    """In a task of its own, since the function may be one that ignores being cancelled."""

    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await call(step.function, *step.args, **step.kwargs), None
        except BaseException as error:
            return None, error

    running = asyncio.create_task(outcome())
    try:
        done, _ = await asyncio.wait([running], timeout=step.timeout)
    finally:
        if not running.done():
            give_up()
            await stop([running])
    if not done:
        raise _timeout(step)
    result, error = running.result()
    if error is not None:
        raise error
    return result


def _timeout(step: Step) -> StepTimeout:
    return StepTimeout(f"{step} took more than {step.timeout:g} s")


def _as_data(result: Any, step: Step) -> Any:
    try:
        return step.shape.dump(result, f"the result of {step}") if step.shape else result
    except InvalidArgument as misfit:
        raise _Unstorable(*misfit.args) from None


def _size(result: Any, step: Step) -> int:
    """Of the result as JSON. It raises if there is no such thing."""
    if type(result) is str:
        return len(result)
    if result is None or (type(result) in (int, bool) and result.bit_length() < 64):
        return 8
    return len(_json.dumps(result, f"the result of {step}", _Unstorable))


async def stop(attempts: Collection[asyncio.Task[Any]]) -> None:
    """Cancel steps and let them unwind, so that what undoes or repeats one does not overlap it."""
    for task in attempts:
        task.cancel()
    if attempts:
        await asyncio.wait(attempts, timeout=_UNWIND_SECONDS)
