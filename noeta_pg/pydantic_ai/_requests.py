"""Pydantic AI's deferred tool calls, as requests."""

import asyncio
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolCallPart, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_core import to_jsonable_python

from noeta_pg.pydantic_ai._approvals import Approvals, compare
from noeta_pg.pydantic_ai._edits import as_text
from noeta_pg.pydantic_ai._engine import Engine


class Requests(AbstractCapability[Any]):
    """Opens a request for each call that the agent's own handlers have left, all at once, and waits for them all."""

    def __init__(self, engine: Engine, approvals: Approvals) -> None:
        self._engine = engine
        self._approvals = approvals

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        results = DeferredToolResults()

        async def approve(call: ToolCallPart) -> None:
            results.approvals[call.tool_call_id] = await self._approvals.decide(ctx, call, _detail(call, requests))

        async def ask(call: ToolCallPart) -> None:
            results.calls[call.tool_call_id] = await self._result(call, _detail(call, requests))

        await asyncio.gather(*map(approve, requests.approvals), *map(ask, requests.calls))
        return results

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """This is the last hook to see the arguments."""
        compare(args)
        return args

    async def _result(self, call: ToolCallPart, detail: dict[str, Any]) -> Any:
        prompt = f"What is the result of {detail['tool']}?"
        # People are shown only a question's text, so that has the arguments too.
        questions = [{"id": "answer", "question": f"{prompt} {as_text(detail['arguments'])}", "options": []}]
        return await self._engine.result(call, prompt, {**detail, "questions": questions})


def _detail(call: ToolCallPart, requests: DeferredToolRequests) -> dict[str, Any]:
    # The arguments as they will be passed, which is what the person is to judge.
    arguments = requests.validated_args.get(call.tool_call_id)
    detail = {"tool": call.tool_name, "arguments": call.args_as_dict() if arguments is None else arguments}
    if metadata := requests.metadata.get(call.tool_call_id):
        detail["metadata"] = metadata
    return dict(to_jsonable_python(detail, inf_nan_mode="strings", bytes_mode="base64", fallback=repr))
