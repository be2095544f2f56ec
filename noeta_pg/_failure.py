"""Exceptions as the log holds them."""

import contextlib
import functools
import json
import logging
import re
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from noeta_pg import _json
from noeta_pg.errors import InvalidArgument, NeedsHuman, StepFailed

_MAX_TEXT = 20_000
_MAX_NAME = 500
_MAX_PARTS = 100
_TOO_MANY_DIGITS = re.compile(r"(?<!\d)\d{1001}")


def describe(error: BaseException) -> dict[str, Any]:
    """Return a record of the exception that can always be stored."""
    if isinstance(error, StepFailed) and hasattr(error, "error"):
        return {key: error.error[key] for key in ("type", "message", "traceback")}
    record = {
        "type": type(error).__name__[:_MAX_NAME],
        "message": _printed(lambda: str(error)),
        "traceback": _printed(lambda: "".join(traceback.format_exception(error))),
    }
    return {"code": "needs_human", **record} if isinstance(error, NeedsHuman) else record


def describe_fully(error: BaseException, with_parts: bool = True, room: int = _MAX_PARTS) -> dict[str, Any]:
    """`describe`, with what `rebuild` needs: the class's ancestry, and those arguments and attributes that are JSON.

    `with_parts` adds what it takes to make an exception whose class has no empty instances, such as a group.
    """
    attributes = {}
    built_in = {name: getattr(error, name) for name in ("errno", "strerror", "filename") if isinstance(error, OSError)}
    for name, value in [*vars(error).items(), *built_in.items(), ("args", error.args)][-50:]:
        with contextlib.suppress(InvalidArgument):
            if isinstance(name, str) and _is_small(_json.dumps({name: value})):
                attributes[name] = value
    classes = [f"{kind.__module__}:{kind.__qualname__}" for kind in type(error).__mro__ if issubclass(kind, Exception)]
    record = {**describe(error), "classes": [path[:_MAX_NAME] for path in classes[:-1]], "attributes": attributes}
    return {**record, "parts": _parts(error, room)} if with_parts else record


def rebuild(record: dict[str, Any]) -> StepFailed:
    """Return the exception that a failed step raises in its workflow, on the first run and on every replay."""
    error, bases = StepFailed(), list[type[Exception]]()
    for base in filter(None, map(_imported, record["classes"])):
        if not isinstance(error, base) and (wider := _step_failed_as([*bases, base], record.get("parts"))) is not None:
            error, bases = wider, [*bases, base]
    if not isinstance(error, BaseExceptionGroup):
        error.args = (record["message"],)
    for name, value in record["attributes"].items():
        with contextlib.suppress(AttributeError, TypeError):
            BaseException.__setattr__(error, name, value)  # A frozen dataclass refuses setattr.
    error.error = record
    return error


def log_error(log: logging.Logger, text: str, error: BaseException | None) -> None:
    with contextlib.suppress(Exception):  # Some exceptions cannot be printed, and their task must end all the same.
        log.error("%s", text, exc_info=None if error is None else (type(error), error, error.__traceback__))


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a text that is too long."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 2) :]}"


def _printed(text_of: Callable[[], str]) -> str:
    try:
        return shorten(text_of(), _MAX_TEXT)
    except BaseException:  # It runs the exception's own code.
        return "(the exception cannot be printed)"


def _is_small(text: str) -> bool:
    """Whether this JSON is sure to be within the kernel's limits."""
    return len(text) <= _MAX_TEXT and text.count("[") + text.count("{") < 200 and not _TOO_MANY_DIGITS.search(text)


def _imported(path: str) -> type[Exception] | None:
    # Nothing is imported on a log's say-so. Code that can catch a class has imported it already.
    module, _, name = path.partition(":")
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def _parts(error: BaseException, room: int) -> dict[str, Any]:
    if isinstance(error, BaseExceptionGroup):
        # If there are too many, each class keeps its first, so that the same `except*` clauses run.
        members = list(error.exceptions if room > 1 else _leaves(error))
        firsts = {id(member) for member in {type(member): member for member in reversed(members)}.values()}
        spare = iter(range(room - len(firsts)))
        kept = [member for member in members if id(member) in firsts or next(spare, None) is not None]
        each = min(room // len(kept), room // 2)
        return {
            "message": shorten(error.message, _MAX_NAME),
            "exceptions": [describe_fully(m, True, each) for m in kept],
        }
    if _is_validation_error(type(error)):
        invalid: Any = error
        lines = [{key: line.get(key) for key in ("type", "loc", "msg", "input", "ctx")} for line in invalid.errors()]
        return {"title": invalid.title, "errors": [_storable(line) for line in lines[:1000]]}
    return {}


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _storable(line: dict[str, Any]) -> dict[str, Any]:
    for key, value in line.items():
        try:
            text = json.dumps(value, default=str, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            text = "null"
        line[key] = json.loads(text) if len(text) <= 1000 and _is_small(text) else None
    return line


def _is_validation_error(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("pydantic_core"), "ValidationError", ()))


def _step_failed_as(bases: list[type[Exception]], parts: dict[str, Any] | None) -> StepFailed | None:
    if issubclass(bases[-1], StopIteration | StopAsyncIteration):  # A future cannot carry these.
        return None
    try:
        kind: Any = type(bases[0].__name__, (StepFailed, *bases), {"__module__": bases[0].__module__})
        error: StepFailed = kind.__new__(kind) if parts is None else _from_parts(kind, parts)
    except Exception:  # A final class, or one that cannot exist without arguments that the log does not have.
        return None
    return error


def _from_parts(kind: Any, parts: dict[str, Any]) -> Any:
    if issubclass(kind, BaseExceptionGroup):
        return BaseExceptionGroup.__new__(kind, parts["message"], [rebuild(each) for each in parts["exceptions"]])
    if _is_validation_error(kind):
        custom = sys.modules["pydantic_core"].PydanticCustomError
        lines = [
            {**line, "type": custom(line["type"], line["msg"] or "", line["ctx"]), "loc": tuple(line["loc"] or ())}
            for line in parts["errors"]
        ]
        return kind.from_exception_data(parts["title"], lines)
    # A `__new__` that is written in Python may ask for arguments. That of the nearest built-in class does not.
    base = kind
    while not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType):
        base = base.__base__
    return base.__new__(kind)
