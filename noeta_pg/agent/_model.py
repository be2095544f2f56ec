"""Calls a model through Pydantic AI."""

import asyncio
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    UserPromptPart,
    repair_messages,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from noeta_pg._conversation import add_usage
from noeta_pg._retry import MAX_BACKOFF
from noeta_pg._steps import in_thread
from noeta_pg.agent._messages import adapt_ids
from noeta_pg.agent._plugin import ModelCall
from noeta_pg.agent._rate_limit import Throttles
from noeta_pg.agent._retries import pause_before_retry
from noeta_pg.agent._state import CUT_OFF, Json
from noeta_pg.pydantic_ai._providers import spent_on, without_sdk_retries

# A model has a pool of HTTP connections, which is worth keeping, and belongs to one event loop.
_by_name: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, Model]] = weakref.WeakKeyDictionary()


class ReplyCutOff(ConnectionError):
    """The stream ended before the reply did."""


class Stream:
    """One reply as it arrives. What has come so far can be read even after `read` was cancelled."""

    def __init__(self, on_text: Callable[..., None] = lambda text, thinking: None) -> None:
        self._on_text = on_text
        self._pieces: list[str] = []
        self._response: StreamedResponse | None = None
        self._asked: Json = {}

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def spent(self) -> Json:
        """Its `usage` so far and, once it has been asked for, its `model` and any `cost`."""
        return {"usage": {}, **self._asked} if self._response is None else spent_on(self._response.get())

    async def read(
        self, call: ModelCall, messages: list[ModelMessage], output: ToolDefinition | None = None
    ) -> ModelResponse:
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.schema) for t in call.tools
        ]
        model = await by_name(call.model)
        self._asked = {"model": model.model_name}
        settings = without_sdk_retries(model, call.settings)
        instructions = [InstructionPart(call.instructions)] if call.instructions else None
        parameters = ModelRequestParameters(function_tools=tools, instruction_parts=instructions, **_asking_for(output))
        adapt_ids(messages, model)
        # The direct API leaves this to its caller. It is where a model flags text that poses as the system's, and fits
        # ids to its provider. It reads some settings from the parameters, where `prepare_request` puts them.
        messages = repair_messages(model.prepare_messages(messages, model.prepare_request(settings, parameters)[1]))
        async with model_request_stream(
            model, messages, model_settings=settings, model_request_parameters=parameters
        ) as self._response:
            async for event in self._response:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    self._add(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    self._add(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, ThinkingPart):
                    self._on_text(event.part.content, thinking=True)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, ThinkingPartDelta):
                    self._on_text(event.delta.content_delta or "", thinking=True)
        response = self._response.get()
        _check(response, model)
        return response

    def _add(self, text: str) -> None:
        self._pieces.append(text)
        self._on_text(text, thinking=False)


def _asking_for(output: ToolDefinition | None) -> dict[str, Any]:
    if output is None:
        return {}
    as_text = OutputObjectDefinition(output.parameters_json_schema, name=output.name)
    return {"output_mode": "auto", "output_tools": [output], "output_object": as_text, "allow_text_output": False}


def name_of(model: Model | str) -> str:
    return model if isinstance(model, str) else model.model_id


async def complete(
    call: ModelCall, prompt: str, usage: Json, retries: int, backoff: timedelta, throttles: Throttles
) -> str:
    """Make a call outside the conversation. Nothing durable could wait out a failure here, so this process does."""
    failures = 0
    while True:
        await throttles.wait()
        stream = Stream()
        try:
            reply = await stream.read(call, [ModelRequest([UserPromptPart(prompt)], instructions=call.instructions)])
        except Exception as error:
            await throttles.note(error)
            pause = pause_before_retry(error, failures, retries, backoff)
            if pause is None or pause > MAX_BACKOFF:
                raise
        else:
            if reply.finish_reason == "length":
                raise exceptions.OutputTokenLimitExceeded(CUT_OFF)
            if reply.state == "suspended":
                raise exceptions.UnexpectedModelBehavior("the provider paused the reply to run tools of its own")
            if not stream.text.strip():
                raise exceptions.UnexpectedModelBehavior("the model's reply has no text")
            return stream.text
        finally:
            spent = stream.spent()
            add_usage(usage, spent["usage"])
            if "model" in spent:
                usage["model"] = spent["model"]
            if "cost" in spent:
                usage["cost"] = usage.get("cost", 0) + spent["cost"]
        failures += 1
        await asyncio.sleep(pause.total_seconds())


def _check(response: ModelResponse, model: Model) -> None:
    """Raise if a stream that ended without an error has brought no reply to act on."""
    details = response.provider_details or {}
    # Chat Completions takes any end of the stream for "stop". A real end comes with a reason, or with the usage.
    unsigned = response.provider_url and "finish_reason" not in details and not response.usage.total_tokens
    # The other sort of suspension is a job in the provider's background, whose stream has broken.
    paused = response.state == "suspended" and model.continuation_delay(response) is None
    if not (response.state == "complete" or paused) or response.finish_reason == "error" or unsigned:
        raise ReplyCutOff("the provider's stream ended before the reply did")
    if response.finish_reason == "content_filter" or details.get("refusal"):  # Whatever came before it is void.
        why = details.get("refusal") or details.get("finish_reason") or "no reason given"
        raise exceptions.ContentFilterError(f"the provider refused to answer: {why}")
    if details.get("finish_reason") == "model_context_window_exceeded":
        raise exceptions.ModelContextWindowExceededError(model.model_name, "the reply ran into the end of the context")
    if response.finish_reason == "length" and not (response.tool_calls or (response.text or "").strip()):
        raise exceptions.OutputTokenLimitExceeded(
            "the model ran out of tokens before it said anything: raise max_tokens in model_settings"
        )


async def by_name(model: Model | str) -> Model:
    if not isinstance(model, str):
        return model
    known = _by_name.setdefault(asyncio.get_running_loop(), {})
    if model not in known:  # In a thread, because importing a provider's SDK takes a second.
        known.setdefault(model, await in_thread(lambda: infer_model(model)))
    return known[model]
