"""A call that a person has allowed with other arguments."""

import json
from typing import Any

from noeta_pg._handler import Event
from noeta_pg.agent import _shown
from noeta_pg.agent._state import Call, Json
from noeta_pg.agent._tool import Tool


def edited(call: Call, tool: Tool) -> Event:
    """Return the record that puts the edit in the place of the model's arguments. Raise if it is not valid."""
    assert call.edit is not None
    assert call.held_to is not None
    assert call.approved
    edit, before = call.edit, _as_offered(tool, call.held_to)
    if before is not call.held_to and edit.keys() == call.held_to.keys():
        edit = _as_offered(tool, edit)
    if not isinstance(edit, dict):
        raise ValueError("they must be a JSON object")
    arguments = json.dumps(_spelled_out(json.loads(call.arguments.strip() or "{}"), before, edit), ensure_ascii=False)
    shown = _shown.show(tool.parse(arguments))

    is_same_tool = call.approved["definition"] in (None, _shown.definition(tool, call.held_to))
    record = {"call_id": call.call_id, "arguments": arguments, "shown": shown}
    if is_same_tool and _was_seen(_as_offered(tool, shown), before, edit):
        record["approved"] = {"prompt": None, "definition": _shown.definition(tool, shown)}
    return Event("CallEdited", record)


def _as_offered(tool: Tool, shown: Json) -> Any:
    """The model is offered the fields of a function's only parameter. A person may write either form."""
    if len(shown) == 1 and (only := next(iter(shown))) not in tool.schema.get("properties", shown):
        return shown[only]
    return shown


def _spelled_out(given: Any, shown: Any, edit: Any) -> Any:
    """What the person has left as it was shown is as the model gave it: a secret is shown as asterisks."""
    if isinstance(given, dict) and isinstance(shown, dict) and isinstance(edit, dict):
        hidden = {key: value for key, value in given.items() if key not in shown}
        known = given.keys() & shown.keys()
        return hidden | {k: _spelled_out(given[k], shown[k], v) if k in known else v for k, v in edit.items()}
    if _shown.same(shown, edit):
        return given
    if all(isinstance(items, list) and len(items) == len(edit) for items in (edit, shown, given)):
        return list(map(_spelled_out, given, shown, edit))
    return edit


def _was_seen(now: Any, before: Any, edit: Any) -> bool:
    """Whether each value is one that the person wrote or was shown. One that they left out may now be its default."""
    if not (isinstance(now, dict) and isinstance(before, dict) and isinstance(edit, dict)):
        return True
    for key, value in now.items():
        if key in edit and not _shown.same(edit[key], before.get(key)):
            if not _was_seen(value, before.get(key), edit[key]):
                return False
        elif not _shown.same(value, before.get(key)):
            return False
    return True
