"""The agents that a run can reach, and whether all that they do can be recorded."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from agents import Agent, Handoff, RunConfig, UserError
from agents.sandbox import SandboxAgent

from noeta_pg.openai_agents import _sdk, _tools


def team_of(first: Agent[Any]) -> dict[str, Agent[Any]]:
    """Return an agent and those that handoffs lead to, by names that tell them apart in any process."""
    agents = [first]
    for agent in agents:
        for each in agent.handoffs:
            target = _sdk.target_of(each) if isinstance(each, Handoff) else each
            if target and not any(target is known for known in agents):
                agents.append(target)
    team, seen = {}, Counter[str]()
    for agent in agents:
        seen[agent.name] += 1
        team[agent.name if seen[agent.name] == 1 else f"{agent.name} #{seen[agent.name]}"] = agent
    return team


def check(first: Agent[Any], config: RunConfig | None) -> None:
    """Raise UserError for whatever a later run would do again."""
    if config and (config.sandbox or config.input_queue):
        raise UserError("a durable run can have neither a sandbox nor an input_queue in its run_config")
    for team in _teams(first, set()):
        for agent in team.values():
            if isinstance(agent, SandboxAgent):
                raise UserError(f"{agent.name} is a SandboxAgent, whose workspace would not outlast a wait or a crash")
            for tool in agent.tools:
                _tools.check(tool)
            for each in agent.handoffs:
                if isinstance(each, Handoff) and not _sdk.target_of(each) and each.agent_name not in team:
                    raise UserError(f"the agent behind {each.tool_name} cannot be found: make it with handoff(agent)")


def _teams(first: Agent[Any], seen: set[int]) -> Iterator[dict[str, Agent[Any]]]:
    seen.add(id(first))
    yield (team := team_of(first))
    for agent in team.values():
        for delegate in filter(None, map(_sdk.delegate_of, agent.tools)):
            if id(delegate) not in seen:
                yield from _teams(delegate, seen)
