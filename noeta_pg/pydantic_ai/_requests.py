"""Pydantic AI's deferred tool calls, as a workflow's requests."""

import asyncio
import json
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolCallPart, ToolDenied
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_core import to_jsonable_python

from noeta_pg.workflow import Context


class Requests(AbstractCapability[Any]):
    """Opens a request for each call that the agent's own handlers have left, all at once, and waits for them all."""

    def __init__(self, ctx: Context, always_allowed: set[str]) -> None:
        self._workflow = ctx
        self._always_allowed = always_allowed

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        results = DeferredToolResults()

        async def approve(call: ToolCallPart) -> None:
            results.approvals[call.tool_call_id] = await self._approval(_detail(call, requests))

        async def ask(call: ToolCallPart) -> None:
            results.calls[call.tool_call_id] = await self._result(_detail(call, requests))

        await asyncio.gather(*map(approve, requests.approvals), *map(ask, requests.calls))
        return results

    async def _approval(self, detail: dict[str, Any]) -> bool | ToolDenied:
        tool = detail["tool"]
        if tool in self._always_allowed:
            return True
        answer = await self._workflow.request("approval", f"Run {tool}?", detail)
        if answer["decision"] != "allow":
            reason = answer["data"]
            return ToolDenied(f"Denied: {_as_text(reason)}" if reason else "Denied.")
        if answer["always"]:
            self._always_allowed.add(tool)
        return True

    async def _result(self, detail: dict[str, Any]) -> str:
        prompt = f"What is the result of {detail['tool']}?"
        # People are shown only a question's text, so that has the arguments too.
        questions = [{"id": "answer", "question": f"{prompt} {_as_text(detail['arguments'])}", "options": []}]
        answer = await self._workflow.request("question", prompt, {**detail, "questions": questions})
        return str(answer["answers"]["answer"]["other"])


def _detail(call: ToolCallPart, requests: DeferredToolRequests) -> dict[str, Any]:
    # The arguments as they will be passed, which is what the person is to judge.
    arguments = requests.validated_args.get(call.tool_call_id)
    detail = {"tool": call.tool_name, "arguments": call.args_as_dict() if arguments is None else arguments}
    if metadata := requests.metadata.get(call.tool_call_id):
        detail["metadata"] = metadata
    return dict(to_jsonable_python(detail, inf_nan_mode="strings", bytes_mode="base64", fallback=repr))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
