"""Whether a claim is still ours, and for how long."""

import time
from datetime import UTC, datetime

from noeta_pg.errors import ClaimLost
from noeta_pg.worker._host import Host
from noeta_pg.worker._interrupter import Interrupter
from noeta_pg.worker._kept import Kept
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._news import News


class Lease:
    __slots__ = (
        "_clock_offset",
        "_host",
        "_kept",
        "_step",
        "epoch",
        "expires_at",
        "handing_back",
        "held",
        "news",
        "task_id",
        "undisturbed",
    )

    def __init__(self, host: Host, row: Row, asked_at: float, news: News, kept: Kept, step: Interrupter) -> None:
        self._host = host
        self._kept = kept
        self._step = step
        self.news = news
        self.task_id: str = row["task_id"]
        self.epoch: int = row["epoch"]
        self.held = True
        #: An append that ends the claim is on its way, so to find the claim over is no loss.
        self.handing_back = False
        #: It has been prolonged for a transaction, which a renewal would fail.
        self.undisturbed = False
        self.expires_at = 0.0
        self.renewed(row, asked_at)

    def renewed(self, row: Row, asked_at: float) -> None:
        # Both count from when the call was sent, so the lease is never overestimated and no timer is set early.
        self.expires_at = max(self.expires_at, asked_at + self._host.lease)
        self._clock_offset: float = row["now"] - asked_at

    async def prolong(self, seconds: float) -> None:
        """Make it last so much longer than usual, and go without renewals meanwhile, while it is `undisturbed`."""
        self.undisturbed = True
        seconds += self._host.lease
        [row], asked_at = await self._host.kernel.renew([self.task_id], [self.epoch], seconds)
        if row["held"]:
            self.expires_at = max(self.expires_at, asked_at + seconds)

    def can_skip_renewal(self) -> bool:
        return self.undisturbed and self.left() > self._host.lease

    def now(self) -> datetime:
        if self._host.clock:
            return self._host.clock()
        return datetime.fromtimestamp(time.monotonic() + self._clock_offset, UTC)

    def left(self) -> float:
        return max(self.expires_at - time.monotonic(), 0) if self.held else 0

    def require(self) -> None:
        if not self.held:
            raise ClaimLost(f"task {self.task_id}: this claim is over")

    async def next_news(self) -> bool:
        """Return True if it is time to take; otherwise wait until something changes."""
        self.require()
        return await self.news.next(self.now().timestamp())

    def lose(self, cause: object) -> ClaimLost:
        if self.held:
            self.close()
            self._host.signals.emit("claim_lost", self.task_id, cause)
            self._step.interrupt()
        return cause if isinstance(cause, ClaimLost) else ClaimLost(f"task {self.task_id}: claim lost: {cause}")

    def close(self) -> None:
        if self.held:
            self.held = False
            self.news.stir()
            self._kept.stop()
