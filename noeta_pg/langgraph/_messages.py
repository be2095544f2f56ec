"""LangChain's messages as entries of a transcript, and back."""

import base64
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Overwrite

from noeta_pg import Attachment, Conversation
from noeta_pg.langgraph._codec import Codec
from noeta_pg.langgraph._progress import Progress
from noeta_pg.turns import Turn

Entry = dict[str, Any]


def messages_in(value: Any) -> list[BaseMessage]:
    """Those of a state, or of whatever a node returned."""
    if isinstance(value, Command):
        return messages_in(value.update)
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        return messages_in(dict([value]))
    if isinstance(value, list | tuple):
        return [message for item in value for message in messages_in(item)]
    found = value.get("messages") if isinstance(value, Mapping) else getattr(value, "messages", None)
    found = found.value if isinstance(found, Overwrite) else found
    return [message for item in (found if isinstance(found, list) else [found]) for message in _as_message(item)]


def _as_message(item: Any) -> list[BaseMessage]:
    try:
        return [] if item is None else [item] if isinstance(item, BaseMessage) else convert_to_messages([item])
    except (ValueError, NotImplementedError):  # The graph keeps something else under that name.
        return []


class Heard:
    """The messages that a node is given, noted before it can change them in place."""

    def __init__(self, state: Any) -> None:
        self._messages = messages_in(state)
        last = self._messages[-1] if self._messages else None
        self._reply = (last, str(last.text)) if isinstance(last, AIMessage) and not last.tool_calls else None

    def news_in(self, output: Any) -> list[BaseMessage]:
        """A node may return old messages along with its own, and without `add_messages` they have no ids."""
        before, after = self._messages, messages_in(output)
        if after[: len(before)] == before:
            after = after[len(before) :]
        ids, objects = {message.id for message in before if message.id}, set(map(id, before))
        news = [message for message in after if message.id not in ids and id(message) not in objects]
        return self._rewritten(after) + news

    def _rewritten(self, after: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The answer, if a guardrail or a reviewer has given it other words."""
        if not self._reply:
            return []
        reply, text = self._reply
        now = next((message for message in after if message.id and message.id == reply.id), reply)
        return [now] if isinstance(now, AIMessage) and now.text != text else []


def thinking_of(message: BaseMessage) -> str:
    return "".join(block.get("reasoning", "") for block in message.content_blocks if block["type"] == "reasoning")


def mark_of(entry: Entry) -> str:
    """What tells an entry from others. That is not its text, from which secrets are scrubbed."""
    if entry["role"] == "assistant":
        return " ".join(["assistant", *(call["call_id"] for call in entry["calls"])])
    return f"{entry['role']} {entry.get('call_id') or entry['seq']}"


def id_of(seq: int) -> str:
    return f"entry-{seq}"


def unmarked(entries: Iterable[Entry], marks: Iterable[str]) -> Iterator[Entry]:
    left = Counter(marks)
    for entry in entries:
        left[mark_of(entry)] -= 1
        if left[mark_of(entry)] < 0:
            yield entry


def open_calls(messages: Sequence[BaseMessage]) -> list[Any]:
    """Those of the last reply that have no result, unless the conversation has gone on without them."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            return [call for call in getattr(message, "tool_calls", ()) if call["id"] not in answered]
        answered.add(message.tool_call_id)
    return []


def continuation(state: Sequence[BaseMessage], new: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the new messages as a provider takes them: each call is followed by its result, and no reply is blank."""
    results = {message.tool_call_id: message for message in new if isinstance(message, ToolMessage)}
    text = "The turn ended before this call had a result."

    def results_of(calls: Iterable[Any]) -> list[BaseMessage]:
        return [
            results.get(call["id"]) or ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
            for call in calls
        ]

    messages = results_of(open_calls(state))
    for message in new:
        calls = getattr(message, "tool_calls", ())
        is_blank = isinstance(message, AIMessage) and not (calls or message.text.strip())
        if not (is_blank or isinstance(message, ToolMessage)):
            messages += [message, *results_of(calls)]
    return messages


class Translator:
    def __init__(self, turn: Turn, codec: Codec, progress: Progress) -> None:
        self._turn, self._codec, self._progress = turn, codec, progress

    async def message(self, entry: Entry) -> BaseMessage:
        content, id = entry["text"], id_of(entry["seq"])
        if entry["role"] == "assistant":
            calls = [{"id": call["call_id"], "name": call["name"], "args": _arguments(call)} for call in entry["calls"]]
            return AIMessage(content, tool_calls=calls, id=id)
        if blocks := [await self._block(reference) for reference in entry.get("attachments", ())]:
            content = [{"type": "text", "text": content}, *blocks] if content.strip() else blocks
        if entry["role"] == "user":
            return HumanMessage(content, id=id)
        status = "success" if entry["outcome"] == "ok" else "error"
        return ToolMessage(content, tool_call_id=entry["call_id"], name=entry["name"], status=status, id=id)

    async def files_of(self, messages: Iterable[BaseMessage]) -> dict[int, list[Any]]:
        """Store the files in tools' results. Return their references, by the identity of each message."""
        files: dict[int, list[Any]] = {}
        for message in messages:
            blocks: Sequence[Any] = message.content_blocks if isinstance(message, ToolMessage) else ()
            for block in blocks:
                if block.get("base64") and (media_type := block.get("mime_type")):
                    name = block.get("filename") or block.get("extras", {}).get("filename")
                    file = Attachment(base64.b64decode(block["base64"]), media_type, name)
                    reference = await self._turn.attach(file)
                    for prefix in ("", f"data:{media_type};base64,"):
                        self._codec.spell_file(reference["id"], file.data, prefix)
                    files.setdefault(id(message), []).append(reference)
        return files

    def tell(self, conversation: Conversation, message: BaseMessage, files: Sequence[Any] = ()) -> list[str]:
        """Add a reply or a result to the transcript, and return its mark. Other messages are the graph's own affair."""
        if isinstance(message, ToolMessage) and message.tool_call_id:
            call_id, progress = message.tool_call_id, self._progress
            outcome = "ok" if message.status == "success" else "denied" if call_id in progress.denied else "failed"
            progress.denied = [id for id in progress.denied if id != call_id]
            progress.edited.pop(call_id, None)
            conversation.add_result(call_id, message.name or "tool", message.text, outcome=outcome, attachments=files)
            return [mark_of({"role": "tool", "call_id": call_id})]
        named = [call for call in getattr(message, "tool_calls", ()) if call["id"] and call["name"]]
        if isinstance(message, AIMessage) and (message.text or named or thinking_of(message)):
            calls = [{"call_id": it["id"], "name": it["name"], "arguments": it["args"]} for it in named]
            conversation.add_reply(message.text, calls=calls, thinking=thinking_of(message) or None)
            return [mark_of({"role": "assistant", "calls": calls})]
        return []

    async def _block(self, reference: Entry) -> dict[str, Any]:
        data, media_type = await self._turn.attachment(reference["id"]), reference["media_type"]
        kind = media_type.partition("/")[0]
        if kind == "text" or media_type == "application/json":  # Every model reads text, and few take it as a file.
            return {"type": "text", "text": self._codec.spell_file(reference["id"], data, prefix=None)}
        block = {"base64": self._codec.spell_file(reference["id"], data), "mime_type": media_type}
        if kind in ("image", "audio", "video"):
            return {"type": kind, **block}
        return {"type": "file", **block, "extras": {"filename": reference.get("name") or "file"}}


def _arguments(call: Entry) -> dict[str, Any]:
    """An imported history may have a call whose arguments were no JSON object."""
    try:
        arguments = json.loads(call["arguments"])
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}
