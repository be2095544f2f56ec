"""What a run needs of its task: records, and people. A turn is one sort of engine, and a workflow is the other."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ModelAPIError, ModelHTTPError, ToolCallPart
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import (
    DurableOperationId,
    ModelCompactMessagesId,
    ModelCountTokensId,
    ModelRequestId,
    ToolsetCallToolId,
)

from noeta_pg import InvalidArgument
from noeta_pg.pydantic_ai import _shown

Json = dict[str, Any]

_in_units_of: ContextVar[tuple["Engine", ...]] = ContextVar("noeta_pg.in_units_of", default=())


@dataclass(frozen=True)
class Unit:
    """A piece of work that Pydantic AI wants recorded. Its `body` returns JSON data."""

    id: DurableOperationId
    name: str
    body: Callable[[], Awaitable[object]]
    is_effect: bool

    @property
    def is_call(self) -> bool:
        return isinstance(self.id, ToolsetCallToolId)

    @property
    def calls_provider(self) -> bool:
        return isinstance(self.id, ModelRequestId | ModelCountTokensId | ModelCompactMessagesId)

    def supplied(self, result: Any) -> Json:
        """Return what the body would have, for a result that an operator gave."""
        if not self.is_call:
            raise InvalidArgument(f'only a tool\'s result can be supplied, and "{self.name}" is not a tool')
        return {"kind": "tool_content_result", "result": result}  # A CallToolResult, as JSON_CODEC writes it.


class Engine(ABC):
    """Serves one run. An answer to an approval has `decision`, `data` and `always`, and may have `is_standing`."""

    replaces_sdk_retries = True
    #: If there is one, replies are streamed to it, from within their steps.
    listener: EventStreamHandler[Any] | None = None

    @property
    def is_in_unit(self) -> bool:
        """In one of its own. A delegate runs in a unit of its parent's, and has units of its own."""
        return self in _in_units_of.get()

    @contextlib.contextmanager
    def in_unit(self) -> Iterator[None]:
        token = _in_units_of.set((*_in_units_of.get(), self))
        try:
            yield
        finally:
            _in_units_of.reset(token)

    def show(self, arguments: Json) -> Json:
        """Return them as the log will give them back."""
        return _shown.show(arguments)

    def heeds(self, answer: Json) -> bool:
        """Whether an edit or a note in this answer counts."""
        return True

    async def approve_first(self, call: ToolCallPart, prompt: str, detail: Json, arguments: Json) -> tuple[Json, Json]:
        """Return the answer to a call's first request, and the arguments that it showed."""
        shown = await self.keep(call, "arguments", arguments)
        return await self.approve(call, prompt, {**detail, "arguments": shown}), shown

    async def approve_again(self, call: ToolCallPart, prompt: str, detail: Json) -> Json:
        """Ask about arguments that have changed since they were approved. An earlier `always` does not allow them."""
        return await self.approve(call, prompt, detail)

    @abstractmethod
    async def record(self, unit: Unit) -> object:
        """Return what its body returned, now or in an earlier run. The body must run `in_unit`."""

    @abstractmethod
    async def keep(self, call: ToolCallPart, what: str, value: Json) -> Json:
        """Return the value that was given at this point the first time."""

    @abstractmethod
    async def approve(self, call: ToolCallPart, prompt: str, detail: Json) -> Json: ...

    @abstractmethod
    async def result(self, call: ToolCallPart, prompt: str, detail: Json) -> Any:
        """Ask for the result of a deferred call."""


def restore_http_class(error: Exception) -> None:
    """An HTTP error bears the name of its category, such as ModelRateLimitError, so the log gives back only that."""
    if isinstance(error, ModelAPIError) and hasattr(error, "status_code") and not isinstance(error, ModelHTTPError):
        error.__class__ = type(type(error).__name__, (type(error), ModelHTTPError), {})
