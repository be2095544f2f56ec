"""A call's input as a person is shown it, and the way back from that to the input.

Parsing the model's arguments twice need not give the same input: defaults change with a deploy, or come from a
factory, and validators look things up.
"""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any, Protocol

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

Json = dict[str, Any]

_ANY: TypeAdapter[Any] = TypeAdapter(Any)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Parser(Protocol):
    """As much of a tool as it takes to restore its input."""

    schema: Json

    def parse(self, arguments: str) -> Json: ...


def show(input: Json) -> Json:
    """Return the input as JSON data, with nothing in it that differs between processes."""
    data = to_jsonable_python(input, inf_nan_mode="strings", bytes_mode="base64", fallback=_repr)
    shown: Json = _with_sets_sorted(data, _ANY.dump_python(input, by_alias=True, warnings=False))
    return shown


def same(one: Any, other: Any) -> bool:
    """Unlike ==, this tells 1 from true."""
    return canonical(one) == canonical(other)


def restore(tool: Parser, arguments: str, input: Json, shown: Json, show: Callable[[Json], Json] = show) -> Json | None:
    """Return an input that looks as `shown` does, or None if the tool no longer makes one. `input` is today's."""
    with contextlib.suppress(Exception):
        if same(now := show(input), shown):
            return input
        given = json.loads(arguments)
        if len(shown) == 1 and (only := next(iter(shown))) not in tool.schema.get("properties", shown):
            # The model is offered the fields of a function's only parameter, and not that parameter.
            amended = _amended(given, now[only], shown[only])
        else:
            amended = _amended(given, now, shown)
        if same(show(input := tool.parse(json.dumps(amended))), shown):
            return input
    return None


def _amended(given: Any, now: Any, shown: Any) -> Any:
    """Spell out only what has changed. The rest may not be fit to parse: a secret is shown as asterisks."""
    if same(now, shown):
        return given
    if isinstance(now, dict) and isinstance(shown, dict):
        given = given if isinstance(given, dict) else {}
        changed = [key for key in shown if key not in now or not same(now[key], shown[key])]
        return given | {key: _amended(given.get(key), now.get(key), shown[key]) for key in changed}
    if all(isinstance(items, list) and len(items) == len(shown) for items in (shown, now, given)):
        return list(map(_amended, given, now, shown))
    return shown


def _with_sets_sorted(data: Any, value: Any) -> Any:
    """`value` is the same as `data`, but in Python's types, which tell a set from a list."""
    if isinstance(data, dict) and isinstance(value, dict) and len(data) == len(value):
        return dict(zip(data, map(_with_sets_sorted, data.values(), value.values()), strict=True))
    if isinstance(data, list) and isinstance(value, set | frozenset):
        return sorted(data, key=canonical)
    if isinstance(data, list) and isinstance(value, list | tuple) and len(data) == len(value):
        return list(map(_with_sets_sorted, data, value))
    return data


def _repr(value: object) -> str:
    return _ADDRESS.sub("", repr(value))


def canonical(data: Any) -> str:
    return json.dumps(data, sort_keys=True, default=_repr)
