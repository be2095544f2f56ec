"""What a model call has cost, and when to make it again: for DurableAgent and the built-in agents alike."""

from datetime import timedelta
from typing import Any

from pydantic_ai import ModelResponse, ModelSettings, exceptions
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from noeta_pg.turns import transient

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_MAX_RETRY_AFTER = 24 * 3600


def spent_on(response: ModelResponse) -> dict[str, Any]:
    """Return the `model`, `usage` and `cost` of a reply, whole or not, as the conversation's events have them."""
    usage = {"requests": 1} | {key: getattr(response.usage, key) for key in _TOKENS}
    spent: dict[str, Any] = {"model": response.model_name, "usage": usage}
    try:
        # A gateway says what it charged. Otherwise Pydantic AI looks the price up in genai-prices.
        cost = response.cost().total_price if response.usage.cost is None else response.usage.cost
    except (LookupError, ValueError):  # The model has no known price.
        return spent
    return spent | {"cost": float(cost)}


def without_sdk_retries(model: Model, settings: ModelSettings | None) -> ModelSettings:
    """Return a call's settings, with the SDK's own retries off unless the user has set them.

    They would multiply ours, go unlogged, and hold a worker while they wait.
    """
    if "max_retries" in (model.settings or {}) or not _takes_max_retries(model):
        return settings or {}
    return {"max_retries": 0, **(settings or {})}


def _takes_max_retries(model: Model) -> bool:
    """One that does not would warn the user about a setting that they never gave."""
    if isinstance(model, WrapperModel):
        return _takes_max_retries(model.wrapped)
    return "max_retries" not in model.unsupported_settings


def least_pause(error: BaseException) -> timedelta | None:
    """Return the least time to wait before calling again, or None if the same call would only fail the same way."""
    if isinstance(error, ExceptionGroup):  # From a FallbackModel.
        return min((pause for pause in map(least_pause, error.exceptions) if pause is not None), default=None)
    if isinstance(error, exceptions.ModelRequestRejectedError | exceptions.ModelQuotaExceededError):
        return None
    if isinstance(error, exceptions.ModelHTTPError) and 400 <= error.status_code < 500 and transient(error) is None:
        return None
    if isinstance(error, exceptions.ModelAPIError):
        return timedelta(seconds=min(error.retry_after or 0, _MAX_RETRY_AFTER))
    return timedelta() if isinstance(error, ConnectionError | TimeoutError) else None
