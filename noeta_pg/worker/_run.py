"""The life of one claim: fold, then step until the task is handed back."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from noeta_pg import _failure
from noeta_pg._handler import Handler
from noeta_pg.errors import KernelError, TaskCancelled, UnreadInput
from noeta_pg.worker._claim import Claim
from noeta_pg.worker._fold import Fold
from noeta_pg.worker._host import Host, Observer
from noeta_pg.worker._interrupter import Interrupter
from noeta_pg.worker._kept import Kept
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._lease import Lease
from noeta_pg.worker._log import Log
from noeta_pg.worker._news import News
from noeta_pg.worker._seat import Seat
from noeta_pg.worker._signals import log
from noeta_pg.worker._slots import Slots


class Run:
    """Puts a claim's parts together, and drives them. It starts with a slot, and gives it up at the end."""

    def __init__(
        self,
        host: Host,
        handler: Handler[Any],
        slots: Slots,
        row: Row,
        asked_at: float,
        finished: Callable[["Run"], None],
    ) -> None:
        self._finished = finished
        self._host = host
        self._handler = handler
        self._aborted = False
        self._interrupter = step = Interrupter()
        self._seat = seat = Seat(slots)
        self._fold = fold = Fold(handler)
        self._news = news = News(step, handler.has_turns, row["cancelled"])
        self._kept = kept = Kept(row["task_id"], row["epoch"], news, host.streamer, host.loop)
        self.lease = lease = Lease(host, row, asked_at, news, kept, step)
        self._log = Log(host, row, lease, fold, kept, seat)
        self._claim = Claim(host, row, lease, fold, self._log, kept, seat)
        self.task = host.loop.create_task(self._observed(host.observer, row) if host.observer else self._run(row))

    @property
    def is_idle(self) -> bool:
        """The task waits with its claim kept, which may last for days."""
        return self._log.status == "waiting"

    def abort(self) -> None:
        """Stop the step that is running, and release the claim."""
        self._aborted = True
        self._news.stir()
        self._interrupter.interrupt()

    def _goes_on(self) -> bool:
        return self.lease.held and not (self._host.draining or self._aborted)

    async def _observed(self, observer: Observer, row: Row) -> None:
        self._log.observe(partial(observer.appended, self._claim))
        try:
            with observer.claimed(self._claim, self._handler.kind):
                await self._run(row)
        finally:
            self._log.observe(None)  # With no cycle, all of this is freed without the collector.

    async def _run(self, row: Row) -> None:
        lease, news = self.lease, self._news
        try:
            if usable := self._fold.start(row["snapshot"], row["snapshot_seq"]):
                self._fold.apply(row["events"])
            if row["more"] or not usable:
                await self._log.take()
            row.clear()  # It can be megabytes, and a kept claim can last for days.
            while self._goes_on():
                if news.cancel_heard:
                    await self._log.take()
                elif self._seat.aside:
                    await self._come_back()
                else:
                    await self._step()
                    if lease.held and self._log.status == "waiting":
                        await self._idle()
                    elif news.unread and self._goes_on():
                        await self._log.take()
            if lease.held:
                self._kept.stop()
                await self._log.append((), {"release": True})
        except BaseException as error:  # Users' code may raise anything, SystemExit included.
            # Before Python 3.13, a TaskGroup that fails leaves the task cancelling.
            if isinstance(error, asyncio.CancelledError) and self.task.cancelling():
                raise
            await self._fail(error)
        finally:
            lease.close()
            self._seat.leave()
            self._finished(self)

    async def _step(self) -> None:
        fold, interrupter = self._fold, self._interrupter
        before = fold.seq
        was_cancelled = self._news.cancelled
        interrupter.allow(self.task)
        try:
            await self._handler.step(fold.state, self._claim)
            if self.lease.held and self._log.status == "running" and fold.seq == before and not self._host.draining:
                raise RuntimeError(f"step() of {self._handler.kind!r} logged nothing, and did not wait, park or end")
        except asyncio.CancelledError:
            if not interrupter.interrupted:
                raise
        except TaskCancelled:
            if was_cancelled:
                await self._log.append((), {"end": {"outcome": "cancelled"}})
            self._news.suspect_unread()
        except UnreadInput:
            self._news.suspect_unread()
        finally:
            interrupter.allow(None)
            if interrupter.interrupted:
                await interrupter.recover(self.task)
                await self._log.settle()  # An append that the step left behind may yet hand the task back.

    async def _idle(self) -> None:
        """Wait, with the claim kept and no slot, until there is something to do or no reason left to keep it."""
        self._seat.leave()
        while self._goes_on() and self._log.status == "waiting":
            if not (self._kept.reasons or self._news.woken):
                await self._log.append((), {"wait": self._log.wait})
            elif await self.lease.next_news():
                await self._log.take()
        if not self._news.cancelled:  # What a cancelled task keeps must not run on for want of a slot.
            self._seat.want()

    async def _come_back(self) -> None:
        """Wait for a slot, unless the claim is lost, the task cancelled or the worker stopped first."""
        self._interrupter.allow(self.task)
        try:
            await self._seat.come_back()
        except asyncio.CancelledError:
            if not self._interrupter.interrupted:
                raise
        finally:
            self._interrupter.allow(None)
            if self._interrupter.interrupted:
                await self._interrupter.recover(self.task)

    async def _fail(self, error: BaseException) -> None:
        if not self.lease.held:
            return
        _failure.log_error(log, f"task {self.lease.task_id!r} failed", error)
        with contextlib.suppress(KernelError):  # The claim is lost, or will lapse and be sealed.
            if self._news.unread:
                with contextlib.suppress(Exception):  # The fold may be what is broken.
                    await self._log.take()
            end = {"outcome": "cancelled" if self._news.cancelled else "failed", "error": _failure.describe(error)}
            await self._log.append((), {"end": end, "after_seq": None})
