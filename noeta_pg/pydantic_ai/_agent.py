"""The handler that runs a Pydantic AI agent."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import AgentRunResult, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from noeta_pg._handler import Event
from noeta_pg._repeatable import repeatable_until_it_appends
from noeta_pg._steps import StepThreads, call, stable_id
from noeta_pg.errors import InvalidArgument
from noeta_pg.pydantic_ai import _deps, _logged
from noeta_pg.pydantic_ai._approvals import Approvals, Standing
from noeta_pg.pydantic_ai._requests import Requests
from noeta_pg.pydantic_ai._steps import Steps
from noeta_pg.worker import Claim
from noeta_pg.workflow import Context, Workflow
from noeta_pg.workflow._stored import Stored


@dataclass
class _Memory:
    """What the runs of one task share. Each replay builds it up again."""

    runs: int = 0
    standing: Standing = field(default_factory=Standing)


@dataclass
class _Prepared:
    """What a task of a DurableAgent's own kind has before its replay starts."""

    prompt: str
    deps: Any
    logged: dict[str, dict[str, Any]]


_prepared: ContextVar[_Prepared] = ContextVar("noeta_pg.prepared")


class DurableAgent(Workflow):
    """A Pydantic AI agent as a kind of task: the input is the prompt, and the result is the agent's output.

    `deps` is called with the task's input whenever a worker takes the task up. `retry_safe` names the tools that may
    run again after a crash. `provider_retries` is how often a model call is repeated after a passing failure.
    `models` names the Model instances, besides the agent's own, that a run may switch to.
    """

    snapshot_version = f"{Workflow.snapshot_version}, with arguments shown"
    _may_linger = False  # Each wake makes the deps anew.

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        *,
        kind: str | None = None,
        deps: Callable[[Any], Any] | None = None,
        retry_safe: Iterable[str] = (),
        usage_limits: UsageLimits | None = None,
        provider_retries: int = 3,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        if not isinstance(agent, AbstractAgent):
            raise TypeError(f"DurableAgent takes a pydantic_ai.Agent, not {agent!r}")
        if not (kind := kind or agent.name):
            raise ValueError("this agent has no name to be its kind: give it one, or pass kind=")
        if deps is not None and not callable(deps):
            raise TypeError(f"deps must be a function that makes them from a task's input, not {deps!r}")
        names = list(retry_safe) if isinstance(retry_safe, Iterable) and not isinstance(retry_safe, str) else None
        if names is None or not all(isinstance(name, str) for name in names):
            raise TypeError(f"retry_safe must be a list of tools' names, not {retry_safe!r}")
        if not isinstance(provider_retries, int) or provider_retries < 0:
            raise ValueError(f"provider_retries must be a whole number, 0 or more, not {provider_retries!r}")

        super().__init__(self._main, kind)
        self.__doc__ = agent.description
        self._agent = agent
        self._deps = deps
        self._retry_safe = frozenset(names)
        self._usage_limits = usage_limits
        self._provider_retries = provider_retries
        self._models = models
        self._memories: WeakKeyDictionary[Context, _Memory] = WeakKeyDictionary()
        self._steps(None).for_agent(agent)  # What cannot be made durable is refused now, not in each task.

    async def run(self, ctx: Context, prompt: Any = None, /, **options: Any) -> AgentRunResult[Any]:
        """Run the agent as part of the calling workflow. `options` are those of Pydantic AI's `Agent.run`."""
        if not isinstance(ctx, Context):
            raise TypeError(f"run takes a workflow's ctx first, not {ctx!r}; outside a task, run the agent itself")
        memory = self._memories.setdefault(ctx, _Memory())
        memory.runs += 1
        defaults: dict[str, Any] = {
            "usage_limits": self._usage_limits,
            "infer_name": False,
            # Pydantic AI would draw new ids on each replay.
            "run_id": stable_id(ctx.task_id, f"{self.kind} run {memory.runs}"),
            "conversation_id": None if options.get("message_history") else ctx.task_id,
        }
        prepared = _prepared.get(None)
        approvals = Approvals(ctx, memory.standing, prepared.logged if prepared else None)
        capabilities = [approvals, *(options.pop("capabilities", None) or ()), Requests(ctx, approvals)]
        # With an executor, sync functions go through the running loop, and a workflow's keeps them in order.
        with self._agent.using_thread_executor(StepThreads()):
            result: AgentRunResult[Any] = await self._agent.run(
                prompt, capabilities=[*capabilities, self._steps(ctx)], **defaults | options
            )
        return result

    def fold(self, state: list[tuple[str, Any]], event: Event) -> list[tuple[str, Any]]:
        if event.type == "Waiting" and (shown := _logged.of_wait(event.data)):
            state.append((_logged.SHOWN, shown))
        return super().fold(state, event)

    @repeatable_until_it_appends
    async def step(self, state: list[tuple[str, Any]], claim: Claim) -> None:
        input = copy.deepcopy(state[0][1]["input"])
        prompt = self._prompt(input)
        try:
            deps = await call(self._deps, input) if self._deps else None
        except Exception as error:
            if not await _deps.retry_later(error, state, claim):
                raise
            return

        token = _prepared.set(_Prepared(prompt, deps, _logged.of_journal(state)))
        try:
            await super().step(state, claim)
        finally:
            _prepared.reset(token)

    async def _misfit(self, stored: Stored, events: Iterable[Event]) -> str | None:
        """An error from `deps` is raised: it may be an outage, or this machine's, and so says nothing of the code."""
        events = list(events)
        journal = functools.reduce(self.fold, events, self.initial())
        input = copy.deepcopy(journal[0][1]["input"])
        try:
            prompt = self._prompt(input)
        except InvalidArgument as error:
            has_failed = events[-1].type == "TaskEnded" and events[-1].data["outcome"] != "completed"
            return None if has_failed else f"the code fails it with InvalidArgument: {error}"
        deps = await call(self._deps, input) if self._deps else None
        token = _prepared.set(_Prepared(prompt, deps, _logged.of_journal(journal)))
        try:
            return await super()._misfit(stored, events)
        finally:
            _prepared.reset(token)

    def _prompt(self, input: Any) -> str:
        prompt = input.get("prompt") if isinstance(input, dict) else input
        if not isinstance(prompt, str):
            raise InvalidArgument(f'the input of {self.kind} must be a prompt, or an object with one under "prompt"')
        return prompt

    async def _main(self, ctx: Context) -> Any:
        prepared = _prepared.get()
        result = await self.run(ctx, prepared.prompt, deps=prepared.deps)
        return to_jsonable_python(result.output, bytes_mode="base64", inf_nan_mode="null")

    def _steps(self, ctx: Context | None) -> Steps:
        return Steps(ctx, self.kind, self._models, self._retry_safe, self._provider_retries)
