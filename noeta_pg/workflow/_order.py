"""Makes the sets that asyncio builds come out in the same order on every replay.

A set's order follows its members' hashes, and those of tasks and coroutines are their addresses in memory.
"""

import asyncio
import asyncio.tasks
from collections.abc import Iterable, Iterator
from typing import Any


class _Numbered:
    #: Set once it is made. Until then it hashes as usual, or every workflow's first task would collide in asyncio's
    #: register of all tasks, which keeps the hash that it was given.
    serial: int | None = None

    def __hash__(self) -> int:
        return object.__hash__(self) if self.serial is None else self.serial


class Branch(_Numbered, asyncio.Task[Any]):
    #: The exceptions that were being handled where it was started.
    started_in: tuple[BaseException, ...] = ()
    _has_run = False

    def handling(self) -> tuple[BaseException, ...]:
        """Those, once it runs. Under asyncio.shield, it counts as handling the cancel that it is shielded from."""
        if not self._has_run:
            self._has_run = True
            if any(getattr(done, "__qualname__", "").startswith("shield.") for done, _ in self._callbacks or ()):
                self.started_in += (asyncio.CancelledError(),)
        return self.started_in


class Promise(_Numbered, asyncio.Future[Any]):
    pass


class _OrderedSet(set[Any]):
    """Gives its members in the order in which they were added."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(members)
        super().__init__(self._order)

    def add(self, member: Any) -> None:
        self._order[member] = None
        super().add(member)

    def pop(self) -> Any:
        for member in self:
            self.remove(member)
            return member
        raise KeyError("pop from an empty set")

    def __iter__(self) -> Iterator[Any]:
        self._order = dict.fromkeys([*(member for member in self._order if member in self), *super().__iter__()])
        return iter(list(self._order))

    def __repr__(self) -> str:
        return repr(set(self))


def _set(members: Iterable[Any] = ()) -> set[Any]:
    return _OrderedSet(members) if getattr(asyncio._get_running_loop(), "keeps_order", False) else set(members)


# `as_completed` and `wait` begin by calling `set` on what they are given, which loses its order before any loop hears
# of it. On every other loop they get what they got before.
vars(asyncio.tasks)["set"] = _set
