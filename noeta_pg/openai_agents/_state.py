"""What a conversation carries beside its history: whose turn it is, and the fields of the context that are state.

A step that has a record does not run, so it cannot change the context again. Its record has the fields instead.
"""

import contextlib
import dataclasses
import typing
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

from agents import UserError
from pydantic import BaseModel, TypeAdapter

from noeta_pg.turns import Turn

Json = dict[str, Any]


class State:
    def __init__(self, turn: Turn, names: Sequence[str] | None) -> None:
        self._turn = turn
        self._context = turn.deps
        self._is_checked = names is None
        self._types = {name: _type_of(self._context, name) for name in names or ()}
        self._version = 0
        # Memory moves on during an attempt, each of whose runs must start from the same place.
        kept = turn.memory.get("state", {})
        self._start: Json = kept.get("start" if kept.get("attempt") == turn.attempt_seq else "now", {})
        self._now: Json = {"agent": self._start.get("agent"), "fields": {}}
        self._unnamed = _plain_fields(self._context) if self._is_checked else {}

    @property
    def agent(self) -> str | None:
        """The agent that had the last word, or None for the first."""
        name: str | None = self._now["agent"]
        return name

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """The context outlives the run, and a rewind, so it is left as it was found."""
        found = self._dump()
        self._load(self._start.get("fields", {}))
        try:
            yield
        finally:
            self._load(found)

    def handed_to(self, agent: str) -> None:
        self._now["agent"] = agent
        self._remember()

    def changes(self) -> Json | None:
        """Return what a step that ends now must record."""
        if (fields := self._dump()) == self._now["fields"]:
            return None
        self._version += 1
        self._now["fields"] = fields
        self._remember()
        return {"version": self._version, "fields": fields}

    def replay(self, changes: Json | None) -> None:
        """Steps that ran side by side may come back in another order, so the latest version wins."""
        if changes and changes["version"] > self._version:
            self._version = changes["version"]
            self._load(changes["fields"])
            self._remember()  # A handoff that came before has put the older fields there again.

    def unkept(self) -> list[str]:
        """Return the fields with a change that the next wait, crash or turn would lose."""
        now = _plain_fields(self._context) if self._is_checked else {}
        return sorted(name for name in {*now, *self._unnamed} if now.get(name) != self._unnamed.get(name))

    def objection(self, unkept: list[str]) -> UserError | None:
        if not (unkept and self._is_checked):
            return None
        return UserError(
            f"the run changed its context, which is made anew after each wait: give DurableAgent state={unkept} "
            "to keep these fields with the conversation, or state=[] if they need not last"
        )

    def _remember(self) -> None:
        self._turn.memory["state"] = {"attempt": self._turn.attempt_seq, "start": self._start, "now": self._now}

    def _dump(self) -> Json:
        fields = _fields(self._context)
        return {name: type.dump_python(fields[name], mode="json") for name, type in self._types.items()}

    def _load(self, fields: Json) -> None:
        for name in fields.keys() & self._types.keys():
            value = self._types[name].validate_python(fields[name])
            if isinstance(self._context, MutableMapping):
                self._context[name] = value
            else:
                setattr(self._context, name, value)
        self._now["fields"] = self._dump()


def _fields(context: Any) -> Json:
    if isinstance(context, dict | BaseModel):
        return dict(context)
    if dataclasses.is_dataclass(context):
        return {field.name: getattr(context, field.name, None) for field in dataclasses.fields(context)}
    return {name: value for name, value in getattr(context, "__dict__", {}).items() if not name.startswith("_")}


def _type_of(context: Any, name: str) -> TypeAdapter[Any]:
    if name not in _fields(context):
        raise UserError(f"state names {name!r}, which is not a field of the context that deps made")
    if isinstance(context, BaseModel) and name in type(context).model_fields:
        return TypeAdapter(type(context).model_fields[name].annotation or Any)
    return TypeAdapter(typing.get_type_hints(type(context)).get(name, Any))


def _plain_fields(context: Any) -> Json:
    return {str(name): _data(value, 8) for name, value in _fields(context).items()}


def _data(value: Any, depth: int) -> Any:
    """Return a copy of what is data in a value. A client or a pool counts only as itself, whatever goes on in it."""
    if isinstance(value, float):
        return repr(value)  # NaN differs from itself.
    if isinstance(value, str | int | None):
        return value
    if depth and isinstance(value, list | tuple | set):
        return [_data(each, depth - 1) for each in value]
    if depth and (isinstance(value, dict | BaseModel) or dataclasses.is_dataclass(value)):
        return {name: _data(each, depth - 1) for name, each in _fields(value).items()}
    return id(value)
