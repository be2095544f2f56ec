"""What adapters need to know of models' providers."""

import contextlib

_PASSING_STATUSES = {408, 409, 429, *range(500, 600)}
# OpenAI's and Anthropic's SDKs have the first, and httpx the second. None of them need be installed.
_PASSING_CLASSES = {"APIConnectionError", "TransportError", "ConnectionError", "TimeoutError"}
_MAX_RETRY_AFTER = 24 * 3600


def transient(error: BaseException) -> float | None:
    """Return the least seconds to wait before calling a provider again, or None if that would only fail again."""
    if getattr(error, "code", None) == "insufficient_quota":
        return None
    if getattr(error, "status_code", None) in _PASSING_STATUSES:
        with contextlib.suppress(AttributeError, KeyError, ValueError):
            return max(0, min(float(error.response.headers["retry-after"]), _MAX_RETRY_AFTER))  # type: ignore[attr-defined]
        return 0
    return 0 if _PASSING_CLASSES & {kind.__name__ for kind in type(error).__mro__} else None


def price(model: str | None, provider: str | None = None, **tokens: int) -> float | None:
    """Return a call's cost in US dollars, if it is known. `tokens` are as for `record_usage`. It needs genai-prices."""
    from genai_prices import Usage, calc_price

    try:
        return float(calc_price(Usage(**tokens), model or "", provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
