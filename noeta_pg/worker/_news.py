"""What a claim has heard of its task's inbox."""

import asyncio

from noeta_pg.worker._interrupter import Interrupter
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._timing import wait_for


class News:
    """It may be out of date in one direction only: at worst, a take finds nothing."""

    __slots__ = (
        "_changed",
        "_has_turns",
        "_step",
        "_takes",
        "cancel_heard",
        "cancelled",
        "defers_cancel",
        "due_at",
        "unread",
        "woken",
    )

    def __init__(self, step: Interrupter, has_turns: bool, cancelled: bool) -> None:
        self._step = step
        self._has_turns = has_turns
        self._changed: asyncio.Event | None = None
        self._takes = 0  # Odd during a take.
        self.unread = self.woken = self.cancel_heard = False
        self.due_at: float | None = None
        #: The log has a full cancel.
        self.cancelled = cancelled
        #: The step will take a cancel by itself, and must not be interrupted for one.
        self.defers_cancel = False

    def appended(self, row: Row) -> None:
        self.due_at = row["due_at"]
        self._hear(row, fresh=True)

    def asking(self) -> int:
        """Return what `renewed` needs in order to tell whether a take has overtaken the renewal."""
        return self._takes

    def renewed(self, row: Row, asked: int) -> bool:
        """Note what a renewal says. Return False if it tells of a cancel that may have been taken since."""
        fresh = asked == self._takes and asked % 2 == 0
        self._hear(row, fresh)
        return fresh or not row["cancel_pending"]

    def suspect_unread(self) -> None:
        self.unread = True

    def suspect_woken(self) -> None:
        self.woken = True

    def take_began(self) -> None:
        self.unread = self.woken = self.cancel_heard = False
        self._takes += 1

    def took(self, row: Row) -> None:
        self.cancelled = row["cancelled"]
        if any(event["type"] == "TaskWoken" for event in row["events"]):
            self.due_at = None

    def take_ended(self) -> None:
        self._takes += 1

    def interrupt_for_cancel(self) -> None:
        if not self.defers_cancel:
            self._step.interrupt()

    def stir(self) -> None:
        """Have whoever is in `next` look again."""
        if self._changed:
            self._changed.set()

    async def next(self, now: float) -> bool:
        """Return True if it is time to take; otherwise wait until something changes."""
        if self.woken:
            return True
        changed = self._changed = self._changed or asyncio.Event()
        changed.clear()
        if self.due_at is None:
            await changed.wait()
            return False
        # Our clock errs on the early side, so a take may find nothing due yet. The floor keeps that from spinning.
        return not await wait_for(changed, max(self.due_at - now, 0.005))

    def _hear(self, row: Row, fresh: bool) -> None:
        self.unread |= row["unread"]
        self.woken |= row["woken"]
        self.stir()
        if not self.cancelled and (row.get("cancelled") or (fresh and row["cancel_pending"] and self._has_turns)):
            self.cancel_heard = True
            self.interrupt_for_cancel()
