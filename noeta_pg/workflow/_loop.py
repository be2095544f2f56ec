"""The private event loop that a workflow function runs on.

It does no I/O, and its clock is the log's, so what the function does depends only on the order in which its futures
are settled, which is the log's too. And when its queue is empty, every branch of the function is blocked.
"""

import asyncio
import contextlib
import contextvars
import logging
import sys
from collections import deque
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any, NoReturn

from noeta_pg._steps import call
from noeta_pg.workflow._generators import Generator, Generators
from noeta_pg.workflow._order import Branch, Promise

log = logging.getLogger("noeta_pg.workflow")

# A `finally` that awaits has to be unwound again. One that swallows everything, in a loop, never will be.
_UNWIND_ATTEMPTS = 100


class _Dropped(BaseException):
    """Unwinds a branch. GeneratorExit would not do: a `finally` that awaits turns it into a RuntimeError."""


class WorkflowLoop(asyncio.AbstractEventLoop):
    keeps_order = True

    _seconds = 0.0
    _serial = 0
    _generators: Generators | None = None
    _handled_outside: BaseException | None = None
    _poked: asyncio.Future[None] | None = None
    _closed = False

    def __init__(self, start_timer: Callable[[float, bool], asyncio.Future[Any]], began: str | None) -> None:
        """Under the first rules `began` is None: the clock stays at 0, and no generator is closed."""
        #: The latest time that the log has given, as it gave it. Few functions ask, so it is not parsed until then.
        self.logged_time = self._began = began
        self._outer = asyncio.get_running_loop()
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: list[tuple[asyncio.Task[Any], contextvars.Context]] = []
        self._timers: dict[int, asyncio.Future[Any]] = {}
        self._detours: list[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]] = []

    @property
    def is_idle(self) -> bool:
        return not (self._ready or self._detours)

    @property
    def is_simple(self) -> bool:
        """Whether the function has started no branch and no generator, and so leaves nothing behind when it ends."""
        return len(self._tasks) == 1 and self._generators is None

    def is_undisturbed(self) -> bool:
        """Whether the caller is on this loop, nothing else on it can run, and it handles no exception."""
        if self._ready or self._detours or asyncio._get_running_loop() is not self:
            return False
        return (len(self._tasks) == 1 and sys.exception() is None) or not self.handled()

    def handled(self) -> tuple[BaseException, ...]:
        """The exceptions whose `except` or `finally` block the running branch is in, or was started in."""
        error, task = sys.exception(), asyncio.current_task(self) if len(self._tasks) > 1 else None
        inherited = task.handling() if isinstance(task, Branch) else ()
        return inherited if error is None or error is self._handled_outside else (error, *inherited)

    def close_a_generator(self) -> bool:
        return bool(self._generators and self._generators.close_last())

    def run(self) -> bool:
        """Run the function as far as it can go at once, and return whether that is as far as `settle` would."""
        if self._ready:
            self._inside(self._run_ready)
        return not self._detours

    async def settle(self) -> None:
        """Run the function until all of it is blocked."""
        while self._ready or self._detours:
            self._inside(self._run_ready)
            # Everything else stands still during a call in a thread, or its timing would decide the order.
            if self._detours:
                future, function, args = self._detours.pop(0)
                if not future.cancelled():
                    try:
                        future.set_result(await call(function, *args))
                    except Exception as error:
                        future.set_exception(error)

    async def cancel_branches(self, again: bool) -> None:
        """Cancel each branch once, letting a cancel spread before the next: a second would cut its clean-up short.

        Only with `again` does this include those that have been cancelled before.
        """
        for task, before in [(task, task.cancelling() if again else 0) for task, _ in self._tasks]:
            if task.cancelling() <= before and task.cancel():
                await self.settle()

    def poked(self) -> asyncio.Future[None]:
        """A future of the worker's loop, done when something outside the workflow gives this one work."""
        self._poked = self._outer.create_future()
        return self._poked

    def drop(self) -> None:
        """Unwind every branch. This passes `except Exception`, and is not mistaken for a cancel."""
        self._closed = True
        if self._generators or len(self._tasks) > 1 or (self._tasks and not self._tasks[0][0].done()):
            self._inside(self._unwind_all)
        self._generators = None
        self._tasks.clear()
        self._ready.clear()
        self._timers.clear()
        self._start_timer = _never  # The replay refers to this loop: leave no cycle.

    def _run_ready(self) -> None:
        ready = self._ready
        while ready:
            handle = ready.popleft()
            if not handle._cancelled:
                try:  # noqa: SIM105
                    handle._run()
                except (SystemExit, KeyboardInterrupt):  # Its task has recorded it.
                    pass

    def _unwind_all(self) -> None:
        unwound = []
        while self._tasks:
            task, context = self._tasks.pop()
            if not task.done():
                asyncio._enter_task(self, task)
                context.run(_unwind, task.get_coro())
                asyncio._leave_task(self, task)
                unwound.append(task)
        if len(unwound) > 1:
            self._finish(unwound)
        while self.close_a_generator():
            pass

    def _generator_began(self, generator: Generator) -> None:
        self._generators = self._generators or Generators(self, self._close_generator)
        self._generators.began(generator)

    def _generator_abandoned(self, generator: Generator) -> None:
        if self._generators:
            self._generators.abandoned(generator)

    def _close_generator(self, generator: Generator) -> None:
        if not self._closed:
            self.create_task(_closed(generator))
            return
        closing = _closed(generator)
        with contextlib.suppress(BaseException):
            closing.send(None)
            _unwind(closing)

    def _finish(self, unwound: list[asyncio.Task[Any]]) -> None:
        """Let tasks whose coroutines are over become done: until then, AnyIO's task groups keep them in memory."""
        if any(getattr(task.get_coro(), "cr_frame", None) for task in unwound):
            return  # One has refused to unwind, and must not run on.
        for task in unwound:
            task.cancel()
        for _ in range(_UNWIND_ATTEMPTS * len(unwound)):
            if not self._ready:
                break
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()

    def _inside(self, work: Callable[[], None]) -> None:
        """Make this the running loop, for as long as `work` takes."""
        task = asyncio.current_task(self._outer)
        if task:
            asyncio._leave_task(self._outer, task)
        asyncio._set_running_loop(self)
        self._handled_outside = sys.exception()
        hooks = sys.get_asyncgen_hooks()
        if self._began:
            sys.set_asyncgen_hooks(self._generator_began, self._generator_abandoned)
        try:
            work()
        finally:
            sys.set_asyncgen_hooks(*hooks)
            self._handled_outside = None
            asyncio._set_running_loop(self._outer)
            if task:
                asyncio._enter_task(self._outer, task)

    # What asyncio's futures, tasks, locks and timeouts need of a loop.

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        if self._poked and not self._poked.done():
            self._poked.set_result(None)
        return handle

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        return self._outer.call_soon_threadsafe(lambda: self.call_soon(callback, *args, context=context))

    def time(self) -> float:
        """The seconds from the task's first run to the latest step, item or timer that the function has seen."""
        if self._began and self.logged_time:
            passed = datetime.fromisoformat(self.logged_time) - datetime.fromisoformat(self._began)
            self._seconds = max(self._seconds, passed.total_seconds())
        return self._seconds

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        """This makes asyncio.sleep, wait_for and timeout durable."""
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if when != float("inf"):
            is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
            timer = self._timers[id(handle)] = self._start_timer(when - self.time(), is_sleep)
            timer.add_done_callback(lambda timer: self._fire(handle, timer))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def _fire(self, handle: asyncio.TimerHandle, timer: asyncio.Future[Any]) -> None:
        self._timers.pop(id(handle), None)
        if not timer.cancelled():
            if self._began:
                self._seconds = max(self._seconds, handle.when())
            self._ready.append(handle)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def create_future(self) -> asyncio.Future[Any]:
        future = Promise(loop=self)
        future.serial = self._serial
        self._serial += 1
        return future

    def create_task(self, coro: Any, *, context: Any = None, **options: Any) -> asyncio.Task[Any]:
        context = contextvars.copy_context() if context is None else context
        task = Branch(coro, loop=self, context=context, **options)
        task.serial = self._serial
        self._serial += 1
        if asyncio._get_running_loop() is self:
            task.started_in = self.handled()
        self._tasks.append((task, context))
        return task

    def get_task_factory(self) -> None:  # AnyIO's task groups ask.
        return None

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()
        self._detours.append((future, func, args))
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._closed:
            log.error("%s", context["message"], exc_info=context.get("exception"))

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def _no_io(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("a workflow function cannot do I/O itself, since it is replayed: do that in ctx.step")

    add_reader = add_writer = _no_io  # type: ignore[assignment]
    getaddrinfo = create_connection = create_unix_connection = _no_io
    create_server = sock_connect = subprocess_exec = subprocess_shell = _no_io


def _never(seconds: float, is_sleep: bool) -> asyncio.Future[Any]:
    return asyncio.Future()


async def _closed(generator: Generator) -> None:
    await generator.aclose()


def _unwind(coroutine: Coroutine[Any, Any, Any] | Any) -> None:
    with contextlib.suppress(BaseException):
        for _ in range(_UNWIND_ATTEMPTS):
            coroutine.throw(_Dropped())
