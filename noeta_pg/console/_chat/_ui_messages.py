"""A conversation as the AI SDK's UIMessages. The history is these, and a stream brings its client to the same."""

import json
from typing import Any

from pydantic_core import from_json

from noeta_pg.console._chat._files import url_of
from noeta_pg.console._chat._reading import Chat
from noeta_pg.console._chat._turns import Call, Message, Notice, Reference, Request, Step, Turn

Part = dict[str, Any]


def history(chat: Chat, path: str) -> list[dict[str, Any]]:
    messages = []
    for turn in chat.turns:
        messages += [_message(message, path) for message in turn.messages]
        parts = [part for step in steps(turn, path) for part in ({"type": "step-start"}, *step)]
        messages.append({"id": turn.id, "role": "assistant", "metadata": metadata(turn), "parts": parts})
    return messages + [_message(message, path) for message in chat.queued]


def metadata(turn: Turn) -> dict[str, Any]:
    """No field is ever left out, since the client merges this into what it has."""
    return {"outcome": turn.outcome, "error": turn.error, "output": turn.output}


def steps(turn: Turn, path: str) -> list[list[Part]]:
    found = [_step(step, path) for step in turn.steps]
    if turn.requests:
        found[-1:] = [_with_requests(found[-1] if found else [], turn.requests)]
    return found


def _message(message: Message, path: str) -> dict[str, Any]:
    parts = [_file(file, path) | ({"filename": file["name"]} if file.get("name") else {}) for file in message.files]
    parts += [{"type": "text", "text": message.text}] if message.text else []
    return {"id": message.id, "role": "user", "metadata": {"origin": message.origin}, "parts": parts}


def _step(step: Step, path: str) -> list[Part]:
    parts: list[Part] = []
    if step.thinking:
        parts.append(_prose("reasoning", step.thinking, done=bool(step.seq or step.text)))
    if step.text:
        parts.append(_prose("text", step.text, done=bool(step.seq)))
    parts += map(_call, step.calls)
    parts += {file["id"]: _file(file, path) for call in step.calls for file in call.files}.values()
    for aside in step.asides:
        if isinstance(aside, Notice):
            parts.append({"type": "data-notice", "id": aside.id, "data": {"text": aside.text}})
        else:
            parts.append({"type": "data-message", "id": aside.id, "data": _message(aside, path)})
    return parts


def _prose(type: str, text: str, done: bool) -> Part:
    return {"type": type, "text": text, "state": "done" if done else "streaming"}


def _file(file: Reference, path: str) -> Part:
    return {"type": "file", "mediaType": file["media_type"], "url": url_of(path, file)}


def _tool(id: str, name: str, input: Any) -> Part:
    # Unless the provider is said to run it, the client takes a call to be its own to run.
    return {"type": f"tool-{name}", "toolCallId": id, "input": input, "providerExecuted": True}


def _input(arguments: str) -> Any:
    """What a model wrote stays text unless it is an object that JSON can carry."""
    try:
        json.dumps(value := from_json(arguments), allow_nan=False)
    except ValueError:
        return arguments
    return value if isinstance(value, dict) else arguments


def _call(call: Call) -> Part:
    part = _tool(call.id, call.name, _input(call.arguments))
    match call.outcome:
        case None:
            return part | {"state": "input-available"}
        case "ok":
            return part | {"state": "output-available", "output": call.result}
        case "denied":
            return part | {"state": "output-denied", "approval": {"id": call.id, "approved": False}}
        case _:
            return part | {"state": "output-error", "errorText": call.result}


def _with_requests(parts: list[Part], requests: list[Request]) -> list[Part]:
    for request in requests:
        if request.kind == "question":
            parts.append({"type": "data-question", "id": request.id, "data": request.detail})
            continue
        called = (part for part in parts if request.call and part.get("toolCallId") == request.call.id)
        if (part := next((part for part in called if part["state"] == "input-available"), None)) is None:
            # It is a subagent's, or is for no call.
            parts.append(part := _tool(request.id, str(request.detail.get("tool", "approval")), request.detail))
        part["input"] = request.detail.get("arguments", part["input"])
        part["approval"] = {"id": request.id} | ({"requestReason": request.prompt} if request.prompt else {})
        part["state"] = "approval-requested"
    if any(request.kind == "approval" for request in requests):
        # The client sends no answer while a call of the step has neither one nor a result.
        return [part for part in parts if part.get("state") != "input-available"]
    return parts
