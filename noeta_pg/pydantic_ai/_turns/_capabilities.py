"""What is added to each run of an agent in a turn."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic_ai import ModelResponse, RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import UnitRunner
from pydantic_ai.models import Model, ModelRequestContext

from noeta_pg.pydantic_ai._approvals import Approvals, Standing
from noeta_pg.pydantic_ai._requests import Requests
from noeta_pg.pydantic_ai._steps import Options, Steps
from noeta_pg.pydantic_ai._turns._asked import Asked
from noeta_pg.pydantic_ai._turns._course import Course
from noeta_pg.pydantic_ai._turns._engine import TurnEngine
from noeta_pg.pydantic_ai._turns._places import Place, here
from noeta_pg.pydantic_ai._turns._transcript import Transcript

_T = TypeVar("_T")


def for_run(
    place: Place, options: Options, *, transcript: Transcript | None = None, streams: bool = False, asks: bool = True
) -> list[AbstractCapability[Any]]:
    engine = TurnEngine()
    engine.listener = transcript.listen if transcript and streams else None
    approvals = Approvals(engine, Standing())
    requests = Requests(engine, approvals)
    asking = [Asked(requests), requests] if asks else []
    return [Course(place, transcript), approvals, *asking, TurnSteps(engine, options)]


class TurnSteps(Steps):
    """A unit finds its model by a name. It runs in this process, so any instance that the run brings can have one."""

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        if ctx.model_id is None and isinstance(ctx.model, Model):
            self.register_model("selected", ctx.model)
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await self._with_any_model(super().before_model_request, ctx, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return await self._with_any_model(super().prepare_model_request, ctx, request_context)

    async def _with_any_model(
        self, hook: Callable[..., Awaitable[_T]], ctx: RunContext[Any], request: ModelRequestContext
    ) -> _T:
        try:
            return await hook(ctx, request)
        except UserError:
            self.register_model(request.model.model_id, request.model)
            return await hook(ctx, request)

    async def dispatch_concurrent_unit(self, ctx: RunContext[Any], key: str) -> UnitRunner:
        # The key has the run's id, which for a delegate is new each time.
        place = here().child("alongside")

        async def run(body: Callable[[], Awaitable[_T]], /) -> _T:
            with place.entered():
                return await body()

        return run


TurnSteps.__name__ = Steps.__name__
