"""Whether a model has a price."""

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from noeta_pg.pydantic_ai._providers import spent_on


def is_known(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        return is_known(model.wrapped)
    if isinstance(model, FallbackModel):
        return all(map(is_known, model.models))
    reply = ModelResponse([], usage=RequestUsage(input_tokens=1), model_name=model.model_name)
    if not isinstance(model, FunctionModel):  # Whose replies name no provider.
        reply.provider_name, reply.provider_url = model.system, model.base_url
    return "cost" in spent_on(reply)
