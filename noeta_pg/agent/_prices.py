"""What a model call has cost, for the built-in agents and for DurableAgent alike."""

from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from noeta_pg._conversation import USAGE_KEYS


def spent_on(response: ModelResponse) -> dict[str, Any]:
    """Return the `model`, `usage` and `cost` of a reply, whole or not, as the conversation's events have them."""
    usage = {"requests": 1} | {key: getattr(response.usage, key) for key in USAGE_KEYS if key != "requests"}
    spent: dict[str, Any] = {"model": response.model_name, "usage": usage}
    try:
        # A gateway says what it charged. Otherwise Pydantic AI looks the price up in genai-prices.
        cost = response.cost().total_price if response.usage.cost is None else response.usage.cost
    except (LookupError, ValueError):  # The model has no known price.
        return spent
    return spent | {"cost": float(cost)}


def is_known(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        return is_known(model.wrapped)
    if isinstance(model, FallbackModel):
        return all(map(is_known, model.models))
    reply = ModelResponse([], usage=RequestUsage(input_tokens=1), model_name=model.model_name)
    if not isinstance(model, FunctionModel):  # Whose replies name no provider.
        reply.provider_name, reply.provider_url = model.system, model.base_url
    return "cost" in spent_on(reply)
