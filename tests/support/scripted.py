"""A model that follows a script, and refuses a malformed conversation as a provider would.

    Scripted(call("look_up", order="7"), "It has shipped.")

Its nth reply in a conversation is the script's nth line, so it needs no memory, and works across processes. A line is
a text, a `call`, an exception to raise, an asyncio.Event to wait for, a list of these, or a function that is given
what the model `saw` and returns a line. Past its end, the script repeats its last line.
"""

import asyncio
import json
from typing import NamedTuple

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


class _Call(NamedTuple):
    name: str
    arguments: str


def call(name, text=None, /, **arguments):
    """A tool call. `text` stands for the arguments exactly as the model wrote them."""
    return _Call(name, json.dumps(arguments) if text is None else text)


class Scripted(FunctionModel):
    def __init__(self, *script, name="scripted"):
        super().__init__(stream_function=self._stream, model_name=name)
        self._script = script
        #: For each request, the conversation as (role, text) pairs. The roles: user, assistant, call, result.
        self.saw = []
        #: For each request, Pydantic AI's messages and AgentInfo.
        self.requests = []

    @property
    def results(self):
        return [text for role, text in self.saw[-1] if role == "result"]

    async def _stream(self, messages, info):
        self.requests.append((messages, info))
        self.saw.append(saw := flattened(messages))
        replies = sum(isinstance(message, ModelResponse) for message in messages)
        line = self._script[min(replies, len(self._script) - 1)]
        line = line(saw) if callable(line) else line
        for index, piece in enumerate(line if isinstance(line, list) else [line]):
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, asyncio.Event):
                await piece.wait()
            elif isinstance(piece, _Call):  # Every reply has the same ids, as with some providers.
                yield {index: DeltaToolCall(piece.name, piece.arguments, tool_call_id=f"call_{index}")}
            else:
                yield piece


def flattened(messages):
    saw, unanswered, used = [], [], set()
    for message in messages:
        assert message.parts, "an empty message"
        for part in message.parts:
            if isinstance(part, ToolReturnPart):
                assert unanswered[:1] == [part.tool_call_id], f"result {part.tool_call_id} is out of place"
                unanswered.pop(0)
                saw.append(("result", part.content))
            elif isinstance(part, UserPromptPart):
                assert not unanswered, "a message between a call and its result"
                assert part.content.strip(), "a blank message"
                saw.append(("user", part.content))
            elif isinstance(part, ToolCallPart):
                assert part.tool_call_id not in used, "a call's id is used twice"
                used.add(part.tool_call_id)
                unanswered.append(part.tool_call_id)
                saw.append(("call", part.tool_name))
            elif isinstance(part, TextPart):
                saw.append(("assistant", part.content))
    assert not unanswered, f"calls with no result: {unanswered}"
    assert saw[-1][0] in ("user", "result"), "the conversation ends with the model's own words"
    return saw
