"""Steps and transactions, with the terms on which they are run."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from noeta_pg import _types
from noeta_pg._durations import duration
from noeta_pg._retry import Doubling, Retry
from noeta_pg.errors import InvalidArgument
from noeta_pg.workflow._digests import digest_of, objects_of
from noeta_pg.workflow._ops import Step, checked_text
from noeta_pg.workflow._replay import NOT_RECORDED, Replay
from noeta_pg.workflow._values import Values

P = ParamSpec("P")
R = TypeVar("R")

#: Whether a step is retry-safe, when it is tried again, and the seconds that an attempt may take.
Terms = tuple[bool, Retry | None, float | None]

_OPTIONS = ("retry_safe", "retries", "backoff", "retry")


class Options:
    """What `ctx.options` returns. Every argument after the function, named or not, is passed to the function."""

    def __init__(
        self, replay: Replay, values: Values, retry: Retry | None, timeout: float | timedelta | None, retry_safe: bool
    ) -> None:
        if retry is not None and not isinstance(retry, Retry):
            raise InvalidArgument(f"retry must be a Retry, such as Retry(attempts=3), not {retry!r}")
        seconds = None if timeout is None else duration(timeout, "timeout").total_seconds()
        if seconds is not None and seconds <= 0:
            raise InvalidArgument(f"timeout must be more than 0, not {timeout!r}")
        if not isinstance(retry_safe, bool):
            raise InvalidArgument(f"retry_safe must be True or False, not {retry_safe!r}")
        self._replay = replay
        self._values = values
        self._terms: Terms = retry_safe, retry, seconds

    @overload
    async def step(self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `ctx.step`, on these terms."""
        _refuse_options(name, function, kwargs)
        return await run(self._replay, self._values, "step", name, function, args, kwargs, self._terms)

    @overload
    async def transaction(
        self, name: str, function: Callable[Concatenate[Any, P], Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def transaction(
        self, name: str, function: Callable[Concatenate[Any, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def transaction(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `ctx.transaction`, on these terms."""
        _refuse_options(name, function, kwargs)
        terms = (True, *self._terms[1:])
        return await run(self._replay, self._values, "transaction", name, function, args, kwargs, terms)


def doubling(name: str, retries: int, backoff: float | timedelta) -> Retry | None:
    if not isinstance(retries, int) or retries < 0:
        raise InvalidArgument(f'step "{name}" needs a whole number of retries, 0 or more, not {retries!r}')
    first = max(duration(backoff), timedelta(0))
    return Doubling(retries + 1, first) if retries else None


async def run(
    replay: Replay,
    values: Values,
    on: str,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    terms: Terms,
) -> Any:
    digest = digest_of(args, kwargs, function) if replay.rules > 1 else None
    shape = _types.result_shape(function) if values.is_typed else None
    if (result := replay.skip_over(on, name, digest)) is NOT_RECORDED:
        name = checked_text("a step's name", name)
        if not callable(function):
            raise InvalidArgument(f'step "{name}" needs a function, then its arguments, not {function!r}')
        objects = objects_of(args, kwargs, function) if digest else ()
        step = Step(on, name, function, args, kwargs, *terms, shape, contextvars.copy_context(), digest, objects)
        result = await replay.outcome(replay.add(step))
    return result if shape is None else await values.result(shape, result, f'the result of {on} "{name}"')


def _refuse_options(name: str, function: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    """An option in the wrong place would be a TypeError in the step, and might be retried for ever."""
    for option in filter(kwargs.__contains__, _OPTIONS):
        try:
            inspect.signature(function).bind_partial(**{option: None})
        except TypeError:
            raise InvalidArgument(
                f'the function of step "{name}" takes no {option}: a step\'s own terms go in ctx.options(...)'
            ) from None
        except ValueError:  # It has no signature.
            return
