"""Records what a tool or a callback returns, so that a later run shows the model the same thing."""

import contextlib
import functools
import json
import sys
from typing import Any

from agents import ItemHelpers, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from openai.types.responses import ResponseFunctionToolCall
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from noeta_pg.openai_agents._files import Files

Json = dict[str, Any]

_ANY_CALL = ResponseFunctionToolCall(type="function_call", call_id="call", name="tool", arguments="{}")
_PARTS: dict[str, Any] = {
    "input_text": ToolOutputText,
    "input_image": ToolOutputImage,
    "input_file": ToolOutputFileContent,
}


async def frozen(value: Any, files: Files) -> Json:
    """Its `shown` is what the model gets: text, or a list of parts. The rest makes the value again."""
    shown = await files.stored(ItemHelpers.tool_call_output_item(_ANY_CALL, value)["output"])
    if isinstance(shown, list):
        return {"shown": shown, "is_list": isinstance(value, list | tuple)}
    if isinstance(value, str):
        return {"shown": shown}
    is_list = isinstance(value, list) and len({type(each) for each in value}) == 1
    kind = type(value[0] if is_list else value)
    try:
        data = json.loads(json.dumps(to_jsonable_python(value), allow_nan=False))
    except (ValueError, TypeError):
        return {"shown": shown}
    return {"shown": shown, "data": data, "class": [kind.__module__, kind.__qualname__], "is_list": is_list}


async def thawed(record: Json, files: Files) -> Any:
    """An object that cannot be made again as it was comes back as its text."""
    shown = record["shown"]
    if isinstance(shown, list):
        parts = [_PARTS[part.pop("type")](**part) for part in await files.loaded(shown)]
        return parts if record["is_list"] else parts[0]
    if "data" not in record:
        return shown
    if str(record["data"]) == shown:
        return record["data"]
    with contextlib.suppress(Exception):
        module, name = record["class"]
        kind: Any = functools.reduce(getattr, name.split("."), sys.modules[module])
        value = TypeAdapter(list[kind] if record["is_list"] else kind).validate_python(record["data"])
        if str(value) == shown:
            return value
    return shown


def as_data(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64")
