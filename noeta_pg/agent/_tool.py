"""Tools: the interface, and the decorator that makes one of a typed function."""

import dataclasses
import functools
import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import timedelta
from enum import Enum
from typing import Any, ForwardRef, overload

import pydantic_ai
from pydantic import BaseModel, ValidationError

from noeta_pg._durations import duration
from noeta_pg._steps import call
from noeta_pg.agent._context import PluginContext, ToolContext
from noeta_pg.agent._deps import signature, with_context
from noeta_pg.agent._parking import Outcome, ToolOutput, read_answer
from noeta_pg.agent._state import Json

Function = Callable[..., Any]

#: What `recover` returns when it knows that the interrupted call did not take effect.
RUN_AGAIN = Enum("Recovery", "RUN_AGAIN").RUN_AGAIN  # type: ignore[attr-defined]


class Tool(ABC):
    """Something that a model can call. `tool` makes one of a function; subclass this if you have a JSON Schema."""

    name: str
    description: str = ""
    schema: Json
    #: Running it twice does no harm, so a crash needs no person.
    retry_safe: bool = False
    #: Its calls may run together with those next to them in a reply, if their tools are parallel too.
    parallel: bool = False
    approval_timeout: timedelta | None = None
    #: The name of a function's only parameter, if the model is offered that parameter's fields in its place.
    _only_parameter: str | None = None

    @property
    def can_recover(self) -> bool:
        return type(self).recover is not Tool.recover

    @property
    def _resumes(self) -> bool:
        """Whether any code of its own sees the input after a park."""
        return type(self).resume is not Tool.resume

    def parse(self, arguments: str) -> Json:
        """Return the input for the model's JSON text. What this raises is shown to the model."""
        input = json.loads(arguments)
        if not isinstance(input, dict):
            raise ValueError("they must be a JSON object")
        return input

    async def needs_approval(self, input: Json) -> bool | str:
        """Return whether a person must allow this call. A text means yes, and is the prompt.

        An override that has a parameter named `ctx` gets the context there.
        """
        return False

    async def _needs_approval(self, input: Json, ctx: PluginContext) -> bool | str:
        needed: bool | str = await with_context(self.needs_approval, [input], ctx)()
        return needed

    @abstractmethod
    async def run(self, input: Json, ctx: ToolContext) -> Any:
        """Return the result, a ToolOutput or a Park."""

    async def resume(self, input: Json, ctx: ToolContext, outcome: Outcome) -> Any:
        """Go on after a park, and return what `run` could. By default the result is whatever woke it."""
        if outcome.timed_out:
            return ToolOutput("Nothing came in time.", error=True)
        if outcome.on == "question":
            return read_answer(outcome)
        wanted = ("decision", "name", "data", "child_id", "status", "result", "error")
        return [{key: item[key] for key in wanted if item.get(key) is not None} for item in outcome.items] or None

    async def recover(self, input: Json, ctx: ToolContext) -> Any:
        """After a crash, look the call up by `ctx.idempotency_key`. Return its result, RUN_AGAIN, or None if unsure."""
        return None


class _FunctionTool(Tool):
    def __init__(
        self,
        function: Function,
        name: str | None = None,
        description: str | None = None,
        approval: bool | str | Function = False,
        approval_timeout: float | timedelta | None = None,
        retry_safe: bool = False,
        resume: Function | None = None,
        recover: Function | None = None,
        parallel: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(f"a tool is made of a function, not {function!r}")
        self.name = name or str(getattr(function, "__name__", ""))
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"providers take tool names of 1 to 64 ASCII letters, digits, _ and -, not {self.name!r}")
        self.retry_safe, self.parallel = retry_safe, parallel
        self.approval_timeout = None if approval_timeout is None else duration(approval_timeout)
        self._function, self._approval, self._resume, self._recover = function, approval, resume, recover

        parameters = signature(function).parameters.values()
        if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
            raise TypeError(f"tool {self.name} must take all its arguments by name")
        self._wants_context = [p.name for p in parameters if _is_context(p)]
        described = pydantic_ai.Tool(_without(function, self._wants_context), takes_ctx=False, name=self.name)
        self.description = description or described.description or ""
        self.schema = described.function_schema.json_schema
        self._validator = described.function_schema.validator
        self._only_parameter = described.function_schema.single_arg_name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @property
    def can_recover(self) -> bool:
        return self._recover is not None

    @property
    def _resumes(self) -> bool:
        return self._resume is not None

    def parse(self, arguments: str) -> Json:
        try:
            input: Json = _unrolled(self._validator.validate_json(arguments), {})
        except ValidationError as error:
            problems = [": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"]])) for e in error.errors()]
            raise ValueError("; ".join(problems)) from None
        return input

    async def needs_approval(self, input: Json) -> bool | str:
        return await self._needs_approval(input, None)

    async def _needs_approval(self, input: Json, ctx: Any) -> bool | str:
        if not callable(self._approval):
            return self._approval
        needed: bool | str = await call(with_context(self._approval, [input], ctx))
        return needed

    async def run(self, input: Json, ctx: ToolContext) -> Any:
        return await call(self._function, **input | dict.fromkeys(self._wants_context, ctx))

    async def resume(self, input: Json, ctx: ToolContext, outcome: Outcome) -> Any:
        return await call(self._resume or super().resume, input, ctx, outcome)

    async def recover(self, input: Json, ctx: ToolContext) -> Any:
        return await call(self._recover or super().recover, input, ctx)


@overload
def tool(function: Function, /, **options: Any) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | str | Function = False,
    approval_timeout: float | timedelta | None = None,
    retry_safe: bool = False,
    resume: Function | None = None,
    recover: Function | None = None,
    parallel: bool = False,
) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **options: Any) -> Any:
    """Make a tool of a function, sync or async. Its signature and docstring are what the model sees.

    A parameter named `ctx`, or annotated ToolContext, gets the context. `approval` is True, a prompt, or a function
    of `input`, `ctx` or both that returns either or False. `resume(input, ctx, outcome)`, `recover(input, ctx)` and
    `parallel` are as on Tool.
    """
    return functools.partial(_FunctionTool, **options) if function is None else _FunctionTool(function, **options)


def _unrolled(value: Any, seen: dict[int, Any]) -> Any:
    """Pydantic makes an iterator of an Iterable. Showing that would use it up, and leave the function nothing."""
    if type(value).__name__ == "ValidatorIterator":
        return [_unrolled(item, seen) for item in value]
    if type(value) is tuple:
        return tuple(_unrolled(item, seen) for item in value)
    if id(value) not in seen:  # What a validator has looked up may have cycles.
        seen[id(value)] = value
        if type(value) in (list, dict):
            for key in range(len(value)) if type(value) is list else list(value):
                value[key] = _unrolled(value[key], seen)
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            _unrolled(getattr(value, "__dict__", None), seen)
    return value


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    written = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
    is_named = isinstance(written, str) and written.strip("'\"").rpartition(".")[2] == "ToolContext"
    return parameter.name == "ctx" or annotation is ToolContext or is_named


def _without(function: Function, names: list[str]) -> Function:
    """Return a stand-in that has the function's docstring and signature, less some parameters."""

    @functools.wraps(function)
    def described() -> None: ...

    whole = signature(function)
    kept = [parameter for parameter in whole.parameters.values() if parameter.name not in names]
    described.__signature__ = whole.replace(parameters=kept, return_annotation=whole.empty)  # type: ignore[attr-defined]
    described.__annotations__ = {p.name: p.annotation for p in kept if p.annotation is not p.empty}
    return described
