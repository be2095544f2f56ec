"""A call's result, in the words that the model is shown."""

import contextlib
import json
from typing import Any

from pydantic_core import to_json

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg.agent._state import Call

UNKNOWN = "The worker was lost while this call ran, so its outcome is unknown: it may or may not have taken effect."

_MAX_RESULT = 200_000
_MAX_REMARK = 20_000
_MAX_BYTES = 1000


def result(call: Call, outcome: str, content: str, **more: Any) -> Event:
    content = _failure.shorten(content, _MAX_RESULT)
    if call.note:
        content = f"[The user allowed this call, and said: {_failure.shorten(call.note, _MAX_REMARK)}]\n{content}"
    if call.edited:
        arguments = _failure.shorten(json.dumps(call.held_to, ensure_ascii=False), _MAX_REMARK)
        content = f"[The user changed this call's arguments to {arguments}]\n{content}"
        more["arguments"] = call.held_to
    finished = {"call_id": call.call_id, "name": call.name, "outcome": outcome, "content": content}
    return Event("ToolFinished", finished | more)


def why_denied(call: Call) -> str:
    if call.timed_out:
        return "Denied, because nobody answered the request for approval in time."
    data = call.items[0]["data"]
    reason = data.get("reason", data) if isinstance(data, dict) else data
    return f"The user denied this call: {as_text(reason)}" if reason else "The user denied this call."


def as_text(value: Any) -> str:
    """As text, so that the model is shown the same on every request. The tool has run: this must not fail."""
    if value is None or isinstance(value, str):
        return value or "(no output)"
    with contextlib.suppress(Exception):
        return to_json(value, inf_nan_mode="strings", fallback=str).decode()
    if isinstance(value, bytes | bytearray) and len(value) > _MAX_BYTES:
        return f"({len(value)} bytes that cannot be shown: the tool should return an Attachment)"
    try:
        return repr(value)
    except Exception as error:
        return "(the result cannot be shown: {type}: {message})".format(**_failure.describe(error))
