"""asyncio's locks belong to the first loop that waits for them, but a client may serve many loops."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class PerLoop(Generic[_T]):
    """Call it for the running loop's own value."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        # Weak keys would not help, since a lock refers to its loop.
        self._values: dict[asyncio.AbstractEventLoop, _T] = {}

    def __call__(self) -> _T:
        loop = asyncio.get_running_loop()
        if loop not in self._values:
            for other in self._values.copy():
                if other.is_closed():
                    self._values.pop(other, None)
            self._values[loop] = self._make()
        return self._values[loop]
