"""Takes one tool call a step further: through the gate, to a result or a park, or back from a crash."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg._steps import StepInfo, running_step
from noeta_pg.agent import _shown
from noeta_pg.agent._changes import Changes
from noeta_pg.agent._context import ToolContext
from noeta_pg.agent._gate import Gate
from noeta_pg.agent._hooks import Hooks, attempt
from noeta_pg.agent._parking import Outcome, Park, ToolOutput, wait_for
from noeta_pg.agent._plugin import Plugin, Verdict
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.agent._tool import RUN_AGAIN, Tool
from noeta_pg.errors import InvalidArgument, LimitExceeded
from noeta_pg.worker import Claim, KeptClaim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")

_MAX_RESULT = 200_000
_UNKNOWN = "The worker was lost while this call ran, so its outcome is unknown: it may or may not have taken effect."


class Calls:
    def __init__(self, agent: "Agent", claim: Claim, hooks: Hooks) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._hooks = hooks
        self._gate = Gate(agent, claim, hooks)
        self._kept: dict[str, KeptClaim] = {}

    async def close_lost(self) -> None:
        """End the calls whose parks depended on an earlier holder's process. Nobody should be asked on their behalf."""
        calls = self._state.turn.calls if self._state.turn else []
        if lost := [c for c in calls if c.kept and not c.unfinished and c.call_id not in self._kept]:
            await self._claim.append(*(result(call, "unknown", _UNKNOWN) for call in lost), withdraw=requests_of(lost))

    def withdraw_kept(self) -> None:
        while self._kept:
            self._kept.popitem()[1]._lose()

    async def advance(self, call: Call) -> None:
        if call.cut_off:
            await self._fail(call, "Not run, because your reply reached its limit on tokens while writing this call.")
        elif call.status == "denied":
            await self._deny(call, _why_denied(call), Changes())
        elif call.choice and call.choice["action"] == "result":
            await self._claim.append(result(call, "ok", _as_text(call.choice.get("data"))))
        elif call.choice and call.choice["action"] == "unknown":
            await self._give_up(call)
        else:
            await self._with_its_tool(call)
        if self._state.turn and call not in self._state.turn.calls and (kept := self._kept.pop(call.call_id, None)):
            kept._lose()  # It has its result, and was never resumed.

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
        try:
            return tool, plugin, tool.parse(_arguments(call))
        except Exception as error:
            raise _BadCall(f"Invalid arguments: {error}") from None

    async def _run_if_allowed(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> None:
        changes = Changes()
        verdict: Verdict
        verdict, error = await attempt(self._gate.judge, call, tool, input, changes)
        if error:
            log.warning("the gate denies %s in task %r", tool.name, self._claim.task_id, exc_info=error)
            await self._deny(call, f"Denied, because the check before this call failed: {_named(error)}", changes)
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
            events = self._unknown(call, f"{_UNKNOWN} It was not run again. {why}")
        else:
            events = [result(call, "denied", f"The call began, but was not resumed. {why}" if call.parked else why)]
        await self._claim.append(*of_gate.events, *events, finish=[call.call_id], **of_gate.patch())

    async def _run(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json, of_gate: Changes) -> None:
        # A tool that can recover is no effect to the kernel, which would park it unasked. But like any approved call
        # it must not start after a cancel, so an effect begins, and is over, in the same append.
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
            await self._fail(call, _named(error))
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
            await self._stop(call, f" Looking that up failed: {_named(error)[:500]}" if error else "")

    async def _stop(self, call: Call, more: str) -> None:
        text = f"Interrupted during {call.name}, which may or may not have taken effect.{more}"
        await self._claim.append(park={"reason": "effect_in_flight", "text": text, "in_doubt": [_activity(call, True)]})

    async def _fail(self, call: Call, why: str) -> None:
        await self._claim.append(result(call, "failed", why), finish=[call.call_id])

    async def _give_up(self, call: Call) -> None:
        await self._claim.append(*self._unknown(call, _UNKNOWN), finish=[call.call_id])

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
                event = result(call, "failed" if output.error else "ok", _as_text(output.content))
            await self._claim.append(*ctx._changes.events, event, finish=[call.call_id], **ctx._changes.patch())
        except (InvalidArgument, LimitExceeded) as error:
            ctx._changes.abandon()
            await self._fail(call, f"The tool ran, but what it asked for was refused: {error}")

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


def result(call: Call, outcome: str, content: str) -> Event:
    content = _failure.shorten(content, _MAX_RESULT)
    return Event("ToolFinished", {"call_id": call.call_id, "name": call.name, "outcome": outcome, "content": content})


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


def _why_denied(call: Call) -> str:
    if call.timed_out:
        return "Denied, because nobody answered the request for approval in time."
    data = call.items[0]["data"]
    reason = data.get("reason", data) if isinstance(data, dict) else data
    return f"The user denied this call: {_as_text(reason)}" if reason else "The user denied this call."


def _as_text(value: Any) -> str:
    """As text, so that the model is shown the same on every request. The tool has run: this must not fail."""
    if value is None or isinstance(value, str):
        return value or "(no output)"
    with contextlib.suppress(Exception):
        return to_json(value, inf_nan_mode="strings", fallback=str).decode()
    try:
        return repr(value)
    except Exception as error:
        return f"(the result cannot be shown: {_named(error)})"


def _named(error: BaseException) -> str:
    return "{type}: {message}".format(**_failure.describe(error))
