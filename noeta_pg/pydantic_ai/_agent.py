"""The handler that runs a Pydantic AI agent."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic_ai import AgentRunResult, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model

from noeta_pg import Claim, Context, Event, Handler
from noeta_pg.pydantic_ai import _inputs
from noeta_pg.pydantic_ai._steps import Options, Steps
from noeta_pg.pydantic_ai._turns import AgentTurns
from noeta_pg.pydantic_ai._workflow import AgentWorkflow


@dataclass
class _Undecided:
    """The state of each handler, until the log says whose the task is. From then on, the state is that one's."""

    turns: Any
    workflow: Any


class DurableAgent(Handler[Any]):
    """A Pydantic AI agent as a kind of task. With `chat`, each message is a turn. Without, the input is the prompt, and
    the result is the agent's output.

    `deps` is called whenever a worker takes the task up: in a chat with the turn, and otherwise with the task's input,
    and the turn too if it takes two arguments. `retry_safe` names the tools that may run again after a crash.
    `provider_retries` is how often a model call is repeated after a passing failure, with waits that start at
    `backoff`. `models` names the Model instances, besides the agent's own, that a run may switch to. `redact(error)`
    returns what the log gets of an exception.
    """

    snapshot_version = f"{AgentTurns.snapshot_version}, or {AgentWorkflow.snapshot_version}"
    snapshot_every = AgentTurns.snapshot_every

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        *,
        kind: str | None = None,
        chat: bool = False,
        deps: Callable[..., Any] | None = None,
        retry_safe: Iterable[str] = (),
        usage_limits: UsageLimits | None = None,
        provider_retries: int = 3,
        backoff: float | timedelta = 1,
        models: Mapping[str, Model] | None = None,
        redact: Callable[[BaseException], str] | None = None,
    ) -> None:
        if not isinstance(agent, AbstractAgent):
            raise TypeError(f"DurableAgent takes a pydantic_ai.Agent, not {agent!r}")
        if not (kind := kind or agent.name):
            raise ValueError("this agent has no name to be its kind: give it one, or pass kind=")
        if deps is not None and not callable(deps):
            raise TypeError(f"deps must be a function that makes them, not a {type(deps).__name__}")
        names = list(retry_safe) if isinstance(retry_safe, Iterable) and not isinstance(retry_safe, str) else None
        if names is None or not all(isinstance(name, str) for name in names):
            raise TypeError(f"retry_safe must be a list of tools' names, not {retry_safe!r}")
        if not isinstance(provider_retries, int) or provider_retries < 0:
            raise ValueError(f"provider_retries must be a whole number, 0 or more, not {provider_retries!r}")

        options = Options(kind, models, frozenset(names))
        Steps(None, options).for_agent(agent)  # What cannot be made durable is refused now, not in each task.
        # A function of the input alone may come from 0.1.0, whose results had every value as it was.
        finds_secrets = chat or (deps is not None and _inputs.needs_two(deps))
        deps = _inputs.of_turn(deps, chat) if deps else None
        self.kind = kind
        self.__doc__ = agent.description
        self._turns = AgentTurns(
            agent,
            options,
            usage_limits,
            finds_secrets,
            chat=chat,
            deps=deps,
            redact=redact,
            retries=provider_retries,
            backoff=backoff,
        )
        self._workflow = AgentWorkflow(agent, options, usage_limits, deps, provider_retries, backoff)

    async def run(self, ctx: Context, prompt: Any = None, /, **options: Any) -> AgentRunResult[Any]:
        """Run the agent as part of the calling workflow. `options` are those of Pydantic AI's `Agent.run`."""
        if not isinstance(ctx, Context):
            raise TypeError(f"run takes a workflow's ctx first, not {ctx!r}; outside a task, run the agent itself")
        return await self._workflow.run(ctx, prompt, **options)

    def initial(self) -> Any:
        return _Undecided(self._turns.initial(), self._workflow.initial())

    def fold(self, state: Any, event: Event) -> Any:
        if not isinstance(state, _Undecided):
            return self._owner(state).fold(state, event)
        if self._workflow.owns(event) or (not self._turns._chat and _has_blank_input(event)):
            return self._workflow.fold(state.workflow, event)
        if event.type == "MessageAdded":
            return self._turns.fold(state.turns, event)
        return _Undecided(self._turns.fold(state.turns, event), self._workflow.fold(state.workflow, event))

    async def step(self, state: Any, claim: Claim) -> None:
        await self._owner(state).step(state.turns if isinstance(state, _Undecided) else state, claim)

    def dump(self, state: Any) -> Any:
        return None if isinstance(state, _Undecided) else self._owner(state).dump(state)

    def load(self, data: Any) -> Any:
        return self._owner(data).load(data)

    def _owner(self, state: Any) -> Handler[Any]:
        """A workflow's state is a list, and so is its snapshot."""
        return self._workflow if isinstance(state, list) else self._turns


def _has_blank_input(event: Event) -> bool:
    """It opens no turn. A workflow runs the agent on its instructions alone, or fails the task if it is null."""
    return event.type == "TaskCreated" and ((input := event.data["input"]) is None or not str(input).strip())
