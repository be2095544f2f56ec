"""A run's records and requests, as a workflow's steps and waits."""

import itertools
import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic_ai import ModelAPIError, ModelHTTPError, ToolCallPart
from pydantic_ai.durable_exec import ModelRequestId, is_non_retryable

from noeta_pg import _json
from noeta_pg._retry import backoff_after
from noeta_pg.pydantic_ai._engine import Engine, Json, Unit, restore_http_class
from noeta_pg.pydantic_ai._providers import least_pause
from noeta_pg.pydantic_ai._workflow import _key_order
from noeta_pg.workflow import Context

# A step's record is {_RECORDED: what Pydantic AI encoded}, which tells it from a result that an operator supplied.
_RECORDED = "pydantic_ai"
_KEY_ORDER = "key_order"


class WorkflowEngine(Engine):
    """`logged` has the arguments of the task's earlier requests, by id, if those are known."""

    def __init__(self, ctx: Context, logged: Mapping[str, Json] | None, retries: int, backoff: timedelta) -> None:
        self._ctx = ctx
        self._logged = logged
        self._retries, self._backoff = retries, backoff
        self._is_from_0_1_0 = ctx._rules == 1
        self.replaces_sdk_retries = not self._is_from_0_1_0  # Such a task has no others for a FallbackModel.

    def show(self, arguments: Json) -> Json:
        shown: Json = _json.stored(super().show(arguments))
        return shown

    def heeds(self, answer: Json) -> bool:
        return self._ctx.patched(f"the data of {answer['request_id']}")

    async def record(self, unit: Unit) -> object:
        async def attempt(failures: int) -> dict[str, object]:
            try:
                with self.in_unit():
                    value = await unit.body()
            except Exception as error:
                if unit.calls_provider:  # Decided here and recorded, since only here is the error whole.
                    vars(error)["retry_in"] = self._pause(error, failures)
                raise
            if self._is_from_0_1_0:
                return {_RECORDED: value}
            value = json.loads(_json.dumps(value, f'the result of step "{unit.name}"'))
            return {_RECORDED: value, _KEY_ORDER: _key_order.note(value)}

        for failures in itertools.count():
            try:
                record: Any = await self._ctx.step(unit.name, attempt, failures, retry_safe=not unit.is_effect)
                break
            except Exception as error:
                restore_http_class(error)
                if self._is_from_0_1_0:
                    pause = self._pause(error, failures) if _was_retried_by_0_1_0(unit, error) else None
                else:
                    pause = getattr(error, "retry_in", None) if unit.calls_provider else None
                if pause is None:
                    raise
            await self._ctx.sleep(pause)

        if not (isinstance(record, dict) and record.keys() in ({_RECORDED}, {_RECORDED, _KEY_ORDER})):
            return unit.supplied(record)
        if _KEY_ORDER in record:
            _key_order.restore(record[_RECORDED], record[_KEY_ORDER])
        return record[_RECORDED]

    async def keep(self, call: ToolCallPart, what: str, value: Json) -> Json:
        return await self._ctx.step(f"{what} of {call.tool_name}", _Given(value).get, retry_safe=True)

    async def approve_first(self, call: ToolCallPart, prompt: str, detail: Json, arguments: Json) -> tuple[Json, Json]:
        if not self._is_from_0_1_0:
            return await super().approve_first(call, prompt, detail, arguments)
        answer = await self.approve(call, prompt, {**detail, "arguments": arguments})
        if self._logged is not None:
            return answer, self._logged.get(answer["request_id"], arguments)
        return answer, call.args_as_dict()  # Failing the log, only the model's own arguments need no second look.

    async def approve(self, call: ToolCallPart, prompt: str, detail: Json) -> Json:
        answer = await self._ctx.request("approval", prompt, detail)
        if self._is_from_0_1_0 and answer["decision"] != "allow":  # It asked again, and its logs have those requests.
            answer["always"] = False
        return answer

    async def result(self, call: ToolCallPart, prompt: str, detail: Json) -> Any:
        answer = await self._ctx.request("question", prompt, detail)
        return str(answer["answers"]["answer"]["other"])

    def _pause(self, error: Exception, failures: int) -> float | None:
        if (least := least_pause(error)) is None or failures >= self._retries:
            return None
        return max(least, backoff_after(failures, self._backoff)).total_seconds()


class _Given:
    """Not an argument of its step: a replay may well make another, even one that a second call has recorded."""

    def __init__(self, value: Json) -> None:
        self._value = value

    async def get(self) -> Json:
        return self._value


def _was_retried_by_0_1_0(unit: Unit, error: Exception) -> bool:
    """A task that began then retries only these errors, or its log would not replay."""
    if not (isinstance(unit.id, ModelRequestId) and isinstance(error, ModelAPIError)) or is_non_retryable(error):
        return False
    return not (isinstance(error, ModelHTTPError) and error.status_code < 400)
