"""The workflow that runs an agent."""

import copy
import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import AgentRunResult, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_core import to_jsonable_python

from noeta_pg._durations import duration
from noeta_pg._handler import Event
from noeta_pg._steps import StepThreads, call, stable_id
from noeta_pg.pydantic_ai._approvals import Approvals, Standing
from noeta_pg.pydantic_ai._inputs import prompt_in
from noeta_pg.pydantic_ai._requests import Requests
from noeta_pg.pydantic_ai._steps import Options, Steps
from noeta_pg.pydantic_ai._workflow import _deps, _logged
from noeta_pg.pydantic_ai._workflow._engine import WorkflowEngine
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


class AgentWorkflow(Workflow):
    snapshot_version = f"{Workflow.snapshot_version}, with arguments shown"
    _may_linger = False  # Each wake makes the deps anew.

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        options: Options,
        usage_limits: UsageLimits | None,
        deps: Callable[[Any], Any] | None,
        retries: int,
        backoff: float | timedelta,
    ) -> None:
        super().__init__(self._main, options.kind)
        self._agent = agent
        self._options = options
        self._usage_limits = usage_limits
        self._deps = deps
        self._retries, self._backoff = retries, duration(backoff)
        self._memories: WeakKeyDictionary[Context, _Memory] = WeakKeyDictionary()

    @staticmethod
    def owns(event: Event) -> bool:
        """Whether only a workflow's log can have this event."""
        return event.type == "StepsCutOff" or (isinstance(event.data, dict) and "op" in event.data)

    async def run(self, ctx: Context, prompt: Any, /, **options: Any) -> AgentRunResult[Any]:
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
        engine = WorkflowEngine(ctx, prepared.logged if prepared else None, self._retries, self._backoff)
        approvals = Approvals(engine, memory.standing)
        capabilities = [approvals, *(options.pop("capabilities", None) or ()), Requests(engine, approvals)]
        # With an executor, sync functions go through the running loop, and a workflow's keeps them in order.
        with self._agent.using_thread_executor(StepThreads()):
            result: AgentRunResult[Any] = await self._agent.run(
                prompt, capabilities=[*capabilities, Steps(engine, self._options)], **defaults | options
            )
        return result

    def fold(self, state: list[tuple[str, Any]], event: Event) -> list[tuple[str, Any]]:
        if event.type == "Waiting" and (shown := _logged.of_wait(event.data)):
            state.append((_logged.SHOWN, shown))
        return super().fold(state, event)

    async def step(self, state: list[tuple[str, Any]], claim: Claim) -> None:
        claim._lease.news._has_turns = False  # Its kind has turns, but this task has none for a stop to interrupt.
        input = copy.deepcopy(state[0][1]["input"])
        prompt = prompt_in(input, self.kind)
        try:
            deps = await self._make_deps(input, claim.task_id, tenant=claim.tenant, context=claim.context)
        except Exception as error:
            if not await _deps.retry_later(error, state, claim, self._backoff):
                raise
            return

        token = _prepared.set(_Prepared(prompt, deps, _logged.of_journal(state)))
        try:
            await super().step(state, claim)
        finally:
            _prepared.reset(token)

    def _replays(self, events: Iterable[Event]) -> bool:
        return any(map(self.owns, events))

    async def _misfit(self, stored: Stored, events: Iterable[Event]) -> str | None:
        """An error from `deps` is raised: it may be an outage, or this machine's, and so says nothing of the code."""
        events = list(events)
        journal = functools.reduce(self.fold, events, self.initial())
        input = copy.deepcopy(journal[0][1]["input"])
        prompt = prompt_in(input, self.kind)
        deps = await self._make_deps(input, stored.task_id)
        token = _prepared.set(_Prepared(prompt, deps, _logged.of_journal(journal)))
        try:
            return await super()._misfit(stored, events)
        finally:
            _prepared.reset(token)

    async def _make_deps(self, input: Any, task_id: str, **more: Any) -> Any:
        """The function is written for a turn, so it gets what a turn says of its task."""
        return await call(self._deps, SimpleNamespace(input=input, task_id=task_id, **more)) if self._deps else None

    async def _main(self, ctx: Context) -> Any:
        prepared = _prepared.get()
        result = await self.run(ctx, prepared.prompt, deps=prepared.deps)
        return to_jsonable_python(result.output, bytes_mode="base64", inf_nan_mode="null")
