"""Between the log's message format and Pydantic AI's. A request depends on the log and on nothing else."""

import hashlib
import json
import re
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from noeta_pg.agent._state import Json

# Pydantic AI would stamp each part with the present.
_NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)

# What a provider needs to be given back, besides the content.
_OF_A_PART = ("id", "provider_name", "provider_details")
_OF_A_REPLY = ("provider_name", "provider_url", "canonical_system", "provider_response_id", "provider_details")

# What both OpenAI and Anthropic take as the id of a call.
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def from_response(response: ai.ModelResponse, calls_made: int) -> Json:
    parts: list[Json] = []
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            parts.append({"type": "text", "text": part.content, **_provider(part, _OF_A_PART)})
        elif isinstance(part, ai.ThinkingPart):
            parts.append({"type": "thinking", "text": part.content, **_provider(part, (*_OF_A_PART, "signature"))})
        elif isinstance(part, ai.ToolCallPart):
            calls_made += 1
            # As text, because jsonb would reorder the keys.
            arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)
            if not part.args and part is response.parts[-1] and response.finish_reason == "length":
                arguments = "{"  # They were cut off. Left empty, they would run the tool on its defaults.
            call = {"type": "call", "call_id": f"call-{calls_made}", "name": part.tool_name, "arguments": arguments}
            parts.append(call | _provider(part, (*_OF_A_PART, "tool_call_id")))
    reply = {"parts": parts, "model": response.model_name, "finish_reason": response.finish_reason}
    return reply | _provider(response, _OF_A_REPLY)


def to_request(messages: list[Json], instructions: str, task_id: str) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    wire_ids = _wire_ids(messages)
    order = {call_id: index for index, call_id in enumerate(wire_ids)}
    for is_reply, run in groupby(filter(_has_content, messages), lambda message: message["role"] == "assistant"):
        if is_reply:
            history += [_reply(message, wire_ids) for message in run]
        else:  # Results in the order of their calls, whichever finished first, and then what was said.
            ordered = sorted(run, key=lambda message: order.get(message.get("call_id", ""), len(order)))
            parts = [_request_part(message, wire_ids, task_id) for message in ordered]
            history.append(ai.ModelRequest(parts, instructions=instructions or None))
    return history


def adapt_ids(request: list[ai.ModelMessage], model: Model) -> None:
    """Replace the ids of other providers' calls that this one might refuse. Its own may mean something to it."""
    renamed: dict[str, str] = {}
    for message in request:
        if isinstance(message, ai.ModelRequest):
            for part in message.parts:
                if isinstance(part, ai.ToolReturnPart):
                    part.tool_call_id = renamed.get(part.tool_call_id, part.tool_call_id)
        elif (message.provider_name, message.provider_url) != (model.system, model.base_url):
            for call in message.tool_calls:
                if not _PORTABLE_ID.fullmatch(theirs := call.tool_call_id):
                    call.tool_call_id = renamed[theirs] = f"noeta_{hashlib.sha256(theirs.encode()).hexdigest()[:24]}"


def _provider(source: object, names: tuple[str, ...]) -> Json:
    found = {name: value for name in names if (value := getattr(source, name))}
    if not found:
        return {}
    return {"provider": to_jsonable_python(found, bytes_mode="base64", inf_nan_mode="null", fallback=str)}


def _has_content(message: Json) -> bool:
    """Providers refuse an empty reply of their own."""
    return message["role"] != "assistant" or any(map(_is_content, message["parts"]))


def _is_content(part: Json) -> bool:
    return part["type"] == "call" or (part["type"] == "text" and bool(part["text"].strip()))


def _wire_ids(messages: list[Json]) -> dict[str, str]:
    """A call goes back under the provider's id for it, unless that has been used: some need them unique."""
    ids: dict[str, str] = {}
    used: set[str] = set()
    for part in (part for message in messages for part in message.get("parts", ()) if part["type"] == "call"):
        theirs = part.get("provider", {}).get("tool_call_id")
        ids[part["call_id"]] = theirs if theirs and theirs not in used else f"noeta_{part['call_id']}"
        used.add(ids[part["call_id"]])
    return ids


def _reply(message: Json, wire_ids: dict[str, str]) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    for part in message["parts"]:
        theirs: dict[str, Any] = part.get("provider", {})
        if part["type"] == "call":
            theirs = theirs | {"tool_call_id": wire_ids[part["call_id"]]}
            parts.append(ai.ToolCallPart(part["name"], part["arguments"], **theirs))
        elif part["type"] == "thinking":
            parts.append(ai.ThinkingPart(part["text"], **theirs))
        elif _is_content(part):
            parts.append(ai.TextPart(part["text"], **theirs))
        elif "id" in theirs:  # OpenAI refuses reasoning without the item that followed it, and Anthropic a blank text.
            parts.append(ai.TextPart("…", **theirs))
    while isinstance(parts[-1], ai.ThinkingPart):  # Both refuse thinking that led to nothing.
        parts.pop()
    return ai.ModelResponse(parts, model_name=message.get("model"), timestamp=_NO_TIME, **message.get("provider", {}))


def _request_part(message: Json, wire_ids: dict[str, str], task_id: str) -> ai.ModelRequestPart:
    if message["role"] == "tool":
        return ai.ToolReturnPart(
            message["name"],
            message["content"],
            wire_ids[message["call_id"]],
            outcome="success" if message["outcome"] == "ok" else "failed",
            timestamp=_NO_TIME,
        )
    # What no person said is marked, so that the model does not take it for the user's word.
    heading = ""
    if "summary" in message:
        heading = "[A summary of the conversation so far]\n"
    elif "timer" in message:
        heading = "[A timer that you set has fired]\n"
    elif sender := message.get("from_task"):
        heading = "[System notice]\n" if sender == task_id else f"[Message from task {sender}]\n"
    return ai.UserPromptPart(heading + message["text"], timestamp=_NO_TIME)
