"""Pydantic AI's interface for durable engines, on steps."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai import AbstractToolset, ExternalToolset, FunctionToolset, ModelResponse, RunContext, UserError
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    CapabilityOperationId,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    ModelCompactMessagesId,
    ModelRequestId,
    ParameterTransport,
    ParameterTransports,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.toolsets import DynamicToolset, WrapperToolset

from noeta_pg import current_step
from noeta_pg.pydantic_ai import _approvals
from noeta_pg.pydantic_ai._engine import Engine, Unit
from noeta_pg.pydantic_ai._providers import spent_on, without_sdk_retries


@dataclass(frozen=True)
class Options:
    """Those of a DurableAgent that each of its runs needs."""

    kind: str
    models: Mapping[str, Model] | None
    retry_safe: frozenset[str]


class Steps(BaseDurabilityCapability[Any]):
    """Serves one run. Without an `engine`, it can only check an agent."""

    engine_spec = DurabilityEngineSpec(
        engine_name="noeta-pg",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=JSON_CODEC,
        # Each step connects for itself: the code between steps is dropped at every wait, and a workflow's does no I/O.
        toolset_lifecycles=dict.fromkeys(("function", "mcp", "dynamic"), "enter-outside-durable"),
    )

    def __init__(self, engine: Engine | None, options: Options) -> None:
        listener = engine.listener if engine else None
        super().__init__(name=options.kind, models=options.models, event_stream_handler=listener)
        self._engine = engine
        self._retry_safe = options.retry_safe

    @property
    def in_durable_context(self) -> bool:
        return not (self._engine and self._engine.is_in_unit)

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        for toolset in agent.toolsets:
            toolset.apply(_refuse_if_unrecorded)
        return super().for_agent(agent)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        # Toolsets that run in steps hide from a visitor, so it meets only those that came with this run.
        return (super().get_wrapper_toolset(toolset) or toolset).visit_and_replace(_refuse_if_it_runs_tools)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._engine and self._engine.replaces_sdk_retries:
            request_context.model_settings = without_sdk_retries(request_context.model, request_context.model_settings)
        return await super().prepare_model_request(ctx, request_context)

    def get_durable_operation_backend(self) -> "_Backend":
        return _Backend(self._engine, self.name, self.default_model_id, self._retry_safe)


# Pydantic AI's errors tell people to pass `models=` to the class of this name.
Steps.__name__ = "DurableAgent"


@dataclass(frozen=True)
class _Config:
    tool: str = ""


class _Unchanged(ParameterTransport[Any, Any]):
    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(ParameterTransports):
    def dynamic_get_tools(self, toolset: DynamicToolset[Any]) -> _Unchanged:
        """With the default, a run keeps a dynamic toolset open, and closes it between steps, where there is no I/O."""
        return _Unchanged()


class _Backend(JournalCallableOperationBackend[_Config]):
    parameter_transports = _Transports()

    def __init__(self, engine: Engine | None, kind: str, model_id: str | None, retry_safe: frozenset[str]) -> None:
        plain = _Config()
        config = RoleBasedOperationConfig(
            model=plain, event=plain, capability=plain, tool=plain, resolve_tool=lambda _, __, name: _Config(name)
        )
        super().__init__(agent_name=kind, default_model_id=model_id, config=config)
        self._engine = engine
        self._retry_safe = retry_safe

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: _Config,
    ) -> object:
        assert self._engine
        if isinstance(operation_id, EventStreamHandlerId):  # The engine's listener, which needs no record.
            return await body()
        if isinstance(operation_id, ToolsetCallToolId):
            name, body = config.tool, functools.partial(_if_as_approved, body)
        elif isinstance(operation_id, ModelRequestId | ModelCompactMessagesId):
            body = functools.partial(_recording_usage, body)
        is_effect = isinstance(operation_id, ToolsetCallToolId | CapabilityOperationId) and name not in self._retry_safe
        return await self._engine.record(Unit(operation_id, name, body, is_effect))


async def _if_as_approved(body: Callable[[], Awaitable[object]]) -> object:
    return _approvals.refusal() or await body()


async def _recording_usage(body: Callable[[], Awaitable[Any]]) -> object:
    """Within the step, so that a replay records nothing, and a reply that cannot be stored is still paid for."""
    value = await body()
    spent = spent_on(JSON_CODEC.load(ModelResponse, value.get("response", value)))
    current_step().conversation.record_usage(spent["model"] or None, cost=spent.get("cost"), **spent["usage"])
    return value


def _refuse_if_unrecorded(toolset: AbstractToolset[Any]) -> None:
    """Pydantic AI leaves other classes of toolset outside steps, where every replay would call their tools again."""
    if isinstance(toolset, FunctionToolset | DynamicToolset | ExternalToolset | WrapperToolset) or _is_mcp(toolset):
        return
    raise UserError(
        f"the calls of a {type(toolset).__name__} would not be recorded: "
        'give it to the agent as DynamicToolset(lambda ctx: toolset, id="...")'
    )


def _refuse_if_it_runs_tools(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    if not isinstance(toolset, ExternalToolset):
        raise UserError(f"{toolset.label} came with this run, so its calls would not be recorded: give it to the agent")
    return toolset


def _is_mcp(toolset: AbstractToolset[Any]) -> bool:
    try:
        from pydantic_ai.mcp import MCPToolset
    except ImportError:
        return False
    return isinstance(toolset, MCPToolset)
