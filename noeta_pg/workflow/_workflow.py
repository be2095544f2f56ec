"""The handler that runs a workflow function."""

import inspect
import marshal
from collections.abc import Callable, Coroutine
from typing import Any

from noeta_pg._handler import Event, Handler
from noeta_pg.worker import Claim
from noeta_pg.workflow._context import Context
from noeta_pg.workflow._driver import Driver
from noeta_pg.workflow._replay import Entry, Replay

WorkflowFunction = Callable[..., Coroutine[Any, Any, Any]]

# Past this, a second copy of the results costs more than it saves.
_MAX_SNAPSHOT = 500_000


class Workflow(Handler[list[Entry]]):
    """Its state is the journal: the log's events, with each taken item as an entry of its own."""

    has_turns = False
    snapshot_version = "journal 1"
    snapshot_every = 200

    def __init__(self, function: WorkflowFunction, kind: str | None = None) -> None:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"a workflow must be an `async def` function, and {function!r} is not")
        self.kind = kind or function.__name__
        self.__doc__ = function.__doc__
        self._function = function
        self._takes_input = _accepts(function, 2)
        self._needs_input = not _accepts(function, 1)
        if self._needs_input and not self._takes_input:
            raise TypeError(f"workflow {self.kind} must take (ctx) or (ctx, input)")

    def initial(self) -> list[Entry]:
        return []

    def fold(self, state: list[Entry], event: Event) -> list[Entry]:
        if event.type == "InputTaken":
            state.extend((item["type"], item) for item in event.data["items"])
        elif event.type not in ("Waiting", "TaskWoken"):
            state.append((event.type, event.data))
        return state

    def dump(self, state: list[Entry]) -> list[list[Any]] | None:
        """One row is quicker to read than thousands, and a step that succeeded at once needs only its result."""
        entries: list[list[Any]] = []
        for kind, data in state:
            if kind == "StepFinished" and "result" in data and _is_start_of(entries[-1], data):
                entries.pop()
            entries.append([kind, data])
        return entries if len(marshal.dumps(entries)) <= _MAX_SNAPSHOT else None

    async def step(self, state: list[Entry], claim: Claim) -> None:
        replay = Replay(state)
        try:
            replay.start(self._call(Context(replay, claim.task_id), replay.input()))
            await Driver(replay, claim).run()
        finally:
            replay.drop()

    def _call(self, ctx: Context, input: Any) -> Coroutine[Any, Any, Any]:
        if self._needs_input or (self._takes_input and input is not None):
            return self._function(ctx, input)
        return self._function(ctx)


def _is_start_of(entry: list[Any], finished: dict[str, Any]) -> bool:
    return bool(entry[0] == "StepStarted" and entry[1]["op"] == finished["op"])


def _accepts(function: WorkflowFunction, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True
