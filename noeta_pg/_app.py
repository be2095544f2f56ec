"""The kinds of task that a program can run."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar, overload

from noeta_pg._handler import Handler
from noeta_pg._types import require_pydantic
from noeta_pg.client._arguments import HasKind
from noeta_pg.client._plan import Query
from noeta_pg.client._schedules import declaration
from noeta_pg.workflow import Context
from noeta_pg.workflow._workflow import Workflow, WorkflowFunction

_H = TypeVar("_H", bound=Handler[Any])
_In = TypeVar("_In")
_Out = TypeVar("_Out")


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[[Context, _In], Coroutine[Any, Any, _Out]], /) -> Workflow[_In, _Out]: ...
    @overload
    def __call__(self, function: Callable[[Context], Coroutine[Any, Any, _Out]], /) -> Workflow[None, _Out]: ...


class App:
    """A set of handlers, by kind. A worker claims these kinds and no others.

    With `typed`, the values of its workflows are checked, stored and read back by their annotations.
    """

    def __init__(self, *, typed: bool = False) -> None:
        if typed:
            require_pydantic()
        self._typed = typed
        self.handlers: dict[str, Handler[Any]] = {}
        self._schedules: dict[tuple[str, str], Query] = {}

    def add(self, handler: _H) -> _H:
        """Register a handler, such as an agent, with those that it needs, and return it."""
        if not isinstance(handler, Handler) or not getattr(handler, "kind", None):
            raise TypeError(f"app.add takes an instance of Handler that has a kind, not {handler!r}")
        if self.handlers.get(handler.kind) is handler:
            return handler
        if handler.kind in self.handlers:
            raise ValueError(f"this app already has a handler of kind {handler.kind!r}")
        self.handlers[handler.kind] = handler
        for needed in handler.needs:
            self.add(needed)
        return handler

    @overload
    def workflow(self, function: Callable[[Context, _In], Coroutine[Any, Any, _Out]], /) -> Workflow[_In, _Out]: ...
    @overload
    def workflow(self, function: Callable[[Context], Coroutine[Any, Any, _Out]], /) -> Workflow[None, _Out]: ...
    @overload
    def workflow(self, /, *, kind: str | None = None) -> _Decorator: ...
    def workflow(self, function: WorkflowFunction | None = None, /, *, kind: str | None = None) -> Any:
        """Register `async def name(ctx, input)` as a workflow. Its kind is its name, unless `kind` is given."""
        if function is None:
            return lambda function: self.add(Workflow(function, kind, typed=self._typed))
        return self.add(Workflow(function, kind, typed=self._typed))

    def schedule(
        self,
        name: str,
        kind: str | HasKind,
        *,
        cron: str,
        timezone: str = "UTC",
        input: Any = None,
        queue: str = "default",
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Have each worker of this app set a schedule as it starts. The arguments are those of `Client.schedule`."""
        handler = self.handlers.get(kind, kind) if isinstance(kind, str) else kind
        query = declaration(name, handler, cron, timezone, input, queue, options)
        key = name, repr(options.get("tenant") if isinstance(options, Mapping) else None)
        if key in self._schedules:
            raise ValueError(f"this app already has a schedule named {name!r}")
        self._schedules[key] = query
