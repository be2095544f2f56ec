"""A call that a person has allowed with other arguments."""

import json
from typing import Any

from noeta_pg._handler import Event
from noeta_pg.agent import _shown
from noeta_pg.agent._shown import same
from noeta_pg.agent._state import Call, Json
from noeta_pg.agent._tool import Tool

#: How Pydantic shows a secret.
_MASK = "**********"


def edited(call: Call, tool: Tool) -> Event:
    """Return the record that puts the edit in the place of the model's arguments. Raise if it is not valid."""
    assert call.edit is not None
    assert call.held_to is not None
    assert call.approved
    given, before, edit = (
        _as_offered(tool, each) for each in (json.loads(call.arguments.strip() or "{}"), call.held_to, call.edit)
    )
    arguments = json.dumps(_spelled_out(given, before, edit), ensure_ascii=False)
    shown = _shown.show(tool.parse(arguments))

    is_same_tool = call.approved["definition"] in (None, _shown.definition(tool, call.held_to))
    record = {"call_id": call.call_id, "arguments": arguments, "shown": shown}
    if is_same_tool and _was_seen(_as_offered(tool, shown), before, edit):
        record["approved"] = {"prompt": None, "definition": _shown.definition(tool, shown)}
    return Event("CallEdited", record)


def _as_offered(tool: Tool, arguments: Json) -> Any:
    """The model is offered the fields of a function's only parameter. A person may write either form."""
    only = tool._only_parameter
    is_wrapped = only and list(arguments) == [only] and isinstance(arguments[only], dict)
    return arguments[only] if only and is_wrapped else arguments


def _spelled_out(given: Any, shown: Any, edit: Any) -> Any:
    """What the person has left as it was shown is as the model gave it: a secret is shown as asterisks."""
    if isinstance(shown, dict) and isinstance(edit, dict) and isinstance(given, dict):
        spelled = {key: value for key, value in given.items() if key not in shown}
        for key, value in edit.items():
            if key in given and key in shown:
                spelled[key] = _spelled_out(given[key], shown[key], value)
            elif not (_has_secret(value) and same(value, shown.get(key))):  # A default that is secret is left to be so.
                spelled[key] = _as_written(shown.get(key), value)
        return spelled
    if same(shown, edit):
        return given
    if all(isinstance(items, list) for items in (given, shown, edit)) and len(given) == len(shown):
        places = _places(shown, edit)
        return [
            _as_written(shown, item) if place is None else _spelled_out(given[place], shown[place], item)
            for place, item in zip(places, edit, strict=True)
        ]
    return _as_written(shown, edit)


def _as_written(shown: Any, edit: Any) -> Any:
    if _has_secret(shown) and _has_secret(edit):
        raise ValueError("it is not clear which secret the asterisks stand for")
    return edit


def _places(shown: list[Any], edit: list[Any]) -> list[int | None]:
    """Return where each item of an edited list was, if that can be told."""
    alike = [[place for place, old in enumerate(shown) if old == item] for item in edit]
    if len(shown) == len(edit) and all(place in found or not found for place, found in enumerate(alike)):
        return list(range(len(edit)))  # Nothing has moved.
    return [found[0] if len(found) == 1 else None for found in alike]


def _has_secret(data: Any) -> bool:
    return json.dumps(_MASK) in json.dumps(data)


def _was_seen(now: Any, before: Any, edit: Any) -> bool:
    """Whether all that the person wrote has been taken, and whatever else there is now, they were shown."""
    if same(edit, before):
        return same(now, before)
    if isinstance(now, dict) and isinstance(edit, dict):
        before = before if isinstance(before, dict) else {}
        return edit.keys() <= now.keys() and all(
            _was_seen(value, before.get(key), edit[key]) if key in edit else same(value, before.get(key))
            for key, value in now.items()
        )
    if isinstance(now, list) and isinstance(edit, list) and len(now) == len(edit) and not same(now, before):
        olds = before if isinstance(before, list) else []
        return all(
            same(value, item) or _was_seen(value, None if place is None else olds[place], item)
            for value, item, place in zip(now, edit, _places(olds, edit), strict=True)
        )
    # A validator may change what they wrote. If it is back at what they replaced, the edit may have been ignored.
    return _has_secret(now) or not same(now, before)
