"""Between the log's message format and Pydantic AI's. A request depends on the log and on nothing else."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, TypeGuard

from pydantic import TypeAdapter
from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from noeta_pg.agent._files import label
from noeta_pg.agent._state import Json

# Pydantic AI would stamp each part with the present.
_NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)

# What a provider needs to be given back, besides the content.
_OF_A_PART = ("id", "provider_name", "provider_details")
_OF_A_REPLY = (
    *("provider_name", "provider_url", "canonical_system", "provider_response_id", "provider_details"),
    *("history_digest", "metadata"),
)

_PART: TypeAdapter[ai.ModelResponsePart] = TypeAdapter(ai.ModelResponsePart)

# What both OpenAI and Anthropic take as the id of a call.
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def from_response(
    response: ai.ModelResponse, calls_made: int, rewound_at: int = 0, parallel: Collection[str] = ()
) -> Json:
    """After a rewind, calls' ids have its seq: those that it forgot still own their requests and idempotency keys."""
    parts: list[Json] = []
    cut_off = response.finish_reason == "length"
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            parts.append({"type": "text", "text": part.content, **_provider(part, (*_OF_A_PART, "citations"))})
        elif isinstance(part, ai.ThinkingPart):
            parts.append({"type": "thinking", "text": part.content, **_provider(part, (*_OF_A_PART, "signature"))})
        elif isinstance(part, ai.ToolCallPart):
            calls_made += 1
            # As text, because jsonb would reorder the keys.
            arguments = part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)
            call: Json = {
                "type": "call",
                "call_id": f"call-{calls_made}-{rewound_at}" if rewound_at else f"call-{calls_made}",
                "name": part.tool_name,
                "arguments": arguments,
            }
            # What has come of them may be valid, as nothing at all is, and would run the tool on its defaults.
            if cut_off and (part is response.tool_calls[-1] or arguments.strip() in ("", "{}")):
                call["cut_off"] = True
            if part.tool_name in parallel:
                call["parallel"] = True
            parts.append(call | _provider(part, (*_OF_A_PART, "tool_call_id")))
        else:  # Such as a search that the provider ran itself.
            whole = json.dumps(_PART.dump_python(part, mode="json", exclude={"timestamp"}), ensure_ascii=False)
            parts.append({"type": "native", "text": "", "provider": {"part": whole}})
    reply: Json = {"parts": parts, "model": response.model_name, "finish_reason": response.finish_reason}
    if cut_off:
        reply["cut_off"] = True
    elif response.state == "suspended" and not response.tool_calls:
        reply["paused"] = True
    return reply | _provider(response, _OF_A_REPLY)


def to_request(
    messages: list[Json], instructions: str, task_id: str, files: Mapping[str, bytes] | None = None
) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    wire_ids = _wire_ids(messages)
    order = {call_id: index for index, call_id in enumerate(wire_ids)}
    native_calls: set[str] = set()
    for is_reply, run in groupby(_with_pauses_joined(messages), lambda message: message["role"] == "assistant"):
        if is_reply:
            history += filter(None, (_reply(message, wire_ids, native_calls) for message in run))
        else:  # Results in the order of their calls, whichever finished first, and then what was said.
            ordered = sorted(run, key=lambda message: order.get(message.get("call_id", ""), len(order)))
            parts = [_request_part(message, wire_ids, task_id, files or {}) for message in ordered]
            history.append(ai.ModelRequest(parts, instructions=instructions or None))
    return ai.repair_messages(history)  # It joins the requests around a reply that was left out.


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


def _with_pauses_joined(messages: list[Json]) -> list[Json]:
    """A reply that the provider paused is one with its continuation. If that never came, it counts as cut off."""
    joined: list[Json] = []
    for message in messages:
        if joined and joined[-1].get("paused"):
            paused = joined.pop()
            if message["role"] == "assistant":
                before, after = paused.get("provider", {}), message.get("provider", {})
                details = before.get("provider_details", {}) | after.get("provider_details", {})
                theirs = before | after | {"provider_details": details or None}
                message = {**paused, "paused": False, **message, "provider": theirs}
                message["parts"] = paused["parts"] + message["parts"]
            else:
                joined.append(paused | {"paused": False, "cut_off": True})
        joined.append(message)
    return joined


def _wire_ids(messages: list[Json]) -> dict[str, str]:
    """A call goes back under the provider's id for it, unless that has been used: some need them unique."""
    ids: dict[str, str] = {}
    used: set[str] = set()
    for part in (part for message in messages for part in message.get("parts", ()) if part["type"] == "call"):
        theirs = part.get("provider", {}).get("tool_call_id")
        ids[part["call_id"]] = theirs if theirs and theirs not in used else f"noeta_{part['call_id']}"
        used.add(ids[part["call_id"]])
    return ids


def _reply(message: Json, wire_ids: dict[str, str], native_calls: set[str]) -> ai.ModelResponse | None:
    """Return None if it has no content: providers refuse an empty reply of their own."""
    parts = [_response_part(part, wire_ids) for part in message["parts"]]
    # Of a tool that the provider runs, they refuse a call that will get no result, and a result that has no call.
    native_calls |= {part.tool_call_id for part in parts if isinstance(part, ai.NativeToolCallPart)}
    returned = {part.tool_call_id for part in parts if isinstance(part, ai.NativeToolReturnPart)}
    if message.get("cut_off") or message.get("interrupted"):
        parts = [p for p in parts if not isinstance(p, ai.NativeToolCallPart) or p.tool_call_id in returned]
    parts = [p for p in parts if not isinstance(p, ai.NativeToolReturnPart) or p.tool_call_id in native_calls]

    if all(isinstance(part, ai.ThinkingPart) or _is_blank(part) for part in parts):
        return None
    # OpenAI refuses reasoning without the item that followed it, and Anthropic a blank text.
    parts = [replace(p, content="…") if _is_blank(p) else p for p in parts if not _is_blank(p) or p.id]
    while isinstance(parts[-1], ai.ThinkingPart):  # Both refuse thinking that led to nothing.
        parts.pop()
    state: ai.ModelResponseState = "suspended" if message.get("paused") else "complete"
    theirs = message.get("provider", {})
    return ai.ModelResponse(parts, model_name=message.get("model"), timestamp=_NO_TIME, state=state, **theirs)


def _response_part(part: Json, wire_ids: dict[str, str]) -> ai.ModelResponsePart:
    theirs: dict[str, Any] = part.get("provider", {})
    if part["type"] == "call":
        theirs = theirs | {"tool_call_id": wire_ids[part["call_id"]]}
        return ai.ToolCallPart(part["name"], part["arguments"], **theirs)
    if part["type"] == "native":
        native = _PART.validate_json(theirs["part"])
        return replace(native, timestamp=_NO_TIME) if isinstance(native, ai.NativeToolReturnPart) else native
    return _PART.validate_python({"part_kind": part["type"], "content": part["text"], **theirs})


def _is_blank(part: ai.ModelResponsePart) -> TypeGuard[ai.TextPart]:
    return isinstance(part, ai.TextPart) and not part.content.strip()


def _plain(media_type: str) -> str:
    """Providers know a type by one name, with no parameters such as a charset."""
    plain = media_type.partition(";")[0].strip()
    return "image/jpeg" if plain == "image/jpg" else plain


def _request_part(
    message: Json, wire_ids: dict[str, str], task_id: str, files: Mapping[str, bytes]
) -> ai.ModelRequestPart:
    attached = message.get("attachments", ())
    contents = [ai.BinaryContent(files[file["id"]], media_type=_plain(file["media_type"])) for file in attached]
    if message["role"] == "tool":
        return ai.ToolReturnPart(
            message["name"],
            [message["content"], *contents] if contents else message["content"],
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
        is_own = sender == task_id or "from_itself" in message  # A fork's past has the original's id.
        heading = "[System notice]\n" if is_own else f"[Message from task {sender}]\n"
    text = heading + message["text"]
    if not contents:
        return ai.UserPromptPart(text, timestamp=_NO_TIME)
    content: list[ai.UserContent] = [text] if text.strip() else []
    for file, data in zip(attached, contents, strict=True):
        content += [label(file["name"], file["media_type"]), data] if file["name"] else [data]
    return ai.UserPromptPart(content, timestamp=_NO_TIME)
