"""A model that follows a script."""

import asyncio
import inspect
import json
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from pydantic_ai import messages as ai
from pydantic_ai.models.function import AgentInfo, DeltaThinkingPart, DeltaToolCall, FunctionModel


class _Call(NamedTuple):
    name: str
    arguments: str


class _Thought(NamedTuple):
    text: str


class ScriptedModel(FunctionModel):
    """Gives the script's nth line as the nth reply of each conversation, and past its end, the last line again.

    It needs no memory for that, so it works across tasks and processes. A line is a text, a `call`, `thinking`, an
    exception to raise, an Event of threading or asyncio to wait for, or a list of these, which are streamed in order.
    It can also be a function that is given what the model `saw`, and returns a line. Like a provider, it refuses a
    malformed conversation. Costs are those of the model that it is named after, if any.
    """

    def __init__(self, *script: Any, name: str = "scripted") -> None:
        if not script:
            raise ValueError("a script needs at least one line")
        super().__init__(self._whole, stream_function=self._stream, model_name=name)
        self._script = script
        #: For each request, the conversation as (role, content) pairs. The roles: user, assistant, call, result.
        self.saw: list[list[tuple[str, Any]]] = []
        #: For each request, Pydantic AI's messages and AgentInfo.
        self.requests: list[tuple[list[ai.ModelMessage], AgentInfo]] = []

    @staticmethod
    def call(name: str, text: str | None = None, /, **arguments: Any) -> Any:
        """A tool call. `text` stands for the arguments exactly as the model wrote them."""
        return _Call(name, json.dumps(arguments) if text is None else text)

    @staticmethod
    def thinking(text: str) -> Any:
        return _Thought(text)

    @property
    def results(self) -> list[Any]:
        """The tools' results in the last request."""
        return [content for role, content in self.saw[-1] if role == "result"]

    async def _pieces(self, messages: list[ai.ModelMessage], info: AgentInfo) -> AsyncIterator[tuple[int, Any]]:
        self.requests.append((messages, info))
        self.saw.append(saw := list(_flattened(messages)))
        replies = sum(isinstance(message, ai.ModelResponse) for message in messages)
        line = self._script[min(replies, len(self._script) - 1)]
        line = line(saw) if callable(line) else line
        line = await line if inspect.isawaitable(line) else line
        for index, piece in enumerate(line if isinstance(line, list) else [line]):
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, asyncio.Event):
                await piece.wait()
            elif isinstance(piece, threading.Event):  # A thread that waited for it could not be cancelled.
                while not piece.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            elif isinstance(piece, str | _Call | _Thought):
                yield index, piece
            else:
                raise TypeError(f"a script cannot have {piece!r}: a reply is a text, or ScriptedModel.call(...)")

    async def _stream(self, messages: list[ai.ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        async for index, piece in self._pieces(messages, info):
            if isinstance(piece, _Call):  # Every reply has the same ids, as with some providers.
                yield {index: DeltaToolCall(piece.name, piece.arguments, tool_call_id=f"call_{index}")}
            else:
                yield {index: DeltaThinkingPart(content=piece.text)} if isinstance(piece, _Thought) else piece

    async def _whole(self, messages: list[ai.ModelMessage], info: AgentInfo) -> ai.ModelResponse:
        parts: list[ai.ModelResponsePart] = []
        async for index, piece in self._pieces(messages, info):
            if isinstance(piece, _Call):
                parts.append(ai.ToolCallPart(piece.name, piece.arguments, f"call_{len(messages)}_{index}"))
            elif isinstance(piece, _Thought):
                parts.append(ai.ThinkingPart(piece.text))
            elif parts and isinstance(last := parts[-1], ai.TextPart):
                last.content += piece
            else:
                parts.append(ai.TextPart(piece))
        return ai.ModelResponse(parts)


def _flattened(messages: list[ai.ModelMessage]) -> Iterator[tuple[str, Any]]:
    unanswered: list[str] = []
    used: set[str] = set()
    for message in messages:
        _require(bool(message.parts), "an empty message")
        for part in message.parts:
            if isinstance(part, ai.ToolReturnPart) or (isinstance(part, ai.RetryPromptPart) and part.tool_name):
                _require(unanswered[:1] == [part.tool_call_id], f"result {part.tool_call_id} is out of place")
                unanswered.pop(0)
                yield "result", part.content
            elif isinstance(part, ai.UserPromptPart | ai.RetryPromptPart):
                _require(not unanswered, "a message between a call and its result")
                _require(not isinstance(part.content, str) or bool(part.content.strip()), "a blank message")
                yield "user", part.content
            elif isinstance(part, ai.ToolCallPart):
                _require(part.tool_call_id not in used, "a call's id is used twice")
                used.add(part.tool_call_id)
                unanswered.append(part.tool_call_id)
                yield "call", part.tool_name
            elif isinstance(part, ai.TextPart):
                yield "assistant", part.content
    _require(not unanswered, f"calls with no result: {unanswered}")
    _require(isinstance(messages[-1], ai.ModelRequest), "it ends with the model's own words")


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(f"a provider would refuse this conversation: {fault}")
