"""Takes one tool call a step further: through the gate, to a result or a park, or back from a crash."""

import logging
from typing import TYPE_CHECKING

from noeta_pg._handler import Event
from noeta_pg.agent import _edits, _output, _shown
from noeta_pg.agent._changes import Changes, attempt
from noeta_pg.agent._deps import Deps
from noeta_pg.agent._execution import Execution
from noeta_pg.agent._gate import Gate
from noeta_pg.agent._hooks import Hooks
from noeta_pg.agent._next import next_call
from noeta_pg.agent._plugin import Plugin, Verdict
from noeta_pg.agent._results import UNKNOWN, as_text, result, why_denied
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.agent._together import Together
from noeta_pg.agent._tool import RUN_AGAIN, Tool
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")


class Calls:
    def __init__(self, agent: "Agent", claim: Claim, hooks: Hooks, execution: Execution) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._hooks = hooks
        self._gate = Gate(agent, claim, hooks)
        self._execution = execution
        self._redaction = Deps.of(agent, claim).redaction
        self._together = Together()

    async def advance(self, call: Call) -> None:
        """If that starts a parallel call, start those that go with it too, and see them all through."""
        turn = self._state.turn
        assert turn
        async with self._together:
            await self._advance(call)
            while self._together.started and not (turn.stopping or self._claim.draining) and self._claim.held:
                following = next_call(turn.calls, self._together.started)
                if not (following and following.parallel):
                    break
                await self._advance(following)

    async def _advance(self, call: Call) -> None:
        if call.cut_off:
            await self._execution.fail(
                call, "Not run, because your reply reached its limit on tokens while writing this call."
            )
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
        if self._state.turn and call not in self._state.turn.calls:
            self._execution.drop_kept(call)

    def _answer(self, call: Call, output: _output.Output) -> Event:
        assert self._state.turn
        reply = next(message for message in reversed(self._state.messages) if message["role"] == "assistant")
        # It may say that something was done, which is then denied, or fails.
        if any(part["type"] == "call" and part["name"] != call.name for part in reply["parts"]):
            return result(call, "failed", "Not accepted. Read the other calls' results, and then give your answer.")
        if self._state.turn.output:
            return result(call, "failed", "Not accepted, because you have given your answer already.")
        try:
            return result(call, "ok", "Answer accepted.", output=output.parse(_arguments(call)))
        except Exception as error:
            return result(call, "failed", self._redaction.scrub(f"Invalid answer: {error}"), correction=True)

    async def _with_its_tool(self, call: Call) -> None:
        try:
            tool, plugin, input = await self._look_up(call)
        except _BadCall as problem:
            # A call that has started got past this before, so the code has changed.
            await (self._give_up(call) if call.unfinished else self._execution.fail(call, str(problem)))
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
                why = f"{as_text(call.edit)}, which are not valid: {error}"
                raise _BadCall(f"Not run. The user changed this call's arguments to {why}") from None
            await self._claim.append(edited)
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
        if not together:  # Others are running only if it was parallel before a deploy.
            await self._together.finished()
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
            self._together.start(call.call_id, self._execution.execute(call, tool, plugin, input))
        else:
            await self._execution.execute(call, tool, plugin, input)

    async def _recover(self, call: Call, tool: Tool, plugin: Plugin | None, input: Json) -> None:
        unsettled = await self._execution.recover(call, tool, plugin, input)
        if unsettled is RUN_AGAIN:
            await self._run_if_allowed(call, tool, plugin, input)
        elif unsettled is not None:
            await self._stop(call, unsettled)

    async def _stop(self, call: Call, more: str) -> None:
        await self._together.finished()
        text = f"Interrupted during {call.name}, which may or may not have taken effect.{more}"
        await self._claim.append(park={"reason": "effect_in_flight", "text": text, "in_doubt": [_activity(call, True)]})

    async def _give_up(self, call: Call) -> None:
        await self._claim.append(*self._unknown(call, UNKNOWN), finish=[call.call_id])

    def _unknown(self, call: Call, why: str) -> list[Event]:
        """Tell the model that the outcome is unknown. The calls behind this one may count on it, so they do not run."""
        assert self._state.turn
        text = "Not run, because the outcome of an earlier call is unknown."
        skipped = [result(later, "interrupted", text) for later in self._state.turn.calls if later.status == "new"]
        return [result(call, "unknown", why), *skipped]


class _BadCall(Exception):
    pass


def _activity(call: Call, effect: bool) -> Json:
    """A person who only types to a stopped agent gives the call up. The kernel lets nothing but a resume repeat it."""
    return {"id": call.call_id, "name": call.name, "effect": effect, "in_doubt_until": "message"}


def _arguments(call: Call) -> str:
    return call.arguments.strip() or "{}"
