"""Keeps all workers within a provider's limits, on the kernel's throttles."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from pydantic_ai.exceptions import ModelHTTPError, ModelRateLimitError

from noeta_pg._durations import duration
from noeta_pg.agent._deps import resolved
from noeta_pg.agent._plugin import ModelCall, Plugin
from noeta_pg.agent._state import Json
from noeta_pg.client._throttles import limit
from noeta_pg.pydantic_ai._providers import least_pause
from noeta_pg.worker import Claim
from noeta_pg.workflow import _throttling
from noeta_pg.workflow._stored import Stored

if TYPE_CHECKING:
    from noeta_pg.agent._context import PluginContext

_NO_LIMIT = 1e9
_BYTES_A_TOKEN = 4
_LEAST_PAUSE = timedelta(seconds=1)
_PAUSE = "select noeta.pause_throttle(%s, noeta._now() + %s)"


class RateLimit(Plugin):
    """Holds the model calls of all workers to `requests` and `tokens` in any span of `per`.

    After a 429, none calls until its Retry-After has passed. Calls share a limit if they have the same `key`, which is
    by default the model's name, and may be a function of `ctx`.
    """

    def __init__(
        self,
        *,
        requests: float | None = None,
        tokens: float | None = None,
        per: float | timedelta = 60,
        key: str | Callable[["PluginContext"], Any] | None = None,
    ) -> None:
        for name, rate in {"requests": requests, "tokens": tokens}.items():
            if rate is not None and not (isinstance(rate, int | float) and rate >= 1):
                raise ValueError(f"a rate limit's {name} must be a number, 1 or more, not {rate!r}")
        self._requests, self._tokens, self._per, self._key = requests, tokens, duration(per, "per"), key
        if not timedelta(milliseconds=1) <= self._per <= timedelta(days=366):
            raise ValueError(f"a rate limit's per must be from a millisecond to a year, not {per!r}")

    @property
    def name(self) -> str:
        return f"RateLimit/{self._per.total_seconds():g}"

    async def _throttles(self, ctx: "PluginContext", call: ModelCall, sent: Any) -> list[Sequence[Any]]:
        """The requests come last, since nothing may hold a call up after its turn among them."""
        model = call.model if isinstance(call.model, str) else call.model.model_id
        key = f"model:{model if self._key is None else await resolved(self._key, ctx)}"
        per, span = self._per, f"{self._per.total_seconds():g}"
        requests = limit(f"{key}:requests/{span}", self._requests or _NO_LIMIT, per, 1)
        if self._tokens is None:
            return [requests]
        return [limit(f"{key}:tokens/{span}", self._tokens, per, min(_tokens(call, sent), self._tokens)), requests]


class Throttles:
    """Those that one model call must pass."""

    def __init__(self, claim: Claim, limits: list[Sequence[Any]]) -> None:
        self._claim = claim
        self._limits = limits

    @staticmethod
    async def of(plugins: Iterable[Plugin], ctx: "PluginContext", call: ModelCall, sent: Any) -> "Throttles":
        limits = [await plugin._throttles(ctx, call, sent) for plugin in plugins if isinstance(plugin, RateLimit)]
        return Throttles(ctx._claim, [one for some in limits for one in some])

    async def delay(self, last: Json | None) -> Json | None:
        """Return None if the call may be made now. Otherwise ask again at `until`, with what this returns."""
        keys = [key for key, *_ in self._limits]
        first = keys.index(last["key"]) if last and last["key"] in keys else 0
        for one in self._limits[first:]:
            waited = bool(last and last["key"] == one[0] and last["is_turn"])
            if later := await _throttling.ask(Stored(self._claim.task_id, self._claim._read), one, waited):
                return {"until": later["at"], "key": one[0], "is_turn": later["is_turn"]}
        return None

    async def wait(self) -> None:
        """For a call outside the conversation, which has no log to wait in."""
        last = None
        while last := await self.delay(last):  # noqa: ASYNC110
            await asyncio.sleep((datetime.fromisoformat(last["until"]) - self._claim.now()).total_seconds())

    async def note(self, error: BaseException) -> None:
        """If the provider has said to slow down, tell every worker."""
        if _is_too_many(error) and (pause := least_pause(error)) is not None:
            for key, *_ in self._limits:
                await self._claim._read(_PAUSE, [key, pause or _LEAST_PAUSE])


def _is_too_many(error: BaseException) -> bool:
    if isinstance(error, ExceptionGroup):  # From a FallbackModel, whose pause lasts until any of its models is free.
        return any(map(_is_too_many, error.exceptions))
    return isinstance(error, ModelRateLimitError) or (isinstance(error, ModelHTTPError) and error.status_code == 429)


def _tokens(call: ModelCall, sent: Any) -> int:
    """An estimate of the request, with room for the longest reply, as providers count it."""
    text = json.dumps([call.instructions, [[t.description, t.schema] for t in call.tools], sent], ensure_ascii=False)
    return len(text.encode(errors="replace")) // _BYTES_A_TOKEN + (call.settings.get("max_tokens") or 0) + 1
