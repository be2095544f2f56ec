"""The handler that runs a workflow function."""

import inspect
import marshal
import sys
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from noeta_pg import _types
from noeta_pg._handler import Handler
from noeta_pg._repeatable import repeatable_until_it_appends
from noeta_pg.worker import Claim
from noeta_pg.workflow import _journal
from noeta_pg.workflow._context import Context
from noeta_pg.workflow._driver import Driver
from noeta_pg.workflow._journal import Entry
from noeta_pg.workflow._records import iso
from noeta_pg.workflow._replay import Replay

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
    snapshot_version = "journal 1"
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
    @cached_property
    def input_shape(self) -> _types.Shape | None:
        return _types.parameter_shape(self._function, 1) if self._typed else None

    @cached_property
    def result_shape(self) -> _types.Shape | None:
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
        await (claim.local.pop(Driver, None) or Driver(self._replay, state, claim, self._may_linger)).run()

    def _replay(self, state: list[Entry], claim: Claim) -> Replay:
        replay = Replay(state, lambda: iso(claim.now()))
        replay.start(self._call(Context(replay, claim.task_id), replay.input()))
        return replay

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
