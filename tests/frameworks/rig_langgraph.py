"""LangChain's `create_agent`, which is a LangGraph graph."""

import base64
import json
import os
from typing import Any

import httpx2
import openai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import StructuredTool
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from noeta_pg import Attachment
from noeta_pg.langgraph import DurableGraph
from tests.frameworks.rig import Call, ProviderError, Seen, Thought, Usage

TITLE = "LangGraph"
UNSUPPORTED = {}

os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false")


def build(spec):
    approvals = {tool.name: True for tool in spec.tools if tool.approval}
    agent = create_agent(
        ChatModel(model=spec.model),
        [*map(as_tool, spec.tools), *map(as_question, spec.questions)],
        system_prompt="Be brief.",
        middleware=[HumanInTheLoopMiddleware(approvals), tell_errors],
    )
    return DurableGraph(
        agent,
        kind=spec.kind,
        chat=spec.chat,
        deps=spec.deps,
        retry_safe=[tool.name for tool in spec.tools if tool.retry_safe],
        description=spec.description,
        retries=spec.retries,
        backoff=spec.backoff,
    )


@wrap_tool_call
async def tell_errors(request, handler):
    try:
        return await handler(request)
    except GraphBubbleUp:
        raise
    except Exception as error:
        call = request.tool_call
        return ToolMessage(str(error), tool_call_id=call["id"], name=call["name"], status="error")


def as_tool(tool):
    async def run(**arguments):
        result = await tool.run(arguments, get_runtime().context)
        if isinstance(result, Attachment):
            return [{"type": "image", "base64": base64.b64encode(result.data).decode(), "mime_type": result.media_type}]
        return result

    return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.schema, coroutine=run)


def as_question(question):
    return StructuredTool.from_function(lambda: interrupt(question.text), name=question.name, description="Ask.")


class ChatModel(BaseChatModel):
    model: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        raise NotImplementedError

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        try:
            async for piece in self.model.reply([part for message in messages for part in parts_of(message)]):
                yield ChatGenerationChunk(message=self._chunk(piece))
        except ProviderError as error:
            response = httpx2.Response(error.status, request=httpx2.Request("POST", "http://127.0.0.1/"))
            raise openai.APIStatusError(str(error), response=response, body=None) from None

    def _chunk(self, piece):
        match piece:
            case Thought(text):
                return AIMessageChunk("", additional_kwargs={"reasoning_content": text})
            case Call(name, arguments, call_id):
                call = {"name": name, "args": json.dumps(arguments), "id": call_id, "index": hash(call_id)}
                return AIMessageChunk("", tool_call_chunks=[call])
            case Usage(tokens_in, tokens_out):
                usage = {"input_tokens": tokens_in, "output_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
                return AIMessageChunk("", usage_metadata=usage, response_metadata={"model_name": self.model.name})
        return AIMessageChunk(piece)


def parts_of(message):
    files = [(it["mime_type"], base64.b64decode(it["base64"])) for it in message.content_blocks if "base64" in it]
    if message.type == "human":
        yield Seen("user", str(message.text), files=files)
    elif message.type == "tool":
        yield Seen("result", str(message.text), message.tool_call_id, files)
    elif message.type == "ai":
        if message.text or not message.tool_calls:
            yield Seen("assistant", str(message.text))
        yield from (Seen("call", call["name"], call["id"]) for call in message.tool_calls)
