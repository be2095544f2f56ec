"""Runs a tool's own code, and commits what comes of it."""

import contextlib
import dataclasses
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from noeta_pg._handler import Event
from noeta_pg._steps import StepInfo, running_step
from noeta_pg.agent import _budget, _files, _shown
from noeta_pg.agent._changes import attempt
from noeta_pg.agent._context import ToolContext
from noeta_pg.agent._deps import Deps
from noeta_pg.agent._fold import BUDGETS
from noeta_pg.agent._parking import Outcome, Park, ToolOutput, wait_for
from noeta_pg.agent._plugin import Plugin
from noeta_pg.agent._results import UNKNOWN, as_text, result
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.agent._tool import RUN_AGAIN, Tool
from noeta_pg.errors import InvalidArgument, LimitExceeded
from noeta_pg.worker import Claim, KeptClaim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")


class Execution:
    def __init__(self, agent: "Agent", claim: Claim) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._kept: dict[str, KeptClaim] = {}
        self._redaction = Deps.of(agent, claim).redaction

    async def close_lost(self) -> None:
        """End the calls whose parks depended on an earlier holder's process. Nobody should be asked on their behalf."""
        calls = self._state.turn.calls if self._state.turn else []
        if lost := [c for c in calls if c.kept and not c.unfinished and c.call_id not in self._kept]:
            await self._claim.append(*(result(call, "unknown", UNKNOWN) for call in lost), withdraw=requests_of(lost))

    def withdraw_kept(self) -> None:
        while self._kept:
            self._kept.popitem()[1]._lose()

    def drop_kept(self, call: Call) -> None:
        """It has its result, and was never resumed."""
        if kept := self._kept.pop(call.call_id, None):
            kept._lose()

    async def execute(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> None:
        ctx = ToolContext(self._agent, self._claim, plugin, call)
        if kept := self._kept.pop(call.call_id, None):
            ctx._changes.kept.append(kept)
        shown = None
        if tool._resumes:  # Now, since the tool may change its input.
            with contextlib.suppress(Exception):  # One that cannot be shown goes through the gate again instead.
                shown = _shown.show(input)
        if call.parked:
            assert call.wait
            outcome = Outcome(call.wait["on"], _in_order(call), call.timed_out, call.data)
            output, error = await _as_step(call, tool.resume, input, ctx, outcome)
        else:
            output, error = await _as_step(call, tool.run, input, ctx)
        if error:
            await self.fail(call, self._redaction.named(error))
        else:
            await self._record(call, ctx, output, shown)
        if kept and kept is not self._kept.get(call.call_id):
            kept.let_go()

    async def recover(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> Any:
        """Record the result, if the tool can find it. If not, return RUN_AGAIN, or what to add to the stop's notice."""
        ctx = ToolContext(self._agent, self._claim, plugin, call)
        output, error = await _as_step(call, tool.recover, input, ctx)
        if output is None:
            return f" Looking that up failed: {self._redaction.named(error)[:500]}" if error else ""
        if output is RUN_AGAIN:
            return output
        await self._record(call, ctx, output)
        return None

    async def fail(self, call: Call, why: str) -> None:
        await self._claim.append(result(call, "failed", self._redaction.scrub(why)), finish=[call.call_id])

    async def _record(self, call: Call, ctx: ToolContext, output: Any, shown: Json | None = None) -> None:
        """Commit the result or the park together with all that the tool asked of its context."""
        if not isinstance(output, ToolOutput):
            output = ToolOutput(park=output) if isinstance(output, Park) else ToolOutput(output)
        try:
            if output.park:
                event = self._parked(call, ctx, output.park)
                if shown is not None:
                    event.data["arguments"] = shown
                if output.kept:
                    self._kept[call.call_id], event.data["kept"] = output.kept, True
            else:
                event = await self._finished(call, output)
            await self._hand_down_budgets(ctx)
            await self._claim.append(*ctx._changes.events, event, finish=[call.call_id], **ctx._changes.patch())
        except (InvalidArgument, LimitExceeded) as error:
            ctx._changes.abandon()
            await self.fail(call, f"The tool ran, but what it asked for was refused: {error}")

    async def _finished(self, call: Call, output: ToolOutput) -> Event:
        content, files = _files.taken_out(output.content)
        event = result(call, "failed" if output.error else "ok", self._redaction.scrub(as_text(content)))
        if files:
            files = [dataclasses.replace(file, name=self._redaction.scrub_data(file.name)) for file in files]
            event.data["attachments"] = [await self._claim._attach(file) for file in files]
        return event

    async def _hand_down_budgets(self, ctx: ToolContext) -> None:
        if ctx._changes.children and (budgets := await _budget.budgets_of(self._agent.plugins, self._state, ctx)):
            for child in ctx._changes.children:
                ctx._deliver(child["task_id"], {"type": "External", "name": BUDGETS, "data": budgets}, wake=False)

    def _parked(self, call: Call, ctx: ToolContext, park: Park) -> Event:
        if park.on == "children" and (strangers := set(park.keys) - set(ctx.children)):
            raise InvalidArgument(f"{min(strangers)} is not a live child of this task")
        detail, data = self._redaction.scrub_data([park.detail, park.data])
        wait = wait_for(dataclasses.replace(park, detail=detail), call.next_request_id, self._claim.now())
        return Event("core/parked", {"call_id": call.call_id, "wait": wait, "data": data})


def requests_of(calls: list[Call]) -> list[str]:
    waits = [call.wait for call in calls if call.wait]
    return [key for wait in waits if wait["on"] in ("approval", "question") for key in wait["ids"]]


async def _as_step(
    call: Call, method: Callable[..., Awaitable[Any]], input: Json, ctx: ToolContext, *more: Any
) -> tuple[Any, BaseException | None]:
    token = running_step.set(StepInfo(ctx.task_id, call.name, ctx.idempotency_key, ctx.epoch))
    try:
        output, error = await attempt(method, input, ctx, *more)
    finally:
        running_step.reset(token)
    if error:
        log.info("tool %s raised in task %r", call.name, ctx.task_id, exc_info=error)
    return output, error


def _in_order(call: Call) -> list[Json]:
    assert call.wait
    place = {key: index for index, key in enumerate(call.wait.get("ids", ()))}
    return sorted(call.items, key=lambda item: place.get(item.get("child_id"), 0))
