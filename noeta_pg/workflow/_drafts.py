"""What one attempt at a step adds to its task's conversation, from the worker's loop or from any thread."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from noeta_pg._conversation import Conversation
from noeta_pg._handler import Event
from noeta_pg.worker import Claim

#: The key in `claim.local` of the usage that is yet to be logged. It outlives its attempt, and a cancel of the driver.
SPENT = "noeta_pg.spent"


class Draft:
    """Its entries wait for the attempt's result. With no `activity`, as for a transaction, it has no live text."""

    __slots__ = ("_activity", "_alert", "_claim", "_early", "_loop", "entries")

    def __init__(
        self, claim: Claim, loop: asyncio.AbstractEventLoop, alert: Callable[[], None], activity: int | None
    ) -> None:
        self._claim = claim
        self._loop = loop
        self._alert = alert
        self._activity = activity
        #: Text waits here until the activity is in flight, since the kernel would drop it.
        self._early: list[tuple[str, bool]] | None = []
        #: Each with its size.
        self.entries: list[tuple[Event, int]] = []

    def conversation(self) -> Conversation:
        return _OfStep(self)

    def add(self, event: Event, size: int) -> None:
        if event.type == "UsageRecorded":
            self._claim.local.setdefault(SPENT, []).append(event)
            self._on_the_loop(self._alert)
        else:
            self.entries.append((event, size))

    def stream(self, text: str, thinking: bool) -> None:
        self._on_the_loop(self._show, text, thinking)

    def go_live(self) -> None:
        early, self._early = self._early, None
        for piece in early or ():
            self._show(*piece)

    def close(self) -> None:
        """A thread may run on, and its text must not join that of the next attempt."""
        self._activity = None

    def _show(self, text: str, thinking: bool) -> None:
        if self._activity is None:
            return
        if self._early is None:
            self._claim.stream(str(self._activity), text, thinking=thinking)
        else:
            self._early.append((text, thinking))

    def _on_the_loop(self, callback: Callable[..., None], *args: Any) -> None:
        if asyncio._get_running_loop() is self._loop:
            callback(*args)
        else:
            with contextlib.suppress(RuntimeError):  # The thread has outlived the worker.
                self._loop.call_soon_threadsafe(callback, *args)


class _OfStep(Conversation):
    def __init__(self, draft: Draft) -> None:
        super().__init__()
        self._draft = draft

    def _add(self, event: Event, size: int) -> None:
        self._draft.add(event, size)

    def _stream(self, text: str, thinking: bool) -> None:
        self._draft.stream(text, thinking)
