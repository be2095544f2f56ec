"""When to call a provider again, for the built-in agents and for DurableAgent alike."""

from datetime import timedelta

from pydantic_ai import exceptions
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from noeta_pg._retry import backoff_after

_MAX_RETRY_AFTER = 24 * 3600
_FINAL_STATUSES = set(range(400, 500)) - {408, 409, 429}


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


def pause_before_retry(error: BaseException, failures: int, retries: int, backoff: timedelta) -> timedelta | None:
    """Return how long to wait after an error that `failures` others came before, or None to give up."""
    least = least_pause(error)
    if least is None or failures >= retries:
        return None
    return max(least, backoff_after(failures, backoff))


def least_pause(error: BaseException) -> timedelta | None:
    """Return the least time to wait before calling again, or None if the same call would only fail the same way."""
    if isinstance(error, ExceptionGroup):  # From a FallbackModel.
        return min((pause for pause in map(least_pause, error.exceptions) if pause is not None), default=None)
    if isinstance(error, exceptions.ModelRequestRejectedError | exceptions.ModelQuotaExceededError):
        return None
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code in _FINAL_STATUSES:
        return None
    if isinstance(error, exceptions.ModelAPIError):
        return timedelta(seconds=min(error.retry_after or 0, _MAX_RETRY_AFTER))
    return timedelta() if isinstance(error, ConnectionError | TimeoutError) else None
