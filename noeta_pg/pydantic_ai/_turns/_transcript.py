"""Pydantic AI's messages as the task's transcript, and back."""

import contextlib
import json
from collections.abc import AsyncIterable, Iterator
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai import messages as ai

from noeta_pg import Conversation
from noeta_pg.pydantic_ai._engine import Json
from noeta_pg.pydantic_ai._turns._files import Files
from noeta_pg.pydantic_ai._turns._ledger import Ledger
from noeta_pg.pydantic_ai._turns._places import Place

# An entry may have 8 MiB, and JSON takes up to six bytes for a character. The model gets all of a longer text.
_MAX_TEXT = 1_000_000
_OUTCOMES = {"success": "ok", "denied": "denied", "interrupted": "interrupted"}


class Transcript:
    def __init__(self, ledger: Ledger) -> None:
        self._replies = 0
        self._last_added_in = ledger.turn.attempt_seq
        self._ledger = ledger
        self._turn = ledger.turn
        self._live: Conversation | None = None

    @property
    def has_reply(self) -> bool:
        return self._replies > 0

    def count_reply(self, added_in: int) -> None:
        """For each of the run's replies, new or recorded, with the attempt that added it."""
        self._replies += 1
        self._last_added_in = added_in

    @contextlib.contextmanager
    def streaming_to(self, conversation: Conversation) -> Iterator[None]:
        self._live = conversation
        try:
            yield
        finally:
            self._live = None

    async def listen(self, ctx: RunContext[Any], events: AsyncIterable[ai.AgentStreamEvent]) -> None:
        async for event in events:
            piece = event.part if isinstance(event, ai.PartStartEvent) else getattr(event, "delta", None)
            if self._live and isinstance(piece, ai.TextPart | ai.ThinkingPart):
                self._live.stream(piece.content, thinking=isinstance(piece, ai.ThinkingPart))
            elif self._live and isinstance(piece, ai.TextPartDelta | ai.ThinkingPartDelta):
                self._live.stream(piece.content_delta or "", thinking=isinstance(piece, ai.ThinkingPartDelta))

    def add_reply(self, conversation: Conversation, reply: ai.ModelResponse) -> None:
        text = "".join(part.content for part in reply.parts if isinstance(part, ai.TextPart))
        thinking = "".join(part.content for part in reply.parts if isinstance(part, ai.ThinkingPart))
        conversation.add_reply(_shortened(text), calls=self._calls(reply, self._replies + 1), thinking=thinking)

    def open_calls(self, place: Place, reply: ai.ModelResponse) -> None:
        """Give each call's place its id. A failed turn has closed its calls, so a retry shows those that run again."""
        again = []
        for part, call in zip(reply.tool_calls, self._calls(reply, self._replies), strict=True):
            place.call(part.tool_call_id).call_id = call["call_id"]
            again += [] if place.call(part.tool_call_id).is_past else [call]
        key = f"{place.path} shown in {self._turn.attempt_seq}"
        if again and self._last_added_in != self._turn.attempt_seq and not self._ledger.has(key):
            self._ledger.note(key, True)
            self._turn.conversation.add_reply(calls=again)

    async def add_result(self, call_id: str, part: ai.ToolReturnPart) -> None:
        files = [file for file in part.files if isinstance(file, ai.BinaryContent)]
        references = [await self._ledger.files.attach(file.data, file.media_type) for file in files]
        self._turn.conversation.add_result(
            call_id,
            part.tool_name or "?",
            _shortened(part.model_response_str(wrap_if_error=False)),
            outcome=_OUTCOMES.get(part.outcome, "failed"),
            attachments=filter(None, references),
        )

    def add_doubt(self, call_id: str, call: ai.ToolCallPart) -> None:
        text = "The turn failed before this call had a result. It may or may not have taken effect."
        self._turn.conversation.add_result(call_id, call.tool_name, text, outcome="interrupted")

    def _calls(self, reply: ai.ModelResponse, nth: int) -> list[Json]:
        """The ids are ours, since some providers use the same in every reply."""
        return [
            {
                "call_id": f"call_{self._turn.attempt_seq}_{nth}_{number}",
                "name": call.tool_name or "?",
                "arguments": call.args if isinstance(call.args, str) and call.args else call.args_as_json_str(),
            }
            for number, call in enumerate(reply.tool_calls, 1)
        ]


async def as_messages(entries: list[Json], files: Files) -> list[ai.ModelMessage]:
    """Return entries of which the agent has no messages of its own: new ones, and those of turns with no answer."""
    messages: list[ai.ModelMessage] = []
    order: dict[str, int] = {}
    for entry in entries:
        if entry["role"] == "assistant":
            order = {call["call_id"]: number for number, call in enumerate(entry["calls"])}
            parts: list[ai.ModelResponsePart] = [ai.TextPart(entry["text"])] if entry["text"].strip() else []
            parts += [ai.ToolCallPart(it["name"], _object(it["arguments"]), it["call_id"]) for it in entry["calls"]]
            messages += [ai.ModelResponse(parts)] if parts else []
        elif entry["role"] == "user":
            messages.append(ai.ModelRequest([ai.UserPromptPart(await content_of(entry, files))]))
        else:
            content = await content_of(entry, files)
            outcome: Any = {"ok": "success", "denied": "denied"}.get(entry["outcome"], "failed")
            results: list[Any] = [ai.ToolReturnPart(entry["name"], content, entry["call_id"], outcome=outcome)]
            if messages and isinstance(messages[-1].parts[0], ai.ToolReturnPart):
                results += messages.pop().parts
            messages.append(ai.ModelRequest(sorted(results, key=lambda part: order.get(part.tool_call_id, 0))))
    return messages


async def content_of(entry: Json, files: Files) -> str | list[ai.UserContent]:
    text: str = entry["text"]
    content: list[ai.UserContent] = [text] if text.strip() else []
    for file in entry.get("attachments", ()):
        media_type = file["media_type"].partition(";")[0].strip()  # Providers know none with a charset.
        binary = ai.BinaryContent(await files.read(file["id"]), media_type=media_type, identifier=file["name"])
        content.append(ai.BinaryContent.narrow_type(binary))
    return content if entry.get("attachments") else text


def _object(arguments: str) -> str:
    """Some providers refuse a history with anything else."""
    with contextlib.suppress(ValueError):
        if isinstance(json.loads(arguments), dict):
            return arguments
    return "{}"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}\n[{len(text) - _MAX_TEXT} characters left out]"
