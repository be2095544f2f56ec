"""Copies a run's agents and its config, with steps in them. The user's own are never changed."""

import copy
import dataclasses
from typing import Any

from agents import Agent, Handoff, Model, RunConfig, RunContextWrapper, Tool, UserError, handoff

from noeta_pg import Conversation
from noeta_pg.openai_agents import _callbacks, _model, _sdk, _tools
from noeta_pg.openai_agents._graph import team_of
from noeta_pg.openai_agents._requests import is_question
from noeta_pg.openai_agents._run import Run, step
from noeta_pg.openai_agents._servers import connected


def config_for(run: Run, given: RunConfig | None) -> RunConfig:
    config = copy.copy(given) if given else RunConfig(model_provider=run.shared.provider)
    config.model = _model.stepped(config.model)
    config.model_provider = _model.SteppedProvider(config.model_provider)
    config.input_guardrails = _callbacks.guardrails(config.input_guardrails)
    config.output_guardrails = _callbacks.guardrails(config.output_guardrails)
    config.group_id = config.group_id or run.shared.turn.task_id  # The SDK makes its prompt cache key of this.
    _take_limits(run, config, id(run))
    return config


def _take_limits(run: Run, owner: Agent[Any] | RunConfig, key: int) -> None:
    """The SDK would time and retry a call from outside its step, and a later run would not do so at the same point."""
    settings = owner.model_settings
    if settings and (settings.timeout is not None or settings.retry):
        owner.model_settings = dataclasses.replace(settings, timeout=None, retry=None)
        run.timeouts |= {} if settings.timeout is None else {key: settings.timeout}


class Team:
    """The copies of an agent, and of those that handoffs lead to."""

    def __init__(self, run: Run, first: Agent[Any]) -> None:
        self._run = run
        self._originals = team_of(first)
        self.copies = {name: copy.copy(agent) for name, agent in self._originals.items()}
        for name, agent in self._originals.items():
            run.copies[id(agent)] = self.copies[name]
            run.shared.owners[id(self.copies[name])] = run
            run.shared.originals[id(self.copies[name])] = agent
        for name, agent in self._originals.items():
            self._equip(agent, self.copies[name])

    def _equip(self, agent: Agent[Any], copied: Agent[Any]) -> None:
        if isinstance(agent.model, Model):
            copied.model = _model.stepped(agent.model)
        copied.handoffs = [self._handoff(each) for each in agent.handoffs]
        copied.input_guardrails = _callbacks.guardrails(agent.input_guardrails)
        copied.output_guardrails = _callbacks.guardrails(agent.output_guardrails)
        copied.hooks = _callbacks.hooks(agent.hooks)
        copied.tools = [_tools.stepped(tool) for tool in agent.tools]
        self._run.askers |= {(id(copied), tool.name) for tool in agent.tools if is_question(tool)}
        _take_limits(self._run, copied, id(copied))
        run, servers = self._run, list(agent.mcp_servers)

        async def get_all_tools(context: RunContextWrapper[Any]) -> list[Tool]:
            """The SDK calls this before each model call. Some tools, such as MCP's, are not known until then."""
            run.agent = copied
            while servers:
                await run.shared.resources.enter_async_context(connected(servers.pop()))
            tools = await type(agent).get_all_tools(copied, context)
            return [tool if _tools.is_stepped(tool) else _tools.stepped(tool) for tool in tools]

        vars(copied)["get_all_tools"] = get_all_tools

    def _handoff(self, given: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        run = self._run
        original = given if isinstance(given, Handoff) else handoff(given)
        usual = self._name_of(_sdk.target_of(original) or self._originals[original.agent_name])

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            async def work(_: Conversation) -> str:
                return self._name_of(await original.on_invoke_handoff(context, arguments))

            name = usual
            if original is given:  # It may have an `on_handoff`, which may have effects.
                effect = original.tool_name not in run.shared.retry_safe
                name = await step(original.tool_name, work, effect=effect, supplied=lambda *_: usual)
            if run.transcript.shown:
                text = original.get_transfer_message(self.copies[name])
                run.transcript.write_handoff(run.shared.turn.conversation, original.tool_name, text)
                run.shared.state.handed_to(name)
            return self.copies[name]

        copied = copy.copy(original)
        copied.on_invoke_handoff = invoke
        copied.is_enabled = _callbacks.decision("is_enabled", original.is_enabled, of=lambda *_: original.tool_name)
        _sdk.retarget(copied, self.copies[usual])
        return copied

    def _name_of(self, agent: Agent[Any]) -> str:
        for name, known in self._originals.items():
            if known is agent:
                return name
        raise UserError(f"a handoff chose {agent.name}, which no agent of this run lists among its handoffs")
