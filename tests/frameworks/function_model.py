"""The suite's model as one of Pydantic AI, which the built-in agent calls too."""

import json
from contextlib import asynccontextmanager

from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from tests.frameworks.rig import Call, Model, ProviderError, Seen, Thought, Usage


class Scripted(FunctionModel):
    def __init__(self, model: Model):
        super().__init__(self._whole, stream_function=self._stream, model_name=model.name)
        self._model = model

    @asynccontextmanager
    async def request_stream(self, *args, **kwargs):
        """A FunctionModel guesses at a stream's usage."""
        async with super().request_stream(*args, **kwargs) as response:
            events = response._get_event_iterator

            async def with_usage():
                async for event in events():
                    yield event
                response._usage = self._usage()

            response._get_event_iterator = with_usage
            yield response

    def _usage(self):
        return RequestUsage(**vars(self._model.usage))

    async def _pieces(self, messages):
        try:
            async for piece in self._model.reply([seen for m in messages for part in m.parts if (seen := _seen(part))]):
                if not isinstance(piece, Usage):
                    yield piece
        except ProviderError as error:
            raise ModelHTTPError(error.status, self.model_name, str(error)) from None

    async def _stream(self, messages, info):
        calls = 0
        async for piece in self._pieces(messages):
            if isinstance(piece, Call):
                calls += 1
                yield {calls: DeltaToolCall(piece.name, json.dumps(piece.arguments), tool_call_id=piece.call_id)}
            else:
                yield {0: DeltaThinkingPart(content=piece.text)} if isinstance(piece, Thought) else piece

    async def _whole(self, messages, info):
        parts = []
        async for piece in self._pieces(messages):
            if isinstance(piece, Call):
                parts.append(ai.ToolCallPart(piece.name, piece.arguments, piece.call_id))
            elif isinstance(piece, Thought):
                parts.append(ai.ThinkingPart(piece.text))
            elif parts and isinstance(parts[-1], ai.TextPart):
                parts[-1].content += piece
            else:
                parts.append(ai.TextPart(piece))
        return ai.ModelResponse(parts, usage=self._usage())


def _seen(part):
    match part:
        case ai.UserPromptPart():
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = [getattr(item, "content", item) for item in items if isinstance(item, str | ai.TextContent)]
            return Seen("user", "\n".join(texts), files=_files(items))
        case ai.TextPart():
            return Seen("assistant", part.content)
        case ai.ToolCallPart():
            return Seen("call", part.tool_name, part.tool_call_id)
        case ai.ToolReturnPart():
            return Seen("result", part.model_response_str(), part.tool_call_id, _files(part.files))
        case ai.RetryPromptPart():
            return Seen("result" if part.tool_name else "user", part.model_response(), part.tool_call_id)
    return None


def _files(items):
    return tuple((item.media_type, item.data) for item in items if isinstance(item, ai.BinaryContent))
