"""What a person's `allow` may bring: other arguments for the call, and a note for the model.

A person edits the arguments as they were shown, which is after validation: with defaults filled in, names looked up,
and secrets as asterisks. So whatever they leave alone is taken from the model's call, and held to what was shown.
"""

import json
from typing import Any

from noeta_pg.pydantic_ai._shown import same

Json = dict[str, Any]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def has_edit(data: Any) -> bool:
    return isinstance(data, dict) and "arguments" in data


def note_in(data: Any) -> str:
    if isinstance(data, dict):
        rest = {key: value for key, value in data.items() if key != "arguments" and value not in (None, "")}
        data = rest.get("note") or rest.get("reason") or rest
    return as_text(data) if data else ""


class Edit:
    """`given` is what was validated to make `shown`, and `schema` is the tool's, as the model has it."""

    def __init__(self, given: Json, shown: Json, edited: Json, schema: Json) -> None:
        if len(shown) == 1 and (only := next(iter(shown))) not in schema.get("properties", shown):
            # The model is offered the fields of a function's only parameter, and a person may give either.
            edited = edited if edited.keys() == {only} else {only: edited}
            sent = _spelt({only: given}, shown, edited)[only]
        else:
            sent = _spelt(given, shown, edited)
        #: What to validate in place of the model's arguments.
        self.arguments: Any = sent
        self._shown = shown
        self._edited = edited

    def approved(self, validated: Json) -> Json:
        """Return what the person has agreed to, given how `arguments` are shown once validated."""
        return _held(validated, self._shown, self._edited)


def _spelt(given: Json, shown: Json, edited: Json) -> Json:
    sent = {}
    for key, value in edited.items():
        if key in shown and same(value, shown[key]):
            if key in given:
                sent[key] = given[key]
        elif all(isinstance(each.get(key), dict) for each in (given, shown, edited)):
            sent[key] = _spelt(given[key], shown[key], value)
        else:
            sent[key] = value
    return sent


def _held(validated: Json, shown: Json, edited: Json) -> Json:
    held = dict(validated)
    for key in validated.keys() & shown.keys() & edited.keys():
        if same(edited[key], shown[key]):
            held[key] = shown[key]
        elif all(isinstance(each[key], dict) for each in (validated, shown, edited)):
            held[key] = _held(validated[key], shown[key], edited[key])
    return held
