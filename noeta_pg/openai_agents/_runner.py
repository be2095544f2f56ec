"""Catches the runs that start within a turn: a guardrail's, a tool's, or that of an agent which is a tool.

They name their own agents and call `Runner` themselves, so the one place to meet them is the SDK's default runner.
Outside a turn, this one passes every call on as it came, to the runner that it replaced.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from agents import Agent, RunConfig, RunResult, RunResultStreaming, RunState, UserError
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from noeta_pg.openai_agents import _callbacks, _graph
from noeta_pg.openai_agents._copies import Team, config_for
from noeta_pg.openai_agents._run import Place, Run, here
from noeta_pg.openai_agents._transcript import Transcript


def install() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))


class _Runner(AgentRunner):
    def __init__(self, runner: AgentRunner) -> None:
        self._runner = runner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _stepped(starting_agent, input, options) as agent:
            return await self._runner.run(agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _stepped(starting_agent, input, options) as agent:
            return self._runner.run_sync(agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with _stepped(starting_agent, input, options) as agent:
            return self._runner.run_streamed(agent, input, **options)


@contextlib.contextmanager
def _stepped(agent: Agent[Any], input: Any, options: dict[str, Any]) -> Iterator[Agent[Any]]:
    """Yield the agent to run in this one's place, and change the options to go with it."""
    place = here.get(None)
    if place is None or place.run.shared.is_over:  # A task that a tool started may outlive the turn.
        yield agent
        return
    shared = place.run.shared
    run = shared.owners.get(id(agent)) or place.runs.get(id(agent))
    is_the_turns_own = run is place.run and run.agent is None
    if run is None or not (is_the_turns_own or isinstance(input, RunState)):
        agent = shared.originals.get(id(agent), agent)
        try:
            run = place.runs[id(agent)] = _begin(place, agent, input, options)
        except UserError as error:
            shared.refuse(str(error))
    options.update(run_config=run.config, hooks=_callbacks.hooks(options.get("hooks")))
    with run.place.entered():
        yield run.copies.get(id(agent), agent)


def _begin(place: Place, agent: Agent[Any], input: Any, options: dict[str, Any]) -> Run:
    config = options.get("run_config")
    config = RunConfig(**config) if isinstance(config, dict) else config
    _graph.check(agent, config)
    if isinstance(input, RunState):
        raise UserError(f"the run of {agent.name} cannot be resumed from a RunState that began outside this step")
    if not place.is_in_step and (options.get("session") is not None or options.get("conversation_id")):
        raise UserError(
            f"{agent.name} has a session or a conversation_id, which each wait would add its items to again"
        )
    # Code may start several runs at once, in any order. A delegation is one run, whatever its input has become.
    key = place.next_key("run", None if place.is_delegation else [agent.name, input])
    run = Run(place.run.shared, key, Transcript(shown=False), place.call_id, place.is_in_step)
    if config is place.run.config and id(place.run) in place.run.timeouts:
        run.timeouts[id(run)] = place.run.timeouts[id(place.run)]
    run.config = config_for(run, config)
    Team(run, agent)
    return run
