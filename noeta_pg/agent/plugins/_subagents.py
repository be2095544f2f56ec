"""Lets the model hand work to other tasks, and talk to them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import StringConstraints

from noeta_pg import Event, Handler, NoSuchTask
from noeta_pg.agent import Outcome, Park, Plugin, PluginContext, Tool, ToolContext, ToolOutput, tool

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_TELL_WHEN_IDLE = "subagents/tell_when_idle"
_IDLE = "subagents/idle"
_EXPIRY = "subagents/expiry/"
# As for a tool's result: a message too long for the model would fail every later turn.
_MAX_REPORT = 200_000


class Subagents(Plugin):
    """The tools Agent and SendMessage.

    `agents` are handlers, which are registered with the agent, or a mapping of kinds to descriptions for those that
    other workers run. With none, a subagent is of the agent's own kind. `max_depth` counts from the root task, and
    `max_width` a task's live children. `may_message(ctx, task_id)` limits whom the model can write to. With
    `share_concurrency`, subagents count against their parent's concurrency key.
    """

    def __init__(
        self,
        agents: Iterable[Handler[Any]] | Mapping[str, str] = (),
        *,
        max_depth: int = 3,
        max_width: int = 10,
        idle_notice_expiry: float | timedelta = timedelta(hours=12),
        may_message: Callable[[ToolContext, str], bool] | None = None,
        share_concurrency: bool = False,
    ) -> None:
        self._handlers = [] if isinstance(agents, Mapping) else list(agents)
        self._kinds = dict(agents) if isinstance(agents, Mapping) else {}
        self._kinds |= {h.kind: getattr(h, "description", h.__doc__ or "") for h in self._handlers}
        self._max_depth, self._max_width = max_depth, max_width
        self._expiry, self._may_message = idle_notice_expiry, may_message
        self._share_concurrency = share_concurrency

        start = tool(self._start, name="Agent", retry_safe=True, resume=self._reported)
        start.description += "".join(f"\n- {kind}: {about}".rstrip(": ") for kind, about in self._kinds.items())
        self._tools = [start, tool(self._send, name="SendMessage", retry_safe=True)]

    @property
    def needs(self) -> Sequence[Handler[Any]]:
        return self._handlers

    def initial(self) -> dict[str, list[str]]:
        return {"background": [], "to_tell": []}

    def fold(self, state: dict[str, list[str]], event: Event) -> dict[str, list[str]]:
        if event.type == "subagents/backgrounded":
            state["background"].append(event.data["child_id"])
        elif event.type == "subagents/reported":
            state["background"].remove(event.data["child_id"])
        elif event.type == "subagents/told":
            state["to_tell"] = []
        elif (sender := _sender_of(event, _TELL_WHEN_IDLE)) and sender not in state["to_tell"]:
            state["to_tell"].append(sender)
        return state

    async def tools(self, ctx: PluginContext) -> Sequence[Tool]:
        return self._tools

    async def on_event(self, ctx: PluginContext, event: Event) -> None:
        if event.type == "ChildEnded":
            child = event.data["child_id"]
            if _EXPIRY + child in ctx.timers:
                ctx.clear_timer(_EXPIRY + child)
            if child in ctx.state["background"]:
                ctx.record("subagents/reported", {"child_id": child})
                report = _report(event.data)
                cut = f"\n[{len(report) - _MAX_REPORT} characters left out]" if len(report) > _MAX_REPORT else ""
                ctx.say(f"Subagent {child} has ended.\n{report[:_MAX_REPORT]}{cut}")
        elif (sender := _sender_of(event, _IDLE)) and _EXPIRY + sender in ctx.timers:
            ctx.clear_timer(_EXPIRY + sender)
            ctx.say(f"Task {sender} is idle now.")
        elif event.type == "TurnEnded" and ctx.idle and ctx.state["to_tell"]:
            ctx.record("subagents/told")
            for task_id in ctx.state["to_tell"]:
                if task_id != ctx.parent_id:  # A subagent now ends, and its report says more.
                    ctx.signal(_IDLE, to=task_id)

    async def _start(
        self, ctx: ToolContext, prompt: Text, agent: str | None = None, run_in_background: bool = False
    ) -> Any:
        """Hand a piece of work to a subagent, and get its report. Several calls in one reply run side by side.

        Args:
            prompt: All that it needs to know: it does not see this conversation.
            agent: Which one, if there are several.
            run_in_background: Return at once, and get the report later as a message. It cannot ask the user anything.
        """
        kinds = list(self._kinds) or [ctx.agent.kind]
        kind = kinds[0] if agent is None and len(kinds) == 1 else agent
        if kind is None or kind not in kinds:
            raise ValueError(f"agent must be one of: {', '.join(kinds)}")
        if ctx.depth >= self._max_depth:
            raise ValueError(f"subagents may be only {self._max_depth} deep, so do this work yourself")
        if len(ctx.children) >= self._max_width:
            raise ValueError(f"{self._max_width} subagents are running, which is the limit")

        concurrency = _shared(ctx.concurrency) if self._share_concurrency and ctx.concurrency else None
        child = ctx.spawn(kind, prompt, unattended=run_in_background, concurrency=concurrency)
        if not run_in_background:
            return Park("children", [child])
        ctx.record("subagents/backgrounded", {"child_id": child})
        warning = " If you give your final answer first, it is cancelled." if ctx.one_shot else ""
        return f"Started subagent {child}. Its report will come as a message.{warning}"

    async def _reported(self, input: dict[str, Any], ctx: ToolContext, outcome: Outcome) -> ToolOutput:
        [ended] = outcome.items
        return ToolOutput(_report(ended), error=ended["status"] != "completed")

    async def _send(self, ctx: ToolContext, to: str, message: Text, notify_when_idle: bool = False) -> str:
        """Send a message to another task. If it is working, it reads the message at its next step.

        Args:
            to: A task's id, or "parent".
            message: What to tell it.
            notify_when_idle: Get a message when it has next finished its work.
        """
        to = ctx.parent_id if to == "parent" and ctx.parent_id else to
        if to == ctx.task_id or (self._may_message and not self._may_message(ctx, to)):
            raise ValueError(f"you may not write to {to}")
        receiver = await ctx.client.task(to)
        # The client of a task with no tenant sees every task, and its model must learn nothing of a tenant's.
        if receiver.tenant is not None and receiver.tenant != (await ctx.client.task(ctx.task_id)).tenant:
            raise NoSuchTask(f"task {to}: no such task")
        if receiver.status == "ended":
            raise ValueError(f"task {to} has ended")
        ctx.say(message, to=to)
        if notify_when_idle:
            ctx.signal(_TELL_WHEN_IDLE, to=to)
            ctx.set_timer(_EXPIRY + to, self._expiry, f"Task {to} did not go idle in time, so no notice will come.")
        return "Sent."


def _shared(concurrency: Mapping[str, Any]) -> dict[str, Any]:
    """Parents that hold their places as they wait could leave their children none, so those get as many again."""
    key = f"{concurrency['key']}/subagents" if concurrency.get("hold") else concurrency["key"]
    return {"key": key, "limit": concurrency["limit"]}


def _sender_of(event: Event, signal: str) -> str | None:
    return event.data["sender"].get("task_id") if event.type == "External" and event.data["name"] == signal else None


def _report(ended: dict[str, Any]) -> str:
    if ended["status"] == "completed":
        return _text(ended.get("result"))
    error = ended.get("error")
    if isinstance(error, dict) and "message" in error:
        error = ": ".join(str(error[key]) for key in ("code", "message") if error.get(key))
    return f"The subagent {'failed' if ended['status'] == 'failed' else 'was cancelled'}: {_text(error)}"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
