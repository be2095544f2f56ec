"""Keeps a function that waits for many things in memory for a moment, so that each of them does not cost a replay."""

import asyncio
from collections.abc import Callable

from noeta_pg.worker import Claim

# A replay takes some tens of microseconds an entry. So however far apart the wakes are, replays take a small share.
_SECONDS_AN_ENTRY = 0.001
_LEAST_SECONDS = 1
_MOST_SECONDS = 30

#: In one process, whatever the number of waiting tasks.
_MOST_TASKS = 32

_lingering: set["Lingering"] = set()


class Lingering:
    """Keeps one claim through its waits. The worker frees its slot meanwhile, and hands it back when time is up."""

    def __init__(self, claim: Claim, on_close: Callable[[], None]) -> None:
        self._claim = claim
        self._let_go: Callable[[], None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        claim.on_close(self.leave)
        claim.on_close(on_close)

    def enter(self) -> bool:
        """Take a place, if there is one."""
        if len(_lingering) < _MOST_TASKS:
            _lingering.add(self)
        return self in _lingering

    def start(self, entries: int) -> None:
        self._let_go = self._claim.keep().let_go
        seconds = min(max(entries * _SECONDS_AN_ENTRY, _LEAST_SECONDS), _MOST_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._let_go)

    def leave(self) -> None:
        _lingering.discard(self)
        if self._timer and self._let_go:
            self._timer.cancel()
            self._let_go()
        self._timer = self._let_go = None
