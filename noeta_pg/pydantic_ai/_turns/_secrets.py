"""A reply is recorded without the deps' secrets, so a call that had one in its arguments is no longer the model's."""

import json
from typing import Any

from pydantic_ai import ToolCallPart, ToolFailed

from noeta_pg.pydantic_ai._turns._ledger import Ledger


def note_calls(ledger: Ledger, recorded: Any) -> None:
    """`recorded` is a reply as JSON data, before the log has it."""
    for part in recorded.get("response", recorded)["parts"]:
        if part["part_kind"] == "tool-call":
            key = _key(part["tool_name"], part["args"])
            if (masked := ledger.turn.redact(key)) != key:
                ledger.note(masked, True)


def refuse_if_masked(ledger: Ledger, call: ToolCallPart) -> None:
    if ledger.has(_key(call.tool_name, call.args)):
        raise ToolFailed("Not run: its arguments had a secret from the deps. The tool must take that from ctx.deps.")


def _key(tool: str, arguments: Any) -> str:
    return f"masked {tool} {arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)}"
