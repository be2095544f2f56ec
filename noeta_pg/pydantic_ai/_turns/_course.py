"""Holds a run to the course that it has taken.

A reply, a call's result, and the request that answers a reply are each recorded as they come out of the agent's hooks
and validators. In a later run those are called again, but they can start nothing, and what they make is set aside.
"""

import contextlib
import copy
from collections.abc import AsyncIterable, Awaitable, Callable
from contextvars import copy_context
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    AgentStreamEvent,
    CallToolsNode,
    FunctionToolResultEvent,
    ModelMessage,
    ModelRequest,
    ModelRequestNode,
    ModelRequestPart,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext

from noeta_pg import Conversation
from noeta_pg.pydantic_ai._approvals import Approvals
from noeta_pg.pydantic_ai._engine import Json, restore_http_class
from noeta_pg.pydantic_ai._turns import _secrets
from noeta_pg.pydantic_ai._turns._calls import Calls
from noeta_pg.pydantic_ai._turns._places import NotOnRecord, Place, here
from noeta_pg.pydantic_ai._turns._transcript import Transcript


class Course(AbstractCapability[Any]):
    """Serves one run. Only the turn's own has a `transcript`, and a delegate's has none."""

    def __init__(self, run: Place, transcript: Transcript | None) -> None:
        self._run = run
        self._ledger = run.ledger
        self._files = run.ledger.files
        self._transcript = transcript
        self._calls: Calls | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=(Approvals,))

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        self._run.run_id = ctx.run_id
        with self._run.entered():
            return await handler()

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        place = self._run.inner = self._run.child("node")
        try:
            if not isinstance(node, CallToolsNode):
                return await handler(node)
            if self._ledger.has(place.path):
                return await self._pass_again(ctx, place, lambda: handler(node))
            return await self._answer(ctx, place, node.model_response, lambda: handler(node))
        finally:
            self._run.inner = None

    # Replies

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        """This step is around the model's own, so that the live text lasts until the hooks are done with the reply."""
        key, place, outside = here().key("reply"), here(), copy_context()
        made: list[ModelResponse] = []
        has_run, place.replied_in = False, self._ledger.turn.attempt_seq

        async def work(conversation: Conversation) -> Json:
            nonlocal has_run
            if place.is_past:
                raise NotOnRecord
            has_run = True
            live = self._transcript.streaming_to(conversation) if self._transcript else contextlib.nullcontext()
            with live, place.within_step(outside):
                made.append(await handler(request_context))
            _make_ids_unique(made[0], ctx.messages)
            if self._transcript:
                self._transcript.add_reply(conversation, made[0])
            return {"messages": await self._files.dump(made), "attempt": self._ledger.turn.attempt_seq}

        async def again() -> None:
            with place.as_past():
                await handler(request_context)

        try:
            record = await self._ledger.step(key, work, name="reply", effect=False)
        except Exception as error:
            if not has_run:
                await again()  # If it fails too, its error is whole, unlike the log's.
                restore_http_class(error)
            raise
        if self._transcript:
            self._transcript.count_reply(record["attempt"])
        if has_run:
            return made[0]
        place.replied_in = record["attempt"]
        with contextlib.suppress(Exception):
            await again()
        [response] = await self._files.load(copy.deepcopy(record["messages"]))
        assert isinstance(response, ModelResponse)
        return response

    # What answers them

    async def _answer(
        self, ctx: RunContext[Any], place: Place, reply: ModelResponse, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        calls = [place.call(call.tool_call_id) for call in reply.tool_calls]
        for call in calls:
            call.is_past |= self._ledger.has(call.path)
        if self._transcript:
            self._transcript.open_calls(place, reply)

        following = await self._with_calls(run)
        if isinstance(following, ModelRequestNode):
            parts = following.request.parts
            await self._settle(place, parts)
            # A result that has a note of its own is not stored twice.
            noted = {call.tool_call_id: self._ledger.recall(call.path) for call in calls}
            data = [
                part["tool_call_id"] if part == noted.get(part.get("tool_call_id")) else part
                for part in await self._dump(parts)
            ]
            self._ledger.note(place.path, data)
        elif isinstance(ctx.messages[-1], ModelRequest):
            await self._settle(place, ctx.messages[-1].parts)
        return following

    async def _with_calls(self, run: Callable[[], Awaitable[Any]]) -> Any:
        calls = self._calls = Calls()
        try:
            return await run()
        except Exception:
            async for place, call, result in calls.finish_effects():
                if self._ledger.has(place.path):
                    continue
                if result:
                    await self._note_result(place, result)
                elif self._transcript and place.call_id:
                    self._transcript.add_doubt(place.call_id, call)
            await self._ledger.turn.commit()
            raise
        finally:
            self._calls = None
            await calls.close()

    async def _pass_again(self, ctx: RunContext[Any], place: Place, run: Callable[[], Awaitable[Any]]) -> Any:
        place.is_past, before = True, list(ctx.messages)
        following = None
        with contextlib.suppress(Exception):
            following = await run()
        if not isinstance(following, ModelRequestNode):
            ctx.messages[:] = before
            following = ModelRequestNode[Any, Any](ModelRequest([]))
        data = self._ledger.recall(place.path)
        data = [self._ledger.recall(place.call(part).path) if isinstance(part, str) else part for part in data]
        following.request.parts = await self._load(data)
        return following

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """It would make the model stream. The events of calls come here all the same."""
        return False

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterable[AgentStreamEvent]:
        async for event in stream:
            if isinstance(event, FunctionToolResultEvent) and (place := self._run.inner) and not place.is_past:
                await self._note_result(place.call(event.part.tool_call_id), event.part)
                await self._ledger.turn.commit()
            yield event

    async def _settle(self, place: Place, parts: Any) -> None:
        """Note the results that no event has brought."""
        for part in parts:
            if isinstance(part, ToolReturnPart) and not self._ledger.has(place.call(part.tool_call_id).path):
                await self._note_result(place.call(part.tool_call_id), part)

    async def _note_result(self, call: Place, part: ToolReturnPart) -> None:
        """The model gets the first result that the call had, and as the log has it, with no secret."""
        [data] = await self._dump([part])
        if (noted := self._ledger.note(call.path, data)) != data:
            [as_noted] = await self._load([noted])
            vars(part).update(vars(as_noted))
        if self._transcript and call.call_id and not call.is_past:
            await self._transcript.add_result(call.call_id, part)

    async def _dump(self, parts: Any) -> list[Json]:
        [request] = await self._files.dump([ModelRequest(parts)])
        return list(request["parts"])

    async def _load(self, parts: list[Json]) -> list[ModelRequestPart]:
        [request] = await self._files.load([{"kind": "request", "parts": parts}])
        assert isinstance(request, ModelRequest)
        return list(request.parts)

    # Calls run side by side, so each has a place of its own.

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Callable[[Any], Awaitable[Json]],
    ) -> Json:
        _secrets.refuse_if_masked(self._ledger, call)
        with here().call(call.tool_call_id).entered():
            return await handler(args)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: Callable[[Json], Awaitable[Any]],
    ) -> Any:
        place = here().call(call.tool_call_id)
        with place.entered():
            # A call that some other tool makes is that one's to cancel.
            if self._calls and self._run.inner is not None and place is self._run.inner.calls.get(call.tool_call_id):
                return await self._calls.run(place, call, lambda: handler(args))
            return await handler(args)


def _make_ids_unique(reply: ModelResponse, history: list[ModelMessage]) -> None:
    """Some models use the same in every reply, and others refuse such a history."""
    earlier = [message for message in history if isinstance(message, ModelResponse) and message is not reply]
    used = {call.tool_call_id for message in earlier for call in message.tool_calls}
    for call in reply.tool_calls:
        while call.tool_call_id in used:
            call.tool_call_id += f"_{len(history)}"
        used.add(call.tool_call_id)
