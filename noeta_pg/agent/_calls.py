"""Takes one tool call a step further: through the gate, to a result or a park, or back from a crash."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from noeta_pg._handler import Event
from noeta_pg._steps import StepInfo, running_step
from noeta_pg.agent import _budget, _edits, _files, _output, _shown
from noeta_pg.agent._changes import Changes
from noeta_pg.agent._context import ToolContext
from noeta_pg.agent._deps import Deps
from noeta_pg.agent._fold import BUDGETS
from noeta_pg.agent._gate import Gate
from noeta_pg.agent._hooks import Hooks, attempt
from noeta_pg.agent._next import next_call
from noeta_pg.agent._parking import Outcome, Park, ToolOutput, wait_for
from noeta_pg.agent._plugin import Plugin, Verdict
from noeta_pg.agent._results import UNKNOWN, as_text, result, why_denied
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.agent._tool import RUN_AGAIN, Tool
from noeta_pg.errors import InvalidArgument, LimitExceeded
from noeta_pg.worker import Claim, KeptClaim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")


class Calls:
    def __init__(self, agent: "Agent", claim: Claim, hooks: Hooks) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._hooks = hooks
        self._gate = Gate(agent, claim, hooks)
        self._kept: dict[str, KeptClaim] = {}
        self._redaction = Deps.of(agent, claim).redaction
        #: The parallel calls that this step has started, by id.
        self._running: dict[str, asyncio.Task[None]] = {}

    async def close_lost(self) -> None:
        """End the calls whose parks depended on an earlier holder's process. Nobody should be asked on their behalf."""
        calls = self._state.turn.calls if self._state.turn else []
        if lost := [c for c in calls if c.kept and not c.unfinished and c.call_id not in self._kept]:
            await self._claim.append(*(result(call, "unknown", UNKNOWN) for call in lost), withdraw=requests_of(lost))

    def withdraw_kept(self) -> None:
        while self._kept:
            self._kept.popitem()[1]._lose()

    async def advance(self, call: Call) -> None:
        """If that starts a parallel call, start those that go with it too, and see them all through."""
        turn = self._state.turn
        assert turn
        try:
            await self._advance(call)
            while self._running and not (turn.stopping or self._claim.draining) and self._claim.held:
                following = next_call(turn.calls, self._running)
                if not (following and following.parallel):
                    break
                await self._advance(following)
            await self._others_finished()
        finally:
            running, self._running = list(self._running.values()), {}
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _others_finished(self) -> None:
        await asyncio.gather(*self._running.values())

    async def _advance(self, call: Call) -> None:
        if call.cut_off:
            await self._fail(call, "Not run, because your reply reached its limit on tokens while writing this call.")
        elif call.status == "denied":
            await self._deny(call, why_denied(call), Changes())
        elif call.choice and call.choice["action"] == "result":
            await self._claim.append(result(call, "ok", as_text(call.choice.get("data"))))
        elif call.choice and call.choice["action"] == "unknown":
            await self._give_up(call)
        elif self._agent._output and call.name == _output.NAME:
            await self._claim.append(self._answer(call, self._agent._output))
        else:
            await self._with_its_tool(call)
        if self._state.turn and call not in self._state.turn.calls and (kept := self._kept.pop(call.call_id, None)):
            kept._lose()  # It has its result, and was never resumed.

    def _answer(self, call: Call, output: _output.Output) -> Event:
        try:
            return result(call, "ok", "Answer accepted.", output=output.parse(_arguments(call)))
        except Exception as error:
            return result(call, "failed", self._redaction.scrub(f"Invalid answer: {error}"), correction=True)

    async def _with_its_tool(self, call: Call) -> None:
        try:
            tool, plugin, input = await self._look_up(call)
        except _BadCall as problem:
            # A call that has started got past this before, so the code has changed.
            await (self._give_up(call) if call.unfinished else self._fail(call, str(problem)))
            return

        as_before = None if call.held_to is None else _shown.restore(tool, _arguments(call), input, call.held_to)
        input = input if as_before is None else as_before
        if call.status == "running" and not (call.choice or (call.retry_safe and tool.retry_safe)):
            if call.approved and as_before is None:
                await self._stop(call, " Its arguments are no longer those that were approved.")
            else:
                await self._recover(call, tool, plugin, input)
        elif call.status == "woken" and not (tool._resumes and (call.requests or as_before is None)):
            await self._run(call, tool, plugin, input, Changes())  # It only goes on with what the gate let through.
        else:
            await self._run_if_allowed(call, tool, plugin, input)

    async def _look_up(self, call: Call) -> tuple[Tool, Plugin | None, Json]:
        tools = await self._hooks.tools()
        if call.name not in tools:
            raise _BadCall(f"There is no tool {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
        tool, plugin = tools[call.name]
        if call.edit is not None:
            try:
                edited = _edits.edited(call, tool)
            except Exception as error:
                why = self._redaction.scrub(f"{as_text(call.edit)}, which are not valid: {error}")
                raise _BadCall(f"Not run. The user changed this call's arguments to {why}") from None
            await self._claim.append(edited)
        try:
            return tool, plugin, tool.parse(_arguments(call))
        except Exception as error:
            raise _BadCall(self._redaction.scrub(f"Invalid arguments: {error}")) from None

    async def _run_if_allowed(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> None:
        changes = Changes()
        verdict: Verdict
        verdict, error = await attempt(self._gate.judge, call, tool, input, changes)
        if error:
            log.warning("the gate denies %s in task %r", tool.name, self._claim.task_id, exc_info=error)
            why = f"Denied, because the check before this call failed: {self._redaction.named(error)}"
            await self._deny(call, why, changes)
        elif verdict.decision == "deny":
            await self._deny(call, f"Denied: {verdict.text}" if verdict.text else "Denied.", changes)
        elif verdict.decision == "ask":
            await self._claim.append(*changes.events, **changes.patch())
        elif call.status == "new":
            await self._run(call, tool, plugin, input, changes)
        else:
            changes.abandon()  # What the plugins ask for was done the first time.
            await self._run(call, tool, plugin, input, Changes())

    async def _deny(self, call: Call, why: str, of_gate: Changes) -> None:
        if call.unfinished:
            events = self._unknown(call, f"{UNKNOWN} It was not run again. {why}")
        else:
            events = [result(call, "denied", f"The call began, but was not resumed. {why}" if call.parked else why)]
        await self._claim.append(*of_gate.events, *events, finish=[call.call_id], **of_gate.patch())

    async def _run(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json, of_gate: Changes) -> None:
        # A tool that can recover is no effect to the kernel, which would park it unasked. But like any approved call
        # it must not start after a cancel, so an effect begins, and is over, in the same append.
        together = call.parallel and tool.parallel
        if not together:  # A deploy has changed its mind.
            await self._others_finished()
        effect = not (tool.retry_safe or tool.can_recover)
        guard = [] if effect or (tool.retry_safe and call.status == "new") else [{"id": "guard", "effect": True}]
        await self._claim.append(
            *of_gate.events,
            Event("ToolStarted", {"call_id": call.call_id, "name": call.name, "retry_safe": tool.retry_safe}),
            begin=[_activity(call, effect), *guard],
            finish=[activity["id"] for activity in guard],
            **of_gate.patch(),
        )
        assert self._state.turn
        if self._state.turn.stopping:
            return
        if together:
            self._running[call.call_id] = asyncio.create_task(self._execute(call, tool, plugin, input))
        else:
            await self._execute(call, tool, plugin, input)

    async def _execute(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> None:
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
            await self._fail(call, self._redaction.named(error))
        else:
            await self._record(call, ctx, output, shown)
        if kept and kept is not self._kept.get(call.call_id):
            kept.let_go()

    async def _recover(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> None:
        ctx = ToolContext(self._agent, self._claim, plugin, call)
        output, error = await _as_step(call, tool.recover, input, ctx)
        if output is RUN_AGAIN:
            await self._run_if_allowed(call, tool, plugin, input)
        elif output is not None:
            await self._record(call, ctx, output)
        else:
            await self._stop(call, f" Looking that up failed: {self._redaction.named(error)[:500]}" if error else "")

    async def _stop(self, call: Call, more: str) -> None:
        await self._others_finished()
        text = f"Interrupted during {call.name}, which may or may not have taken effect.{more}"
        await self._claim.append(park={"reason": "effect_in_flight", "text": text, "in_doubt": [_activity(call, True)]})

    async def _fail(self, call: Call, why: str) -> None:
        await self._claim.append(result(call, "failed", why), finish=[call.call_id])

    async def _give_up(self, call: Call) -> None:
        await self._claim.append(*self._unknown(call, UNKNOWN), finish=[call.call_id])

    def _unknown(self, call: Call, why: str) -> list[Event]:
        """Tell the model that the outcome is unknown. The calls behind this one may count on it, so they do not run."""
        assert self._state.turn
        text = "Not run, because the outcome of an earlier call is unknown."
        skipped = [result(later, "interrupted", text) for later in self._state.turn.calls if later.status == "new"]
        return [result(call, "unknown", why), *skipped]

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
            await self._fail(call, f"The tool ran, but what it asked for was refused: {error}")

    async def _finished(self, call: Call, output: ToolOutput) -> Event:
        content, files = _files.taken_out(output.content)
        event = result(call, "failed" if output.error else "ok", self._redaction.scrub(as_text(content)))
        if files:
            event.data["attachments"] = [await _files.store(self._claim, file) for file in files]
        return event

    async def _hand_down_budgets(self, ctx: ToolContext) -> None:
        if ctx._changes.children and (budgets := await _budget.budgets_of(self._agent.plugins, self._state, ctx)):
            for child in ctx._changes.children:
                ctx._deliver(child["task_id"], {"type": "External", "name": BUDGETS, "data": budgets}, wake=False)

    def _parked(self, call: Call, ctx: ToolContext, park: Park) -> Event:
        if park.on == "children" and (strangers := set(park.keys) - set(ctx.children)):
            raise InvalidArgument(f"{min(strangers)} is not a live child of this task")
        wait = wait_for(park, call.next_request_id, self._claim.now())
        return Event("core/parked", {"call_id": call.call_id, "wait": wait, "data": park.data})


class _BadCall(Exception):
    pass


def _activity(call: Call, effect: bool) -> Json:
    """A person who only types to a stopped agent gives the call up. The kernel lets nothing but a resume repeat it."""
    return {"id": call.call_id, "name": call.name, "effect": effect, "in_doubt_until": "message"}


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


def _arguments(call: Call) -> str:
    return call.arguments.strip() or "{}"


def _in_order(call: Call) -> list[Json]:
    assert call.wait
    place = {key: index for index, key in enumerate(call.wait.get("ids", ()))}
    return sorted(call.items, key=lambda item: place.get(item.get("child_id"), 0))
