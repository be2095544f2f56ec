"""Python values as the filters of `noeta.find`, which says what each means."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypedDict

from noeta_pg._json import Json
from noeta_pg.client import _tenants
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
    search: str | None
    tenant: str | None
    active_since: datetime | None
    active_before: datetime | None


def checked(filters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the filters that narrow anything, as JSON values."""
    if unknown := filters.keys() - _FILTERS.keys():
        raise InvalidArgument(f"there is no filter {min(unknown)!r}: use {', '.join(_FILTERS)}")
    values = {name: _FILTERS[name](name, value) for name, value in filters.items() if value is not None}
    return {name: value for name, value in values.items() if value is not None}


def as_json(filters: Mapping[str, Any]) -> str | None:
    return jsonb("the filters", checked(filters))


def _choice(name: str, value: object) -> object:
    if value not in _CHOICES[name]:
        raise InvalidArgument(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
    return value


def _labels(name: str, value: object) -> Json:
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{name} must be a dict, not {type(value).__name__}")
    return dict(value) or None


def _moment(name: str, value: object) -> str:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidArgument(f"{name} must be a datetime with a time zone, not {value!r}")
    return value.isoformat()


_FILTERS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(["status", "outcome"], _choice),
    "kind": lambda _, kind: kind_of(kind),
    **dict.fromkeys(["queue", "parent_id", "tree", "step"], text),
    "tenant": lambda _, tenant: _tenants.checked(tenant),
    "stopped": flag,
    "labels": _labels,
    "search": lambda name, value: (text(name, value) or "").strip() or None,
    **dict.fromkeys(["since", "active_since", "active_before"], _moment),
}
