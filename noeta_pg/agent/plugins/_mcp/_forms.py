"""A server's form as the kernel's questions, and their answers as the form filled in."""

import json
from typing import Any

import jsonschema
from mcp import types
from pydantic import FiniteFloat, TypeAdapter

Json = dict[str, Any]

_ACCEPT, _DECLINE, _SKIP, _NONE = "Accept", "(decline)", "(skip)", "(none)"
_PARSERS: dict[str, TypeAdapter[Any]] = {
    "integer": TypeAdapter(int),
    "number": TypeAdapter(FiniteFloat),
    "boolean": TypeAdapter(bool),
}


def questions(server: str, params: types.ElicitRequestParams, problem: str) -> list[Json]:
    """A question a field. The first says who asks, and lets the person decline the whole form."""
    schema = _schema(params)
    asked = []
    for name, field in schema.get("properties", {}).items():
        many = field.get("type") == "array"
        options = list(_choices(field))
        optional, has_default = name not in schema.get("required", ()), field.get("default") is not None
        if optional or has_default:
            options.append(_SKIP)
        if many and (has_default or not optional) and not field.get("minItems"):  # The kernel takes no empty answer.
            options.append(_NONE)
        text = ": ".join(filter(None, [field.get("title") or name, field.get("description")]))
        if has_default:
            text += f" (default, if skipped: {_label(field, field['default'])})"
        asked.append({"question": text, "options": options, "multiSelect": many})

    first, *rest = asked or [{"question": getattr(params, "url", ""), "options": [_ACCEPT]}]
    lines = [problem, f"{server} asks: {params.message}", first["question"]]
    return [{**first, "question": "\n".join(filter(None, lines)), "options": [*first["options"], _DECLINE]}, *rest]


def reply(params: types.ElicitRequestParams, answers: dict[str, Json]) -> types.ElicitResult:
    """Raise ValueError, with what to tell the person, if the answers do not fit the form."""
    schema = _schema(params)
    if _DECLINE in answers["q1"]["selected"]:
        return types.ElicitResult(action="decline")
    if not schema.get("properties"):
        if answers["q1"]["selected"] != [_ACCEPT]:
            raise ValueError(f"Choose {_ACCEPT} or {_DECLINE}.")
        return types.ElicitResult(action="accept", content={} if params.mode == "form" else None)

    content = {}
    for number, (name, field) in enumerate(schema["properties"].items(), 1):
        if _SKIP not in (answer := answers[f"q{number}"])["selected"]:
            content[name] = _value(field.get("title") or name, field, answer)
        elif field.get("default") is not None:
            content[name] = field["default"]
    return types.ElicitResult(action="accept", content=content)


def _schema(params: types.ElicitRequestParams) -> Json:
    return params.requested_schema if isinstance(params, types.ElicitRequestFormParams) else {}


def _choices(field: Json) -> Json:
    """Return the values that a field can take, by label."""
    field = field.get("items", field)
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    if "enum" in field:
        return dict(zip(map(str, field.get("enumNames") or field["enum"]), field["enum"], strict=False))
    listed = field.get("oneOf") or field.get("anyOf") or ()
    return {str(choice.get("title", choice["const"])): choice["const"] for choice in listed if "const" in choice}


def _label(field: Json, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_label(field, item) for item in value) or _NONE
    unlisted = value if value and isinstance(value, str) else json.dumps(value)
    return next((label for label, choice in _choices(field).items() if choice == value), unlisted)


def _value(title: str, field: Json, answer: Json) -> Any:
    values = [_choices(field)[label] for label in answer["selected"] if label != _NONE]
    try:
        if typed := (answer["other"] or "").strip():
            parser = _PARSERS.get(str(field.get("type")))
            values.append(parser.validate_python(typed) if parser else typed)
        value = values if field.get("type") == "array" else next(iter(values), "")
        jsonschema.validate(value, field, format_checker=jsonschema.FormatChecker())
    except ValueError:
        raise ValueError(f"{title} must be of type {field['type']}, which {typed!r} is not.") from None
    except jsonschema.ValidationError as error:
        raise ValueError(f"{title}: {error.message}.") from None
    return value
