"""A run's records and requests, as those of a turn."""

import asyncio
import copy
from typing import Any

from pydantic_ai import ToolCallPart
from pydantic_ai.durable_exec import ModelRequestId

from noeta_pg import Conversation
from noeta_pg.pydantic_ai._engine import Engine, Json, Unit, restore_http_class
from noeta_pg.pydantic_ai._providers import least_pause
from noeta_pg.pydantic_ai._turns import _secrets
from noeta_pg.pydantic_ai._turns._asked import note_request
from noeta_pg.pydantic_ai._turns._places import NotOnRecord, Place, here


class TurnEngine(Engine):
    async def record(self, unit: Unit) -> object:
        place = here()
        try:
            record = await self._step(unit, place)
        except Exception as error:
            if unit.is_call and isinstance(error, NotOnRecord):
                return {"kind": "tool_failed", "message": str(error)}  # Unlike a retry, this is not counted.
            restore_http_class(error)
            raise
        return await place.ledger.files.put_back(copy.deepcopy(record["value"]))

    async def _step(self, unit: Unit, place: Place) -> Json:
        inside = place.key(f"in {unit.name}")

        async def work(conversation: Conversation) -> Json:
            body = place.at(inside)
            body.over = asyncio.Event()
            try:
                with self.in_unit(), body.entered():
                    value = await unit.body()
            finally:
                body.over.set()
            if isinstance(unit.id, ModelRequestId):
                _secrets.note_calls(place.ledger, value)
            return {"value": await place.ledger.files.take_out(value)}

        record: Json = await place.step(
            place.key(f"{unit.name} {place.replied_in}" if isinstance(unit.id, ModelRequestId) else unit.name),
            work,
            name=unit.name,
            effect=unit.is_effect,
            supplied=lambda conversation, result: {"value": unit.supplied(result)},
            transient=_transient if unit.calls_provider else None,
        )
        return record

    async def keep(self, call: ToolCallPart, what: str, value: Json) -> Json:
        place = here().call(call.tool_call_id)
        kept: Json = place.ledger.note(place.key(f"{what} kept"), value)
        return kept

    async def approve(self, call: ToolCallPart, prompt: str, detail: Json) -> Json:
        return await self._ask(call, {"prompt": prompt, **detail}) | {"always": False}  # The turn sees to that.

    async def approve_again(self, call: ToolCallPart, prompt: str, detail: Json) -> Json:
        return await self.approve(call, prompt, detail | {"changed": True})

    async def result(self, call: ToolCallPart, prompt: str, detail: Json) -> Any:
        return (await self._ask(call, {"prompt": prompt, **detail, "free": True}))["value"]

    async def _ask(self, call: ToolCallPart, detail: Json) -> Json:
        place = here().call(call.tool_call_id)
        sort = "question" if "questions" in detail else "approval"
        note_request(place, sort)
        return await place.ask(place.key(sort), detail)


def _transient(error: Exception) -> float | None:
    pause = least_pause(error)
    return None if pause is None else pause.total_seconds()
