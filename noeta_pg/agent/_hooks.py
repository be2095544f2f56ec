"""Calls an agent's plugins, and commits what they ask for."""

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from noeta_pg._handler import Event
from noeta_pg.agent._changes import Changes, attempt
from noeta_pg.agent._context import PluginContext
from noeta_pg.agent._deps import Deps
from noeta_pg.agent._next import TurnFailed
from noeta_pg.agent._plugin import ModelCall, Plugin
from noeta_pg.agent._state import State
from noeta_pg.agent._tool import Tool
from noeta_pg.errors import InvalidArgument, LimitExceeded
from noeta_pg.worker import Claim

if TYPE_CHECKING:
    from noeta_pg.agent._agent import Agent

log = logging.getLogger("noeta_pg.agent")

Hook = Callable[[Plugin, PluginContext], Awaitable[Any]]


class PluginFailed(Exception):
    """A hook without which the turn cannot go on has raised."""


class Hooks:
    def __init__(self, agent: "Agent", claim: Claim) -> None:
        self._agent = agent
        self._claim = claim
        self._state: State = claim.state
        self._unstarted = list(agent.plugins)
        self._redaction = Deps.of(agent, claim).redaction

    def context(self, plugin: Plugin | None) -> PluginContext:
        return PluginContext(self._agent, self._claim, plugin)

    async def start(self) -> None:
        while self._unstarted and not self._state.cancel:
            changes = await self._gather(self._unstarted[:1], lambda plugin, ctx: plugin.on_start(ctx))
            del self._unstarted[0]
            if changes:
                await self._commit(changes)
                await self._claim.take()  # What it sent to its own task comes before the next action.

    async def on_events(self) -> None:
        """Stop at the first event that changes anything, so that the hooks for the next one see that change."""
        changes, seen = Changes(), 0
        while seen < len(self._state.for_hooks) and not changes:
            event = Event(*self._state.for_hooks[seen])
            changes = await self._gather(self._agent._listeners, lambda plugin, ctx: plugin.on_event(ctx, event))  # noqa: B023
            seen += 1
        await self._commit(changes, Event("HooksRan", {"events": seen}))

    async def tools(self) -> dict[str, tuple[Tool, Plugin | None]]:
        found: dict[str, tuple[Tool, Plugin | None]] = {tool.name: (tool, None) for tool in self._agent.tools}
        for plugin in self._agent.plugins:
            for tool in await self._needed(plugin, plugin.tools, self.context(plugin)):
                if not isinstance(tool, Tool):
                    raise PluginFailed(f"plugin {plugin.name} offers {tool!r}, which is no Tool: wrap it in tool()")
                if tool.name in found or (self._agent._output and tool.name == self._agent._output.definition.name):
                    raise PluginFailed(f"plugin {plugin.name} has a tool {tool.name}, and so does the agent or another")
                found[tool.name] = tool, plugin
        return found

    async def before_model(self, call: ModelCall) -> None:
        for plugin in self._agent.plugins:
            ctx = self.context(plugin)
            await self._needed(plugin, plugin.before_model, ctx, call)
            if changes := ctx._changes:
                await self._claim.append(*changes.events, **changes.patch())

    async def _needed(self, plugin: Plugin, hook: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        value, error = await attempt(hook, *args)
        if isinstance(error, TurnFailed):
            raise error
        if error:
            raise PluginFailed(f"plugin {plugin.name} failed: {self._redaction.repr(error)}") from error
        return value

    async def _gather(self, plugins: list[Plugin], hook: Hook) -> Changes:
        changes = Changes()
        for plugin in plugins:
            ctx = self.context(plugin)
            _, error = await attempt(hook, plugin, ctx)
            if error:
                log.error("plugin %s failed in task %r", plugin.name, self._claim.task_id, exc_info=error)
                changes.events.append(notice(f"Plugin {plugin.name} failed: {self._redaction.repr(error)}"))
            else:
                changes.extend(ctx._changes)
        return changes

    async def _commit(self, changes: Changes, *marks: Event) -> None:
        try:
            await self._claim.append(*marks, *changes.events, **changes.patch())
        except (InvalidArgument, LimitExceeded) as error:
            changes.abandon()
            await self._claim.append(*marks, notice(self._redaction.scrub(f"A plugin's changes were refused: {error}")))


def notice(text: str) -> Event:
    return Event("core/notice", {"origin": "agent", "text": text[:2000]})
