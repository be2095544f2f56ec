"""Model calls that run beside the conversation."""

import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg.agent import _budget
from noeta_pg.agent._context import PluginContext
from noeta_pg.agent._plugin import Plugin
from noeta_pg.agent._state import Json, Usage

log = logging.getLogger("noeta_pg.agent")

#: Computes a text, and adds what that costs to the usage that it is given.
Work = Callable[[Usage], Awaitable[str]]


class BackgroundCall(Plugin, ABC):
    """A plugin that has something computed while the task goes on, or waits.

    Only a step may write to the log, so `start` logs just a job's id, and the result comes back through the inbox.
    The claim is kept meanwhile: if the next holder finds the job still running, it was lost, and is started again.
    A subclass that overrides `initial`, `fold`, `on_start` or `on_event` calls this class's too.
    """

    #: After this many failures in a row, `start` does nothing until `discard` is called.
    max_failures = 3

    @abstractmethod
    def prepare(self, ctx: PluginContext) -> tuple[Any, Work] | None:
        """Return the basis, JSON data that names what the result depends on, and the work; or None if none is due."""

    @abstractmethod
    def is_current(self, ctx: PluginContext, basis: Any) -> bool:
        """Return whether a result that was computed from this basis still holds."""

    async def on_result(self, ctx: PluginContext, basis: Any, text: str) -> None:
        """Called when the running job's result has come, if it is current."""

    def start(self, ctx: PluginContext) -> None:
        """Start a job, unless one is running or there is a current result."""
        if not (ctx.state["job"] or self.result(ctx) or ctx.state["failures"] >= self.max_failures):
            self._start(ctx)

    def result(self, ctx: PluginContext) -> tuple[Any, str] | None:
        """Return the basis and text of the last result, if that is still current."""
        last = ctx.state["result"]
        return (last["basis"], last["text"]) if last and self.is_current(ctx, last["basis"]) else None

    def discard(self, ctx: PluginContext) -> None:
        """Forget the last result and failures. A job that is running will be recorded only for its cost."""
        ctx.record(self._named("job"), {"job": None})

    def initial(self) -> Json:
        return {"job": None, "result": None, "failures": 0}

    def fold(self, state: Json, event: Event) -> Json:
        if event.type == self._named("job"):
            state.update(job=event.data["job"], result=None, failures=state["failures"] if event.data["job"] else 0)
        elif (sent := self._sent(event)) and state["job"] and sent.get("job") == state["job"]:
            if isinstance(sent.get("text"), str):
                result = {"basis": sent.get("basis"), "text": sent["text"], "inbox_seq": event.data["seq"]}
                state.update(job=None, result=result, failures=0)
            else:
                state.update(job=None, failures=state["failures"] + 1)
        return state

    async def on_start(self, ctx: PluginContext) -> None:
        if ctx.state["job"] and not self._start(ctx):
            self.discard(ctx)

    async def on_event(self, ctx: PluginContext, event: Event) -> None:
        if sent := self._sent(event):
            ctx.record_usage(sent.get("usage"))
            is_recorded = ctx.state["result"] and ctx.state["result"]["inbox_seq"] == event.data["seq"]
            if is_recorded and (result := self.result(ctx)):
                await self.on_result(ctx, *result)

    def _start(self, ctx: PluginContext) -> bool:
        if prepared := self.prepare(ctx):
            job = secrets.token_hex(8)
            ctx.record(self._named("job"), {"job": job})
            ctx.background(self._run(ctx, job, *prepared))
        return prepared is not None

    async def _run(self, ctx: PluginContext, job: str, basis: Any, work: Work) -> None:
        usage: Usage = {}
        try:
            await _budget.require_room(await _budget.budgets_of(ctx.agent.plugins, ctx._task, ctx), ctx._claim)
            outcome = {"text": _failure.shorten(await work(usage), 1_000_000)}
        except Exception as error:
            log.warning("a background call of %s failed in task %r: %r", self.name, ctx.task_id, error)
            outcome = {"error": ctx._deps.redaction.describe(error)["message"]}
        await ctx.post_signal(self._named("result"), {"job": job, "basis": basis, "usage": usage, **outcome})

    def _named(self, what: str) -> str:
        return f"{self.name.lower()}/{what}"

    def _sent(self, event: Event) -> Json | None:
        ours = event.type == "External" and event.data["name"] == self._named("result")
        return event.data["data"] if ours and isinstance(event.data["data"], dict) else None
