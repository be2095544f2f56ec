"""Closes a workflow's async generators, so that their `finally` blocks run, at the same point on every replay."""

import asyncio
import gc
import threading
import weakref
from collections.abc import AsyncGenerator, Callable
from typing import Any

Generator = AsyncGenerator[Any, Any]

_collector: int | None = None  # The thread in which the garbage collector is at work.


def _note_collector(phase: str, _: object) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None


gc.callbacks.append(_note_collector)


class Generators:
    """One that the function lets go of is closed at once. When the collector would find one is a matter of chance, so
    that one waits, like those still held, until the function is over.
    """

    __slots__ = ("_close", "_loop", "_open")

    def __init__(self, loop: asyncio.AbstractEventLoop, close: Callable[[Generator], object]) -> None:
        self._loop = loop
        self._close = close
        self._open: dict[int, Callable[[], Generator | None]] = {}

    def began(self, generator: Generator) -> None:
        self._open.pop(id(generator), None)  # One that ran to its end had this address.
        self._open[id(generator)] = weakref.ref(generator)

    def abandoned(self, generator: Generator) -> None:
        if id(generator) not in self._open:
            return
        if asyncio._get_running_loop() is self._loop and _collector != threading.get_ident():
            del self._open[id(generator)]
            self._close(generator)
        else:
            self._open[id(generator)] = lambda: generator

    def close_last(self) -> bool:
        """Close the newest that is suspended, and return whether there was one."""
        while self._open:
            generator: Any = self._open.popitem()[1]()
            if generator is not None and generator.ag_frame is not None and not generator.ag_running:
                self._close(generator)
                return True
        return False
