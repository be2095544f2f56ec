"""Once a person has been asked about a call, their answer decides it.

The rule that made it a request may say otherwise in a later run, after a deploy or because it looks something up. The
call would then run in spite of a denial or an edit.
"""

from dataclasses import replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolCallPart,
    ToolDefinition,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from noeta_pg.pydantic_ai._engine import Json
from noeta_pg.pydantic_ai._requests import Requests
from noeta_pg.pydantic_ai._turns._places import Place, here


def note_request(place: Place, sort: str) -> None:
    """A request that came out of the call's step will come out of its record too."""
    place.is_asked = True
    place.ledger.note(f"{place.path} asked", {"sort": sort, "by_step": place.has_step})


def _first_request(call: ToolCallPart) -> Json | None:
    """Return what an earlier run asked about the call, unless this one has come to that."""
    place = here().call(call.tool_call_id)
    return None if place.is_asked else place.ledger.recall(f"{place.path} asked")


class Asked(AbstractCapability[Any]):
    def __init__(self, requests: Requests) -> None:
        self._requests = requests

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Json
    ) -> Json:
        if (request := _first_request(call)) and not request["by_step"]:
            raise ApprovalRequired if request["sort"] == "approval" else CallDeferred
        return args

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """This comes before the agent's own handlers."""
        approvals, calls = (list(filter(_first_request, each)) for each in (requests.approvals, requests.calls))
        if not (approvals or calls):
            return None
        asked = replace(requests, approvals=approvals, calls=calls)
        return await self._requests.handle_deferred_tool_calls(ctx, requests=asked)
