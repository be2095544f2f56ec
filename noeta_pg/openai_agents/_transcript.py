"""Turns the SDK's items into entries of the transcript, and entries into items."""

import json
from collections.abc import Iterable
from typing import Any

from noeta_pg import Conversation
from noeta_pg.openai_agents._files import part_for, reference_in

Json = dict[str, Any]

#: The calls that this process answers. The provider has run any other by the time that it replies.
_OURS = {"function_call", "custom_tool_call", "shell_call", "apply_patch_call", "mcp_approval_request"}
_NOT_ARGUMENTS = {"id", "type", "status", "call_id", "result", "results", "output", "outputs", "error", "caller"}


class Transcript:
    """A run's part in the transcript. One that is not `shown` writes nothing."""

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        #: What the model is to be told with a call's result, by the call's id.
        self.notes: dict[str, str] = {}
        #: A reply that an output guardrail may yet refuse.
        self.held: list[Json] = []
        #: Whether the last reply was an answer, as opposed to calls.
        self.has_answered = False
        self._open: dict[str, str] = {}

    def write_reply(self, conversation: Conversation, output: list[Json]) -> None:
        """What the provider ran comes first, with its results, since the text that it led to follows from them."""
        if not (self.shown and output):
            return
        thinking = "\n\n".join(filter(None, (_thinking(item) for item in output if item["type"] == "reasoning")))
        if hosted := [item for item in output if item["type"].endswith("_call") and item["type"] not in _OURS]:
            conversation.add_reply(calls=[call_of(item) for item in hosted], thinking=thinking)
            thinking = ""
        for item in hosted:
            outcome = "failed" if item.get("error") or item.get("status") == "failed" else "ok"
            files = list(filter(None, [reference_in(item)]))
            found = [item[key] for key in ("error", "output", "outputs", "results", "status") if item.get(key)]
            call, text = call_of(item), text_of(found[0] if found else "")
            conversation.add_result(call["call_id"], call["name"], text, outcome=outcome, attachments=files)
        text = "\n\n".join(filter(None, (text_of(item["content"]) for item in output if item["type"] == "message")))
        calls = [call_of(item) for item in output if item["type"] in _OURS]
        if text or calls or thinking:
            conversation.add_reply(text, calls=calls, thinking=thinking)
        self.expect(output)
        self.settle(conversation, output)  # A hosted shell's output comes with its call.

    def expect(self, output: list[Json]) -> None:
        """Note a reply's calls, also when it comes from its record."""
        calls = [call_of(item) for item in output if item["type"] in _OURS]
        self._open |= {call["call_id"]: call["name"] for call in calls}
        self.has_answered = not calls

    def write_result(self, conversation: Conversation, call_id: str, output: Any, outcome: str = "ok") -> None:
        """`output` is text, or a list of parts whose files are stored. A call keeps its first result."""
        if self.shown and (name := self._open.get(call_id)):
            parts = [part for part in output if isinstance(part, dict)] if isinstance(output, list) else []
            files = list(filter(None, map(reference_in, parts)))
            text = "\n\n".join(filter(None, [text_of(output), self.notes.get(call_id)]))
            conversation.add_result(call_id, name, _abridged(text), outcome=outcome, attachments=files)

    def write_handoff(self, conversation: Conversation, name: str, text: str) -> None:
        """The SDK takes a reply's first handoff, and does not say which call that was."""
        calls = [call_id for call_id, called in self._open.items() if called == name]
        for call_id in calls[:1]:
            self.write_result(conversation, call_id, text)
            del self._open[call_id]

    def settle(self, conversation: Conversation, items: Iterable[Any]) -> None:
        """Write the results that the SDK has made by itself, such as that of a tool which does not exist."""
        for item in reversed(list(items) if self._open else []):
            call_id = item.get("call_id") or item.get("approval_request_id")
            if call_id in self._open and item.get("type", "").endswith(("_output", "_response")):
                outcome = (
                    "failed" if item.get("status") == "failed" else "ok" if item.get("approve", True) else "denied"
                )
                self.write_result(conversation, call_id, item.get("output", item.get("reason", "")), outcome)
                del self._open[call_id]

    def with_notes(self, items: list[Any]) -> list[Any]:
        return [self._with_note(item) for item in items] if self.notes else items

    def _with_note(self, item: Any) -> Any:
        if item.get("type") != "function_call_output" or not (note := self.notes.get(item["call_id"])):
            return item
        if isinstance(item["output"], str):
            return {**item, "output": f"{item['output']}\n\n{note}"}
        return {**item, "output": [*item["output"], {"type": "input_text", "text": note}]}


def is_answer(output: list[Json]) -> bool:
    return not any(item["type"] in _OURS for item in output)


def call_of(item: Json) -> Json:
    arguments = item.get("arguments")
    if not isinstance(arguments, str):
        given = {key: value for key, value in item.items() if key not in {*_NOT_ARGUMENTS, "name"}}
        arguments = json.dumps(item.get("action") or item.get("operation") or given, ensure_ascii=False)
    name = item.get("name") or item["type"].removesuffix("_call")
    return {"call_id": item.get("call_id") or item["id"], "name": name, "arguments": arguments}


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return "".join(part.get("text") or part.get("refusal") or part.get("logs") or "" for part in content)
    return json.dumps(content, ensure_ascii=False, default=str)


def _thinking(item: Json) -> str:
    return "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())


def _abridged(text: str, most: int = 1_000_000) -> str:
    """An entry has a limit, which must not fail a call whose effect has happened. The model gets all of it."""
    return text if len(text) <= most else f"{text[:most]}\n[{len(text) - most} more characters]"


def items_for(entries: list[Json], ran: dict[str, list[str]]) -> list[Json]:
    """Return what the model is sent for `Turn.messages`. It ends with something to answer.

    `ran` names the tools that had run for each call, which matters if that never got its own result.
    """
    items: list[Json] = []
    for entry in entries:
        text, files = entry["text"] or "", [part_for(each) for each in entry.get("attachments") or ()]
        if entry.get("outcome") == "unknown" and "unknown" not in text:
            text = f"The outcome is unknown. {text}"
        if entry.get("outcome") in ("interrupted", "unknown") and (names := ran.get(entry["call_id"])):
            text = f"{text} These tools had already run for it, and may have taken effect: {', '.join(names)}."
        content = [*([{"type": "input_text", "text": text}] if text.strip() else []), *files] if files else text
        if entry["role"] == "tool":
            items.append({"type": "function_call_output", "call_id": entry["call_id"], "output": content})
        elif files or text.strip():
            items.append({"role": entry["role"], "content": content})
        items += [{"type": "function_call", **call} for call in entry.get("calls") or ()]
    while items and items[-1].get("role") == "assistant":
        items.pop()
    return items
