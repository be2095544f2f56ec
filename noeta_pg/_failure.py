"""Exceptions as the log holds them."""

import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

from noeta_pg import _json
from noeta_pg.errors import InvalidArgument, NeedsHuman, StepFailed

_MAX_TEXT = 20_000
_MAX_NAME = 500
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


def describe_fully(error: BaseException) -> dict[str, Any]:
    """`describe`, with what `rebuild` needs: the class's ancestry, and those arguments and attributes that are JSON."""
    attributes = {}
    built_in = {name: getattr(error, name) for name in ("errno", "strerror", "filename") if isinstance(error, OSError)}
    for name, value in [*vars(error).items(), *built_in.items(), ("args", error.args)][-50:]:
        with contextlib.suppress(InvalidArgument):
            if isinstance(name, str) and _is_small(_json.dumps({name: value})):
                attributes[name] = value
    classes = [f"{kind.__module__}:{kind.__qualname__}" for kind in type(error).__mro__ if issubclass(kind, Exception)]
    return {**describe(error), "classes": [path[:_MAX_NAME] for path in classes[:-1]], "attributes": attributes}


def rebuild(record: dict[str, Any]) -> StepFailed:
    """Return the exception that a failed step raises in its workflow, on the first run and on every replay."""
    kind, bases = StepFailed, list[type[Exception]]()
    for base in filter(None, map(_imported, record["classes"])):
        if not issubclass(kind, base) and (wider := _step_failed_as(*bases, base)):
            kind, bases = wider, [*bases, base]
    error = kind.__new__(kind)
    error.args = (record["message"],)
    for name, value in record["attributes"].items():
        with contextlib.suppress(AttributeError, TypeError):
            BaseException.__setattr__(error, name, value)  # A frozen dataclass refuses setattr.
    error.error = record
    return error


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


def _step_failed_as(*bases: type[Exception]) -> type[StepFailed] | None:
    if issubclass(bases[-1], StopIteration | StopAsyncIteration):  # A future cannot carry these.
        return None
    try:
        kind: type[StepFailed] = type(bases[0].__name__, (StepFailed, *bases), {"__module__": bases[0].__module__})
        kind.__new__(kind)
    except Exception:  # A final class, or one that cannot exist without its arguments.
        return None
    return kind
