"""When to call a provider again."""

from datetime import timedelta

from noeta_pg._retry import backoff_after
from noeta_pg.pydantic_ai._providers import least_pause


def pause_before_retry(error: BaseException, failures: int, retries: int, backoff: timedelta) -> timedelta | None:
    """Return how long to wait after an error that `failures` others came before, or None to give up."""
    least = least_pause(error)
    if least is None or failures >= retries:
        return None
    return max(least, backoff_after(failures, backoff))
