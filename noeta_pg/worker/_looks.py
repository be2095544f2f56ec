"""When to ask the database what is due in each of a worker's queues."""

import math
import time
from collections.abc import Iterable, Mapping

# News of a due time is followed by a look this soon, but a stream of such news shares looks that are further apart.
_SOON, _APART = 0.005, 0.02


class Looks:
    def __init__(self, queues: list[str], poll: float) -> None:
        self._poll = poll
        # A look that a claim puts off, since the claim would have found whatever it was to find.
        self._in_case = dict.fromkeys(queues, 0.0)
        # A look for the sake of a due time, which nothing puts off.
        self._due = dict.fromkeys(queues, math.inf)
        self._last = -math.inf

    def next_at(self, queues: Iterable[str]) -> float:
        return min((min(self._in_case[queue], self._due[queue]) for queue in queues), default=math.inf)

    def soon(self, queue: str) -> None:
        self._due[queue] = min(self._due[queue], max(time.monotonic() + _SOON, self._last + _APART))

    def claimed(self, queue: str, look_in: float) -> None:
        self._in_case[queue] = time.monotonic() + min(look_in, self._poll)

    def begin(self, queues: Iterable[str]) -> None:
        """Call this before asking, so that news which comes meanwhile gets a look of its own."""
        self._last = time.monotonic()
        for queue in queues:
            self._in_case[queue], self._due[queue] = self._last + self._poll, math.inf

    def found(self, seconds: Mapping[str, float]) -> None:
        for queue, left in seconds.items():
            if left > 0:
                self._due[queue] = min(self._due[queue], time.monotonic() + left)
