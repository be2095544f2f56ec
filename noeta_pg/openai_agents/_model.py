"""Makes each model call a step, which streams its text, and records its reply and what it cost."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, cast

from agents import (
    FunctionTool,
    HostedMCPTool,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Usage,
    UserError,
)
from agents.items import TResponseStreamEvent
from openai.types.responses import Response, ResponseCompletedEvent, ResponseUsage
from pydantic import TypeAdapter

from noeta_pg import Conversation
from noeta_pg.openai_agents import _sdk
from noeta_pg.openai_agents._run import Run, here, step
from noeta_pg.openai_agents._tools import approvals_of, keep_approvals
from noeta_pg.openai_agents._transcript import call_of, is_answer
from noeta_pg.turns import price, transient

Json = dict[str, Any]

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_TEXT = {"response.output_text.delta", "response.refusal.delta"}
_THINKING = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_ENDINGS = {"response.completed", "response.incomplete", "response.failed"}
_PASSING_CODES = {"server_error", "rate_limit_exceeded"}
_USAGE = TypeAdapter(Usage)


class BrokenStream(ModelBehaviorError, ConnectionError):
    """The reply was cut off by a fault that may pass."""


class SteppedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        return cast(Model, stepped(self._provider.get_model(model_name), model_name))


def stepped(model: Any, name: str | None = None) -> Any:
    """A model's name stays a name, since the SDK chooses default settings by it."""
    return _Stepped(model, name) if isinstance(model, Model) and not isinstance(model, _Stepped) else model


@Model.register
class _Stepped:
    """It does not inherit from Model, so that whatever else the SDK asks of it goes to the real one."""

    def __init__(self, model: Model, name: str | None) -> None:
        self._model = model
        self._name = str(getattr(model, "model", None) or name or type(model).__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        return False  # A call that has a record is never dispatched.

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        record = await _Call(self._model, self._name, dict(zip(_PARAMETERS, given, strict=False)) | named).result()
        output, usage = _response(record).output, _USAGE.validate_python(record["usage"])
        response = ModelResponse([], usage, record["id"], record["request_id"], end_turn=record["end_turn"])
        response.output = output  # Validation would refuse what the provider's own client lets through.
        return response

    async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[TResponseStreamEvent]:
        """For a run within the turn that is streamed. Of a call that has a record, only the last event comes again."""
        events, loop = asyncio.Queue[TResponseStreamEvent | None](), asyncio.get_running_loop()
        call = _Call(self._model, self._name, dict(zip(_PARAMETERS, given, strict=False)) | named)
        call.listener = lambda event: loop.call_soon_threadsafe(events.put_nowait, event)
        calling = asyncio.create_task(call.result())
        calling.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
        finally:
            calling.cancel()
            await asyncio.wait([calling])
        record = calling.result()
        last = ResponseCompletedEvent(type="response.completed", sequence_number=0, response=_response(record))
        yield Model.with_turn_decision(last, end_turn=record["end_turn"])


def _response(record: Json) -> Response:
    usage = ResponseUsage.model_construct(**record["usage"])
    return Response.model_construct(id=record["id"], output=record["output"], usage=usage, status="completed")


class _Call:
    def __init__(self, model: Model, name: str, request: Json) -> None:
        self.listener: Callable[[TResponseStreamEvent], object] | None = None
        self._model, self._name, self._request = model, name, request
        self._run: Run = here.get().run
        # The provider runs these servers' tools within the call, so to repeat it could repeat what they do.
        servers = {tool.tool_config["server_label"] for tool in request["tools"] if isinstance(tool, HostedMCPTool)}
        self._is_effect = not servers <= set(self._run.shared.retry_safe)

    async def result(self) -> Json:
        shared, transcript, given = self._run.shared, self._run.transcript, self._request["input"]
        transcript.settle(shared.turn.conversation, given if isinstance(given, list) else ())
        record: Json = await step(
            "model",
            self._work,
            shown_as=self._name,  # Not in the key: a deploy may change the model while the turn waits.
            effect=self._is_effect,
            supplied=self._supplied,
            transient=_transient,
        )
        keep_approvals(self._request["tools"], record["gated"])
        for name, is_agent in self._agents_among(record["output"]).items():
            if record["agents"].get(name, is_agent) != is_agent:  # Its steps have other keys now.
                shared.refuse(f"{name} has changed between an agent and a function in mid-turn, and would run again")
        transcript.expect(record["output"])
        transcript.held = record["output"] if self._holds(record["output"]) else []
        return {**record, "output": await shared.files.loaded(record["output"])}

    async def _work(self, conversation: Conversation) -> Json:
        run, request = self._run, dict(self._request)
        if isinstance(request["input"], list):
            request["input"] = await run.shared.files.loaded(
                run.transcript.with_notes(request["input"]), inline_text=True
            )
        async with asyncio.timeout(run.timeouts.get(id(run), run.timeouts.get(id(run.agent)))):
            response = await self._respond(conversation, request)
        if response.checkpoint_reason:
            raise UserError(f"the model paused at a checkpoint ({response.checkpoint_reason}), which cannot be resumed")
        output = [
            item.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False) for item in response.output
        ]
        output = [{"type": item.type, **data} for item, data in zip(response.output, output, strict=True)]
        for item in output:  # Some servers count from 0 in each turn, and the SDK would take the calls for one.
            if item["type"] == "function_call" and item.get("call_id") in run.used_ids:
                item["call_id"] += f"_{run.shared.turn.attempt_seq}"
        return self._record(conversation, await run.shared.files.stored(output), response)

    def _supplied(self, conversation: Conversation, data: Any) -> Json:
        content = [{"type": "output_text", "text": str(data), "annotations": []}]
        message = {"type": "message", "role": "assistant", "status": "completed", "content": content}
        return self._record(conversation, [message], ModelResponse([], Usage(), None))

    def _record(self, conversation: Conversation, output: list[Json], response: ModelResponse) -> Json:
        transcript = self._run.transcript
        transcript.write_reply(conversation, transcript.held)  # The run has gone on, so that was not its answer.
        if not self._holds(output):
            transcript.write_reply(conversation, output)
        usage = _USAGE.dump_python(response.usage, mode="json", exclude={"request_usage_entries"}, warnings=False)
        ids = {"id": response.response_id, "request_id": response.request_id}
        called = {call_of(item)["name"] for item in output if item["type"].endswith("_call")}
        gated = approvals_of(self._request["tools"], called)
        for item in output if self._run.call_id else ():
            if item["type"] == "mcp_call":
                self._run.shared.note_effect(str(self._run.call_id), item["name"])
        tools = {"gated": gated, "agents": self._agents_among(output)}
        return {"output": output, "usage": usage, **ids, "end_turn": response.end_turn, **tools}

    def _agents_among(self, output: list[Json]) -> dict[str, bool]:
        """Return whether each function tool that a reply calls is an agent."""
        called = {item["name"] for item in output if item["type"] == "function_call"}
        tools = (tool for tool in self._request["tools"] if isinstance(tool, FunctionTool) and tool.name in called)
        return {tool.qualified_name: _sdk.delegate_of(tool) is not None for tool in tools}

    def _holds(self, output: list[Json]) -> bool:
        return self._run.is_guarded and is_answer(output)

    async def _respond(self, conversation: Conversation, request: Json) -> ModelResponse:
        is_live = self._run.transcript.shown and not self._run.is_guarded
        if self._run.shared.streams or self.listener:
            with contextlib.suppress(NotImplementedError):
                return await self._stream(conversation, request, is_live)
        response = await self._model.get_response(**request)
        self._count(conversation, response.usage)
        return response

    async def _stream(self, conversation: Conversation, request: Json, is_live: bool) -> ModelResponse:
        # A server of Chat Completions streams its usage only if it is asked to, and then as its last chunk.
        is_counted = request["model_settings"].include_usage is not False
        request = {
            **request,
            "model_settings": dataclasses.replace(request["model_settings"], include_usage=is_counted),
        }
        events: Any = self._model.stream_response(*(request[name] for name in _PARAMETERS), **_options(request))
        if not isinstance(events, AsyncIterator):  # An `async def` that has no `yield` in it.
            await events
            raise NotImplementedError
        done: list[Any] = []
        response = None
        async with contextlib.aclosing(events) if isinstance(events, AsyncGenerator) else contextlib.nullcontext():
            async for event in events:
                if event.type in _ENDINGS:
                    response = self._ended(conversation, event, done)
                    continue
                if event.type in ("error", "response.error"):
                    raise _failure(getattr(event, "code", None), getattr(event, "message", ""))
                if event.type == "response.output_item.done":
                    done.append(event.item)
                elif is_live and event.type in _TEXT | _THINKING:
                    conversation.stream(event.delta, thinking=event.type in _THINKING)
                if self.listener:
                    self.listener(event)
        if response is None:
            raise BrokenStream("the model's stream ended before its reply did")
        if is_counted and isinstance(self._model, OpenAIChatCompletionsModel) and not response.usage.total_tokens:
            raise BrokenStream(
                "the model's stream ended before its usage: if it never has any, set include_usage=False"
            )
        return response

    def _ended(self, conversation: Conversation, event: Any, done: list[Any]) -> ModelResponse:
        final, decision = event.response, _sdk.decision_of(event)
        fields = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
        usage = Usage(requests=1, **{name: value for name in fields if (value := getattr(final.usage, name, None))})
        self._count(conversation, usage)
        checkpoint = getattr(decision, "checkpoint_reason", None)
        if getattr(decision, "rejected", False) or not (event.type == "response.completed" or checkpoint):
            reason = getattr(final.error, "message", None) or getattr(final.incomplete_details, "reason", event.type)
            raise _failure(getattr(final.error, "code", None), reason)
        response = ModelResponse([], usage, final.id, checkpoint_reason=checkpoint)
        response.output, response.end_turn = final.output or done, getattr(decision, "end_turn", None)
        return response

    def _count(self, conversation: Conversation, usage: Usage) -> None:
        tokens = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.input_tokens_details.cached_tokens or 0,
            "cache_write_tokens": getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
        }
        # A provider that gave no counts has not said that the call was free.
        cost = price(self._name.rpartition("/")[2], None, **tokens) if any(tokens.values()) else None
        conversation.record_usage(self._name, requests=usage.requests or 1, cost=cost, **tokens)


def _options(request: Json) -> Json:
    return {name: value for name, value in request.items() if name not in _PARAMETERS}


def _transient(error: Exception) -> float | None:
    """An error in the middle of a stream has a type, but no status."""
    pause = transient(error)
    return 0 if pause is None and getattr(error, "type", None) == "server_error" else pause


def _failure(code: str | None, reason: str) -> ModelBehaviorError:
    return (BrokenStream if code in _PASSING_CODES else ModelBehaviorError)(f"the model did not finish: {reason}")
