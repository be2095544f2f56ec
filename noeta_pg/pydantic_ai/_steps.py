"""Pydantic AI's interface for durable engines, on a workflow's steps."""

import functools
import itertools
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    ExternalToolset,
    FunctionToolset,
    ModelAPIError,
    ModelHTTPError,
    ModelResponse,
    RunContext,
    UserError,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    CapabilityOperationId,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelCompactMessagesId,
    ModelCountTokensId,
    ModelRequestId,
    ParameterTransport,
    ParameterTransports,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    is_non_retryable,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.toolsets import DynamicToolset, WrapperToolset

from noeta_pg import _json
from noeta_pg._steps import current_step
from noeta_pg.agent._prices import spent_on
from noeta_pg.agent._retries import pause_before_retry, without_sdk_retries
from noeta_pg.errors import InvalidArgument
from noeta_pg.pydantic_ai import _approvals, _key_order
from noeta_pg.workflow import Context

# A step's record is {_RECORDED: what Pydantic AI encoded}, which tells it from a result that an operator supplied.
_RECORDED = "pydantic_ai"
_KEY_ORDER = "key_order"

_BACKOFF = timedelta(seconds=1)


class Steps(BaseDurabilityCapability[Any]):
    """Serves one run. Without a `ctx`, it can only check an agent."""

    engine_spec = DurabilityEngineSpec(
        engine_name="noeta-pg",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=JSON_CODEC,
        # Each step connects for itself: the code between steps can do no I/O, and is dropped at every wait.
        toolset_lifecycles=dict.fromkeys(("function", "mcp", "dynamic"), "enter-outside-durable"),
    )

    def __init__(
        self,
        ctx: Context | None,
        kind: str,
        models: Mapping[str, Model] | None,
        retry_safe: frozenset[str],
        provider_retries: int,
    ) -> None:
        super().__init__(name=kind, models=models)
        self._workflow = ctx
        self._retry_safe = retry_safe
        self._provider_retries = provider_retries

    @property
    def in_durable_context(self) -> bool:
        return not self.in_durable_unit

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
        if self._workflow and self._workflow._rules > 1:  # An older task has no others for a FallbackModel.
            request_context.model_settings = without_sdk_retries(request_context.model, request_context.model_settings)
        return await super().prepare_model_request(ctx, request_context)

    def get_durable_operation_backend(self) -> "_Backend":
        return _Backend(self._workflow, self.name, self.default_model_id, self._retry_safe, self._provider_retries)


# Pydantic AI's errors tell people to pass `models=` to the class of this name.
Steps.__name__ = "DurableAgent"


@dataclass(frozen=True)
class _Unit:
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


class _Backend(JournalCallableOperationBackend[_Unit]):
    parameter_transports = _Transports()

    def __init__(
        self, ctx: Context | None, kind: str, model_id: str | None, retry_safe: frozenset[str], provider_retries: int
    ) -> None:
        config = RoleBasedOperationConfig(
            model=_Unit(), event=_Unit(), capability=_Unit(), tool=_Unit(), resolve_tool=lambda _, __, name: _Unit(name)
        )
        super().__init__(agent_name=kind, default_model_id=model_id, config=config)
        self._ctx = ctx
        self._retry_safe = retry_safe
        self._provider_retries = provider_retries

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: _Unit,
    ) -> object:
        ctx = self._ctx
        assert ctx is not None

        is_call = isinstance(operation_id, ToolsetCallToolId)
        name = config.tool if is_call else name
        retry_safe = name in self._retry_safe or not (is_call or isinstance(operation_id, CapabilityOperationId))
        calls_provider = isinstance(operation_id, ModelRequestId | ModelCountTokensId | ModelCompactMessagesId)
        retries = self._provider_retries if calls_provider else 0
        if isinstance(operation_id, ModelRequestId | ModelCompactMessagesId):
            body = functools.partial(_recording_usage, body)

        async def attempt(failures: int) -> dict[str, object]:
            try:
                value = (is_call and _approvals.refusal()) or await body()
            except Exception as error:
                if calls_provider:  # Decided here and recorded, since only here is the error whole.
                    pause = pause_before_retry(error, failures, retries, _BACKOFF)
                    vars(error)["retry_in"] = None if pause is None else pause.total_seconds()
                raise
            if ctx._rules == 1:
                return {_RECORDED: value}
            value = json.loads(_json.dumps(value, f'the result of step "{name}"'))
            return {_RECORDED: value, _KEY_ORDER: _key_order.note(value)}

        for failures in itertools.count():
            try:
                record: Any = await ctx.step(name, attempt, failures, retry_safe=retry_safe)
                break
            except Exception as error:
                if isinstance(error, ModelAPIError):
                    _restore_http_class(error)
                if ctx._rules == 1:
                    pause = _as_0_1_0(error, failures, retries if isinstance(operation_id, ModelRequestId) else 0)
                else:
                    pause = getattr(error, "retry_in", None) if calls_provider else None
                if pause is None:
                    raise
            await ctx.sleep(pause)

        if isinstance(record, dict) and record.keys() in ({_RECORDED}, {_RECORDED, _KEY_ORDER}):
            if _KEY_ORDER in record:
                _key_order.restore(record[_RECORDED], record[_KEY_ORDER])
            return record[_RECORDED]
        if not is_call:
            raise InvalidArgument(f'only a tool\'s result can be supplied, and "{name}" is not a tool')
        return {"kind": "tool_content_result", "result": record}  # A CallToolResult, as JSON_CODEC writes it.


async def _recording_usage(body: Callable[[], Awaitable[Any]]) -> object:
    """Within the step, so that a replay records nothing, and a reply that cannot be stored is still paid for."""
    value = await body()
    spent = spent_on(JSON_CODEC.load(ModelResponse, value.get("response", value)))
    current_step().conversation.record_usage(spent["model"] or None, cost=spent.get("cost"), **spent["usage"])
    return value


def _restore_http_class(error: ModelAPIError) -> None:
    """An HTTP error bears the name of its category, such as ModelRateLimitError, so the log gives back only that."""
    if hasattr(error, "status_code") and not isinstance(error, ModelHTTPError):
        error.__class__ = type(type(error).__name__, (type(error), ModelHTTPError), {})


def _as_0_1_0(error: Exception, failures: int, retries: int) -> timedelta | None:
    """A task that began on 0.1.0 retries only the errors that it did then, or its log would not replay."""
    if not isinstance(error, ModelAPIError) or is_non_retryable(error):
        return None
    if isinstance(error, ModelHTTPError) and error.status_code < 400:
        return None
    return pause_before_retry(error, failures, retries, _BACKOFF)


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
