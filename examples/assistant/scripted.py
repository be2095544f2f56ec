"""Stands in for a model, so that the example needs no key. It knows a few phrases, and writes slowly."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai.messages import BinaryContent, ModelMessage
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

HELP = 'I am a script. Try "File $12 for lunch", "List our expenses" or "Explain the policy", or attach a receipt.'
POLICY = (
    "Spend the company's money as if it were your own. Take the train where there is one, and fly economy where there "
    "is not. A hotel may cost up to $200 a night, and meals up to $60 a day. Keep every receipt, and file it within "
    "thirty days. Gifts, fines and anything for your family are yours to pay. If you are in doubt, ask before you "
    "spend. We pay you back with your next salary. That is the whole policy."
)


def to_message(content: Any) -> str | DeltaToolCall:
    parts = [content] if isinstance(content, str) else content
    text = " ".join(part.data.decode(errors="ignore") if isinstance(part, BinaryContent) else part for part in parts)
    if found := re.search(r"\$(?P<dollars>\d+(\.\d\d)?) for (?P<purpose>[\w ]+)", text):
        return DeltaToolCall("file_expense", json.dumps(found.groupdict()))
    if re.search("list|digest", text, re.IGNORECASE):
        return DeltaToolCall("list_expenses", json.dumps({"days": 1 if "digest" in text else 30}))
    if any(isinstance(part, BinaryContent) for part in parts):
        return 'I have your file, but can read only a text file with a line such as "$12 for lunch".'
    return POLICY if "policy" in text.lower() else HELP


def to_result(result: str) -> str:
    if not result.startswith("["):
        return result if result.startswith("Filed") else "I have not filed it."
    lines = [f"{row['user_name']} filed ${row['dollars']} for {row['purpose']}." for row in json.loads(result)]
    return "\n".join(lines) or "Nothing has been filed."


async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
    last: Any = messages[-1].parts[-1]
    if "Reply with a title" in (info.instructions or ""):  # The plugin Title asks for a conversation's name.
        yield last.content[:40]
        return
    reply = to_message(last.content) if last.part_kind == "user-prompt" else to_result(str(last.content))
    if isinstance(reply, DeltaToolCall):
        yield {0: reply}
        return
    for word in re.findall(r"\S+\s*", reply):
        yield word
        await asyncio.sleep(0.07)


model = FunctionModel(stream_function=stream, model_name="scripted")
