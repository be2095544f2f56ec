"""When a step that has raised is tried again."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from noeta_pg._durations import duration
from noeta_pg.errors import InvalidArgument, NonRetryable

_AN_HOUR = timedelta(hours=1)

#: The longest pause before an agent calls a provider, or makes its deps, again.
MAX_BACKOFF = timedelta(minutes=5)
#: Errors of an agent's deps that come of the task's context, or of a bug, and so will not pass.
LASTING = (NonRetryable, LookupError, TypeError, ValueError, AttributeError)
#: How often any error of the deps is retried for a task that has work to lose, before that stops.
DEPS_RETRIES = 10


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` in all, or for ever with None. Pauses begin at `first` and grow by `factor` up to `most`, give
    or take a fifth. An exception of a class in `unless`, or a `NonRetryable`, is final.
    """

    attempts: int | None = 3
    first: float | timedelta = 1
    factor: float = 2
    most: float | timedelta | None = None
    unless: type[BaseException] | Iterable[type[BaseException]] = ()

    _jitter = 0.2

    def __post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise InvalidArgument(f"attempts must be a whole number, 1 or more, or None, not {self.attempts!r}")
        if not isinstance(self.factor, int | float) or not 1 <= self.factor < math.inf:
            raise InvalidArgument(f"factor must be 1 or more, not {self.factor!r}")
        for name, value in {"first": self.first, "most": 0 if self.most is None else self.most}.items():
            if duration(value, name) < timedelta(0):
                raise InvalidArgument(f"{name} cannot be negative, as {value!r} is")
        final = tuple(self.unless) if isinstance(self.unless, Iterable) else (self.unless,)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in final):
            raise InvalidArgument(f"unless must be a list of exception classes, not {self.unless!r}")
        object.__setattr__(self, "unless", final)

    def _pause_after(self, attempt: int, error: BaseException) -> timedelta | None:
        """Return None if there is to be no other attempt."""
        assert isinstance(self.unless, tuple)
        if attempt >= (self.attempts or math.inf) or _holds(error, (NonRetryable, *self.unless)):
            return None
        first = duration(self.first)
        most = (max(_AN_HOUR, first) if self.most is None else duration(self.most)).total_seconds()
        growth = math.exp(min((attempt - 1) * math.log(self.factor), 50))
        pause = min(first.total_seconds() * growth, most)
        return timedelta(seconds=random.uniform(pause * (1 - self._jitter), min(pause * (1 + self._jitter), most)))


class Doubling(Retry):
    """That of a step's own `retries` and `backoff`."""

    _jitter = 0


def backoff_after(failures: int, backoff: timedelta) -> timedelta:
    """The jitter keeps the tasks that one outage hit from all coming back at once."""
    pause: timedelta = min(backoff * 2 ** min(failures, 20), MAX_BACKOFF) * random.uniform(1, 1.25)
    return pause


def stop_for_deps(cause: str) -> dict[str, str]:
    """The `park` of a task that has used up its DEPS_RETRIES."""
    text = f"The deps could not be made in {DEPS_RETRIES + 1} attempts: {cause}. Remove the cause and resume the task."
    return {"reason": "deps_failed", "text": text}


def _holds(error: BaseException, classes: tuple[type[BaseException], ...]) -> bool:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return isinstance(error, classes) or any(_holds(member, classes) for member in members)
