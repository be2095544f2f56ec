"""The handler that runs a workflow function."""

import functools
import inspect
import marshal
import sys
from collections.abc import Callable, Coroutine, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from noeta_pg import _types
from noeta_pg._handler import Event, Handler
from noeta_pg._repeatable import repeatable_until_it_appends
from noeta_pg.errors import StepFailed, TaskFailed, WaitTimeout
from noeta_pg.worker import Claim
from noeta_pg.workflow import _ending, _journal
from noeta_pg.workflow._context import Context
from noeta_pg.workflow._driver import Driver
from noeta_pg.workflow._inbox import Inbox
from noeta_pg.workflow._journal import Entry
from noeta_pg.workflow._records import iso
from noeta_pg.workflow._replay import CodeChanged, Replay
from noeta_pg.workflow._stored import Stored
from noeta_pg.workflow._values import Values

WorkflowFunction = Callable[..., Coroutine[Any, Any, Any]]

if TYPE_CHECKING:  # The defaults keep a bare `Workflow` a whole annotation. Python has them from 3.13.
    import typing_extensions

    In = typing_extensions.TypeVar("In", default=Any)
    Out = typing_extensions.TypeVar("Out", default=Any)
else:
    In, Out = TypeVar("In"), TypeVar("Out")

# Past this, a second copy of the results costs more than it saves.
_MAX_SNAPSHOT = 500_000
_MAX_SNAPSHOT_ENTRIES = 20_000  # More would not fit, and finding that out takes ever longer.


class Workflow(Handler[list[Entry]], Generic[In, Out]):
    """Its state is the journal: the log's events, with each taken item as an entry of its own."""

    has_turns = False
    snapshot_version = "journal 2"
    snapshot_every = 200
    _may_linger = True

    def __init__(
        self, function: Callable[..., Coroutine[Any, Any, Out]], kind: str | None = None, *, typed: bool = False
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"a workflow must be an `async def` function, and {function!r} is not")
        self.kind = kind or function.__name__
        self.__doc__ = function.__doc__
        self._function = function
        self._takes_input = _accepts(function, 2)
        self._needs_input = not _accepts(function, 1)
        if self._needs_input and not self._takes_input:
            raise TypeError(f"workflow {self.kind} must take (ctx) or (ctx, input)")
        self._typed = typed
        if typed:
            _types.require_pydantic()

    # Made at first use, since an annotation may name a class that is defined further down.
    @functools.cached_property
    def _input_shape(self) -> _types.Shape | None:
        return _types.parameter_shape(self._function, 1) if self._typed else None

    @functools.cached_property
    def _result_shape(self) -> _types.Shape | None:
        return _types.result_shape(self._function) if self._typed else None

    def initial(self) -> list[Entry]:
        return []

    fold = staticmethod(_journal.extend)  # type: ignore[assignment]

    def dump(self, state: list[Entry]) -> list[list[Any]] | None:
        """One row is quicker to read than thousands."""
        if len(state) > _MAX_SNAPSHOT_ENTRIES:
            return None
        entries = _journal.compacted(state)
        return entries if len(marshal.dumps(entries)) <= _MAX_SNAPSHOT else None

    @repeatable_until_it_appends
    async def step(self, state: list[Entry], claim: Claim) -> None:
        if not (driver := claim.local.pop(Driver, None)):
            begin = functools.partial(self._replay, state, Stored(claim.task_id, claim._read), claim.now)
            driver = Driver(await begin(None), begin, state, claim, self._may_linger)
        await driver.run()

    def _replays(self, events: Iterable[Event]) -> bool:
        """Whether a task with this log runs this code."""
        return True

    async def _misfit(self, stored: Stored, events: Iterable[Event]) -> str | None:
        """Replay a log, from its start or its last restart, with no effect. Return why this code would stop it, or
        fail it at once. Code that waits for something outside its task makes this wait too.
        """
        journal = functools.reduce(self.fold, events, self.initial())
        replay = await self._replay(journal, stored, lambda: datetime.now(UTC), None)
        replay.is_rehearsal = True
        try:
            await replay.catch_up()
            while not (replay.main.done() or replay.open.all or replay.winding.cancel):
                await replay.loop.poked()
                await replay.catch_up()
            error = None if replay.winding.cancel else _ending._error_of(replay)
        except CodeChanged as change:
            return str(change)
        finally:
            replay.drop()
        last, data = journal[-1]
        if error is None or (last == "TaskEnded" and data["outcome"] != "completed"):
            return None
        if last not in ("Waited", "TaskEnded") and isinstance(error, StepFailed | TaskFailed | WaitTimeout):
            return None  # The log was read between a failure and the end that it leads to, with any code.
        return f"the code fails it with {type(error).__name__}: {error}"

    async def _replay(
        self, journal: list[Entry], stored: Stored, now: Callable[[], datetime], inbox: Inbox | None
    ) -> Replay:
        if inbox is None:
            inbox = Inbox()
            if spans := journal[0][1].get("unread"):
                inbox.carry(spans, stored.unread)
        replay = Replay(journal, lambda: iso(now()), inbox)
        values = Values(replay, stored, self._typed)
        ctx = Context(replay, stored.task_id, values, self)
        replay.start(self._call_typed(ctx, values, replay.input()) if self._typed else self._call(ctx, replay.input()))
        return replay

    async def _call_typed(self, ctx: Context, values: Values, input: Any) -> Any:
        result_shape = self._result_shape  # A bad annotation fails the task before any effect.
        if self._input_shape and (self._needs_input or input is not None):
            input = await values.input(self._input_shape, input)
        return values.dump(await self._call(ctx, input), "the task's result", result_shape)

    def _call(self, ctx: Context, input: Any) -> Coroutine[Any, Any, Any]:
        if self._needs_input or (self._takes_input and input is not None):
            return self._function(ctx, input)
        return self._function(ctx)


def _accepts(function: WorkflowFunction, count: int) -> bool:
    if sys.version_info >= (3, 14):  # It would evaluate the annotations, which may be for the type checker alone.
        from annotationlib import Format

        signature = inspect.signature(function, annotation_format=Format.STRING)
    else:
        signature = inspect.signature(function)
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
