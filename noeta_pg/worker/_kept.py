"""What a claim has in this process, all of which stops when the claim is over."""

import asyncio
from collections.abc import Callable, Iterable

from noeta_pg.worker._news import News
from noeta_pg.worker._signals import log
from noeta_pg.worker._streamer import Streamer


class KeptClaim:
    """While any of these is held, the task keeps its worker through every wait."""

    def __init__(self, forget: Callable[["KeptClaim"], None], on_lost: Callable[[], object] | None) -> None:
        self._forget = forget
        self._on_lost = on_lost
        #: False once it has been let go, or the claim is over.
        self.held = True

    def let_go(self) -> None:
        """Stop keeping the claim for this reason. Harmless twice, and from any thread."""
        if self.held:
            self.held = False
            self._forget(self)

    def _lose(self) -> None:
        was_held = self.held
        self.let_go()
        if was_held and self._on_lost:
            self._on_lost()


class Kept:
    """The reasons to keep the claim through waits, the callbacks for its close, and its live text."""

    __slots__ = ("_closers", "_epoch", "_loop", "_news", "_streamer", "_streaming", "_task_id", "reasons")

    def __init__(
        self, task_id: str, epoch: int, news: News, streamer: Streamer, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._task_id = task_id
        self._epoch = epoch
        self._news = news
        self._streamer = streamer
        self._loop = loop
        self._closers: list[Callable[[], object]] = []
        self._streaming: set[str] = set()
        self.reasons: list[KeptClaim] = []

    def keep(self, on_lost: Callable[[], object] | None) -> KeptClaim:
        self.reasons.append(kept := KeptClaim(self._forget, on_lost))
        return kept

    def on_close(self, callback: Callable[[], object]) -> None:
        self._closers.append(callback)

    def stream(self, activity: str, text: str, thinking: bool) -> None:
        self._streamer.add((self._task_id, self._epoch, activity), text, thinking)
        self._streaming.add(activity)

    def end_streams(self, activities: Iterable[str]) -> None:
        if self._streaming:
            for activity in self._streaming.intersection(activities):
                self._streaming.remove(activity)
                self._streamer.end((self._task_id, self._epoch, activity))

    def stop(self) -> None:
        if self.reasons or self._closers:
            closers, self._closers = self._closers, []
            for stop in [*(kept._lose for kept in self.reasons), *closers]:
                try:
                    stop()
                except Exception:
                    log.exception("on_lost or on_close raised, for task %r", self._task_id)
        self.end_streams(self._streaming)

    def _forget(self, kept: KeptClaim) -> None:
        self.reasons.remove(kept)
        self._loop.call_soon_threadsafe(self._news.stir)
