"""Decides whether a call may start: at first, and again after a person's answer or a crash."""

from typing import TYPE_CHECKING

from noeta_pg import _json
from noeta_pg._handler import Event
from noeta_pg.agent import _shown
from noeta_pg.agent._changes import Changes
from noeta_pg.agent._deps import Deps
from noeta_pg.agent._hooks import Hooks, notice
from noeta_pg.agent._parking import Park, wait_for
from noeta_pg.agent._plugin import Verdict
from noeta_pg.agent._state import Call, Json, State
from noeta_pg.agent._tool import Tool
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent


class Gate:
    def __init__(self, agent: "Agent", claim: Claim, hooks: Hooks) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._hooks = hooks
        self._redaction = Deps.of(agent, claim).redaction

    async def judge(self, call: Call, tool: Tool, input: Json, changes: Changes) -> Verdict:
        """Return the verdict, given what a person has said already. An `ask` adds its request to `changes`."""
        verdict = await self._of_tool_and_plugins(tool, input, changes)
        always = self._state.always.get(tool.name)
        if verdict.decision == "deny":
            return verdict
        if verdict.decision == "ask" and always == "deny":
            return Verdict("deny", "the user always denies this tool")

        prompt = (verdict.decision == "ask" and verdict.text) or f"Run {tool.name}?"
        if changed := _what_changed(call, tool, input, prompt if verdict.decision == "ask" else None):
            changes.events.append(notice(f"Asking about {tool.name} again, because {changed} changed."))
        elif verdict.decision == "allow" or always or call.approved:
            return Verdict("allow")
        changes.events.append(self._request(call, tool, input, prompt))
        return Verdict("ask", prompt)

    async def _of_tool_and_plugins(self, tool: Tool, input: Json, changes: Changes) -> Verdict:
        needed = await tool._needs_approval(input, self._hooks.context(None))
        verdict = Verdict("ask", needed if isinstance(needed, str) else "") if needed else Verdict("allow")
        for plugin in self._agent.plugins:
            ctx = self._hooks.context(plugin)
            verdict = await plugin.gate(ctx, tool, input, verdict)
            if not isinstance(verdict, Verdict) or verdict.decision not in ("allow", "ask", "deny"):
                raise ValueError(f"plugin {plugin.name} gave {verdict!r}, which is no verdict")
            changes.extend(ctx._changes)
        return Verdict(verdict.decision, self._redaction.scrub_data(verdict.text))

    def _request(self, call: Call, tool: Tool, input: Json, prompt: str) -> Event:
        arguments = _shown.show(input)  # As they will be passed, which is what the person is to judge.
        detail = {"prompt": prompt, "tool": tool.name, "arguments": arguments}
        timeout = self._agent._approval_timeout if tool.approval_timeout is None else tool.approval_timeout
        wait = wait_for(Park("approval", detail=detail, timeout=timeout), call.next_request_id, self._claim.now())
        definition = _shown.definition(tool, arguments)
        return Event("ApprovalAsked", {"call_id": call.call_id, "wait": wait, "definition": definition})


def _what_changed(call: Call, tool: Tool, input: Json, prompt: str | None) -> str | None:
    """Name what is no longer as it was when a person was asked, by the gate or by the tool itself."""
    if not call.requests or call.held_to is None:
        return None
    if not _shown.same(_shown.show(input), call.held_to):
        return "its arguments have"
    if not call.approved:
        return "more than the edit has" if call.edited else None
    if call.approved["definition"] not in (None, _shown.definition(tool, call.held_to)):  # 0.1.0 recorded none.
        return "the tool has"
    # A person who edits a call approves whatever prompt comes of that.
    return "its prompt has" if prompt and call.approved["prompt"] not in (None, _json.stored(prompt)) else None
