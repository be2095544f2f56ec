"""Python values as the kernel's arguments."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol
from uuid import UUID

from noeta_pg import _json
from noeta_pg._types import Shape, TaskId, plain, shape_of
from noeta_pg.client import _tenants
from noeta_pg.client._records import TranscriptEntry
from noeta_pg.errors import InvalidArgument


class HasKind(Protocol):
    """A workflow, an agent or any other handler."""

    @property
    def kind(self) -> str: ...


class InputDoesNotFit:
    """What a type checker takes `start` to return for a wrong input. It would otherwise see just another HasKind."""


def text(what: str, value: object) -> str | None:
    if isinstance(value, str):
        return _json.clean(value)
    if isinstance(value, UUID):
        return str(value)
    if value is not None:
        raise InvalidArgument(f"{what} must be a string, not {type(value).__name__}")
    return None


def flag(what: str, value: object) -> bool | None:
    if not isinstance(value, bool | None):
        raise InvalidArgument(f"{what} must be True or False, not {value!r}")
    return value


def count(what: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 <= value < 2**63:
        raise InvalidArgument(f"{what} must be a whole number from 0 to 2^63 - 1, not {value!r}")
    return value


def seconds(what: str, value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, int | float) or math.isnan(value):
        raise InvalidArgument(f"{what} must be a number of seconds or a timedelta, not {value!r}")
    return value


def moment(what: str, value: object) -> datetime:
    if not isinstance(value, datetime):
        raise InvalidArgument(f"{what} must be a datetime, not {type(value).__name__}")
    if value.utcoffset() is None:
        raise InvalidArgument(f"{what} needs a time zone, and {value} has none")
    return value


def jsonb(what: str, value: _json.Json) -> str | None:
    return None if value is None else _json.dumps(value, what)


def payload(what: str, value: Any) -> str | None:
    """As `jsonb`, for a user's own value, which may hold models, times and the like."""
    try:
        return jsonb(what, value)
    except InvalidArgument:
        pass
    return jsonb(what, as_data(what, value))


def as_data(what: str, value: Any) -> _json.Json:
    return plain(value, what, sets=False)  # As 0.1.0 did, the client refuses a set that no annotation describes.


def input_for(kind: Any, input: Any) -> Any:
    """Check and write a typed workflow's input. Any other is left as it is."""
    shape: Shape | None = getattr(kind, "_input_shape", None)
    if shape is None or (input is None and not kind._needs_input):
        return input
    return shape.dump(input, f"the input of {kind.kind}")


def shape_of_result(task_id: object, of: object) -> Shape | None:
    if of is None:
        return task_id._shape if isinstance(task_id, TaskId) else None
    if isinstance(of, str):
        raise InvalidArgument(f"type must be a workflow or a type, not the string {of!r}")
    if not isinstance(of, type) and isinstance(getattr(of, "kind", None), str):
        return getattr(of, "_result_shape", None)
    return shape_of(of)


def kind_of(kind: object) -> str | None:
    return text("kind", getattr(kind, "kind", kind))


def start_options(options: Any) -> Any:
    """Spell out what JSON has no type for. Whatever else is wrong with the options is for the kernel to refuse."""
    if not isinstance(options, Mapping):
        return options
    spelt = dict(options)
    if isinstance(start_at := options.get("start_at"), datetime):
        spelt["start_at"] = moment("start_at", start_at).astimezone(UTC).isoformat()
    if isinstance(timeout := options.get("timeout"), timedelta):
        spelt["timeout"] = timeout.total_seconds()
    if options.get("tenant") is not None:
        spelt["tenant"] = _tenants.checked(options["tenant"])
    if options.get("context") is not None:
        spelt["context"] = as_data("the context", options["context"])
    if isinstance(options.get("unique_key"), UUID):
        spelt["unique_key"] = str(options["unique_key"])
    if options.get("history") is not None:
        spelt["history"] = _history(options["history"])
    return spelt


def _history(given: object) -> _json.Json:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidArgument(f"history must be a list of messages, not {type(given).__name__}")
    entries = [
        {"role": said.role, "text": said.text, "data": said.data} if isinstance(said, TranscriptEntry) else said
        for said in given
    ]
    return as_data("the history", entries)


def entry(what: str, given: object) -> dict[str, Any]:
    """One element of a batch. It is copied, since a generator may yield the same dict again, changed."""
    if type(given) is dict and isinstance(given.get("task_id", ""), str):
        return given.copy()
    if not isinstance(given, Mapping):
        raise InvalidArgument(f"each of the {what} must be a dict, not {type(given).__name__}")
    return {**given, "task_id": text("task_id", given.get("task_id"))}


def task_entry(given: object) -> dict[str, Any]:
    task = entry("tasks", given)
    if isinstance(task.get("kind"), str) and "options" not in task:
        return task
    if getattr(task.get("kind"), "_input_shape", None):
        task["input"] = input_for(task["kind"], task.get("input"))
    return {**task, "kind": kind_of(task.get("kind")), "options": start_options(task.get("options"))}
