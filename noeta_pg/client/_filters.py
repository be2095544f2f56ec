"""The one set of filters on tasks: for lists, for `retry_many` and `fork_many`, and for the HTTP API."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypedDict

from noeta_pg._json import Json
from noeta_pg.client._arguments import HasKind, flag, jsonb, kind_of, text
from noeta_pg.errors import InvalidArgument

# By parent, which has an index, and not by root_id, which has none.
IN_TREE = """task_id = any(array(
  with recursive tree as (
    select task_id from noeta.tasks where task_id = %s
    union all
    select unnest(array(select c.task_id from noeta.tasks c where c.parent_id = tree.task_id)) from tree
  )
  select task_id from tree
))"""

_CHOICES = {"status": ("ready", "running", "waiting", "ended"), "outcome": ("completed", "failed", "cancelled")}


class Filters(TypedDict, total=False):
    status: str | None
    outcome: str | None
    kind: str | HasKind | None
    queue: str | None
    stopped: bool | None
    labels: Mapping[str, Json] | None
    parent_id: str | None
    tree: str | None
    step: str | None
    since: datetime | None


def checked(filters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the filters that narrow anything, as the arguments of `conditions`."""
    if unknown := filters.keys() - _FILTERS.keys():
        raise InvalidArgument(f"there is no filter {min(unknown)!r}: use {', '.join(_FILTERS)}")
    values = {name: _FILTERS[name][1](name, value) for name, value in filters.items() if value is not None}
    return {name: value for name, value in values.items() if value is not None}


def conditions(given: Mapping[str, Any]) -> list[str]:
    """Return SQL on `noeta.tasks`, in which each filter's value is a placeholder of its name."""
    return [_FILTERS[name][0].replace("%s", f"%({name})s") for name in given]


def _choice(name: str, value: object) -> object:
    if value not in _CHOICES[name]:
        raise InvalidArgument(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
    return value


def _labels(name: str, value: object) -> str | None:
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{name} must be a dict, not {type(value).__name__}")
    return jsonb("the labels", dict(value) or None)


def _moment(name: str, value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidArgument(f"{name} must be a datetime with a time zone, not {value!r}")
    return value


_FILTERS: dict[str, tuple[str, Callable[[str, Any], object]]] = {
    "status": ("status = %s", _choice),
    "outcome": ("outcome = %s", _choice),
    "kind": ("kind = %s", lambda _, kind: kind_of(kind)),
    "queue": ("queue = %s", text),
    "stopped": ("(stopped is not null) = %s", flag),
    "labels": ("labels @> %s::jsonb", _labels),
    "parent_id": ("parent_id = %s", text),
    "tree": (IN_TREE, text),
    "step": ("error ->> 'step' = %s", text),
    "since": ("(ended_at >= %s or (ended_at is null and created_at >= %s))", _moment),
}
