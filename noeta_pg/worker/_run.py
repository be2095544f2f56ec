"""The life of one claim: fold, then step until the task is handed back."""

import asyncio
import contextlib

from noeta_pg import _failure
from noeta_pg.errors import KernelError, TaskCancelled, UnreadInput
from noeta_pg.worker._claim import Claim
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._signals import log
from noeta_pg.worker._slots import Slots


class Run:
    """Starts with a slot, and gives it up at the end, and for as long as the task waits with its claim kept."""

    def __init__(self, claim: Claim, slots: Slots, row: Row) -> None:
        self.claim = claim
        self._slots = slots
        self._has_slot = True
        self._interruptible = False
        self._interrupted = False
        self._aborted = False
        claim._interrupt = self._interrupt
        self.task = asyncio.create_task(self._observed(row) if claim._host.observer else self._run(row))

    def abort(self) -> None:
        """Stop the step that is running, and release the claim."""
        self._aborted = True
        self.claim._news.set()
        self._interrupt()

    def _interrupt(self) -> None:
        if self._interruptible and not self._interrupted:
            self._interrupted = True
            self.task.cancel()

    def _goes_on(self) -> bool:
        return self.claim.held and not (self.claim.draining or self._aborted)

    async def _observed(self, row: Row) -> None:
        assert self.claim._host.observer
        with self.claim._host.observer.claimed(self.claim):
            await self._run(row)

    async def _run(self, row: Row) -> None:
        claim = self.claim
        try:
            await claim._start(row)
            row.clear()  # It can be megabytes, and a kept claim can last for days.
            while self._goes_on():
                if claim._cancel_heard:
                    await claim.take()
                    continue
                await self._step()
                if claim.held and claim._status == "waiting":
                    await self._idle()
                elif claim._unread and self._goes_on():
                    await claim.take()
            if claim.held:
                claim._stop_kept()
                await claim.append(release=True)
        except BaseException as error:  # Users' code may raise anything, SystemExit included.
            # Before Python 3.13, a TaskGroup that fails leaves the task cancelling.
            if isinstance(error, asyncio.CancelledError) and self.task.cancelling():
                raise
            await self._fail(error)
        finally:
            claim._close()
            claim._interrupt = lambda: None  # With no cycle, all of this is freed without the collector.
            if self._has_slot:
                self._slots.give(1)

    async def _step(self) -> None:
        claim = self.claim
        before = claim._fold.seq
        was_cancelled = claim.cancelled
        self._interruptible = True
        try:
            await claim._handler.step(claim.state, claim)
            if claim.held and claim._status == "running" and claim._fold.seq == before and not claim.draining:
                raise RuntimeError(f"step() of {claim._handler.kind!r} logged nothing, and did not wait, park or end")
        except asyncio.CancelledError:
            if not self._interrupted:
                raise
        except TaskCancelled:
            if was_cancelled:
                await claim.append(end={"outcome": "cancelled"})
            claim._unread = True
        except UnreadInput:
            claim._unread = True
        finally:
            self._interruptible = False
            if self._interrupted:
                self._interrupted = False
                with contextlib.suppress(asyncio.CancelledError):  # The step may have returned before it arrived.
                    await asyncio.sleep(0)
                self.task.uncancel()
                async with claim._writing:  # An append that the step left behind may yet hand the task back.
                    pass

    async def _idle(self) -> None:
        """Wait, with the claim kept and no slot, until there is something to do or no reason left to keep it."""
        claim = self.claim
        if self._has_slot:
            self._has_slot = False
            self._slots.give(1)
        while self._goes_on() and claim._status == "waiting":
            if not (claim._kept or claim._woken):
                await claim.append(wait=claim._wait)
            elif await claim._next_news():
                await claim.take()
        if self._goes_on() and not claim.cancelled:  # What a cancelled task keeps must not run on for want of a slot.
            await self._slots.take_one()
            self._has_slot = True

    async def _fail(self, error: BaseException) -> None:
        claim = self.claim
        if not claim.held:
            return
        _failure.log_error(log, f"task {claim.task_id!r} failed", error)
        with contextlib.suppress(KernelError):  # Only a lost claim can refuse this, and that has been reported.
            if claim._unread:
                with contextlib.suppress(Exception):  # The fold may be what is broken.
                    await claim.take()
            outcome = "cancelled" if claim.cancelled else "failed"
            await claim.append(end={"outcome": outcome, "error": _failure.describe(error)}, after_seq=None)
