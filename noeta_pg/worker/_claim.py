"""One claim on one task, as its handler sees it."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol

import psycopg

from noeta_pg import _json
from noeta_pg._handler import Event, Handler
from noeta_pg.client import AsyncClient
from noeta_pg.errors import ClaimLost, InvalidArgument, LogMoved, NoSuchTask, TaskEnded
from noeta_pg.worker._fold import Fold
from noeta_pg.worker._kept import KeptClaim
from noeta_pg.worker._kernel import PROTOCOL, Kernel, Row
from noeta_pg.worker._signals import Signals, log
from noeta_pg.worker._streamer import Streamer
from noeta_pg.worker._timing import backoff, wait_for
from noeta_pg.worker._transaction import Disconnected, transact
from noeta_pg.worker._writer import Busy, Writer

_FENCED = (ClaimLost, TaskEnded, NoSuchTask)


class Observer(Protocol):
    """For noeta_pg.otel."""

    def claimed(self, claim: "Claim") -> AbstractContextManager[None]: ...
    def transacting(self, claim: "Claim") -> AbstractContextManager[None]: ...
    def appended(self, claim: "Claim", events: list[dict[str, Any]], patch: dict[str, Any]) -> None: ...


@dataclass
class Host:
    """What the claims of one worker share."""

    kernel: Kernel
    writer: Writer
    patient_writer: Writer
    streamer: Streamer
    signals: Signals
    lease: float
    draining: bool = False
    observer: Observer | None = None
    #: For noeta_pg.testing, where the database's clock stands still and so cannot be worked out from ours.
    clock: Callable[[], datetime] | None = None
    #: Work that is cancelled with its claim, and whose clean-up a stopping worker waits for.
    background: set[asyncio.Task[None]] = field(default_factory=set)


class Claim:
    """A handler's only way to change its task. Whatever it appends or takes is folded into `state`."""

    def __init__(self, host: Host, handler: Handler[Any], row: Row, asked_at: float) -> None:
        self.task_id: str = row["task_id"]
        self.epoch: int = row["epoch"]
        self.parent_id: str | None = row["parent_id"]
        self.root_id: str = row["root_id"]
        self.depth: int = row["depth"]
        self.unattended: bool = row["unattended"]
        #: The task has had a full cancel, and can only clean up and end.
        self.cancelled: bool = row["cancelled"]
        #: What an earlier holder kept in its process is gone. True until the task next waits.
        self.kept_lost: bool = row["kept_lost"]
        #: False once the task has been handed back, or the claim lost.
        self.held = True
        #: For the handler's own use: whatever lives in this process, and no longer than this claim.
        self.local: dict[Any, Any] = {}

        self._host = host
        self._handler = handler
        self._fold = Fold(handler)
        self._writing = asyncio.Lock()
        self._handing_back = False
        self._status = "running"
        self._wait: Any = None
        self._kept: list[KeptClaim] = []
        self._closers: list[Callable[[], object]] = []
        self._loop = asyncio.get_running_loop()
        self._streaming: set[str] = set()
        self._interrupt: Callable[[], None] = lambda: None
        self._defers_cancel = False  # The step will take a cancel by itself, and must not be interrupted for one.
        self._standing: dict[str, Any] = {}

        # News of the inbox. It may be out of date in one direction only: at worst, a take finds nothing.
        self._unread = False
        self._woken = False
        self._cancel_heard = False
        self._due_at: float | None = None
        self._news = asyncio.Event()
        self._takes = 0  # Odd during a take.

        # Both count from when the call was sent, so the lease is never overestimated and no timer is set early.
        self._expires_at = asked_at + host.lease
        self._clock_offset: float = row["now"] - asked_at

    @property
    def state(self) -> Any:
        """The fold of the log so far."""
        return self._fold.state

    @property
    def draining(self) -> bool:
        """The worker is about to stop: finish what is in flight, begin nothing, and return from `step`."""
        return self._host.draining

    @property
    def client(self) -> AsyncClient:
        """A client on the worker's connections, for reading other tasks. What it writes is not fenced."""
        return self._host.kernel.client

    def now(self) -> datetime:
        """The time by the database's clock, which is the one that deadlines and timers go by."""
        if self._host.clock:
            return self._host.clock()
        return datetime.fromtimestamp(time.monotonic() + self._clock_offset, UTC)

    def lease_left(self) -> float:
        """The seconds for which the claim is certain to last, even if it is never renewed again."""
        return max(self._expires_at - time.monotonic(), 0) if self.held else 0

    async def append(self, *events: Event, **patch: Any) -> None:
        """Log events and apply a patch, whose keys are those of `noeta.append`, all or nothing.

        It outlasts a database restart, and happens exactly once even if the caller is cancelled meanwhile.
        """
        await asyncio.shield(self._append(events, patch))

    async def take(self) -> None:
        """Take whatever is unread into the log. The worker does this between steps."""
        await asyncio.shield(self._take_in_turn())

    async def transact(self, work: Callable[[Any], Any]) -> None:
        """Commit the writes of `work(connection)` with the events that it returns, behind the fence.

        An async function gets an async psycopg connection; any other gets a plain one, in a thread. If the connection
        fails before the commit, or another transaction keeps the task's row locked, `work` is rolled back and called
        again. A full cancel stops it as it would any effect.
        """
        observer = self._host.observer
        async with self._writing:
            with observer.transacting(self) if observer else nullcontext():
                while not await self._transact_unless_busy(work):
                    await self._read_back()  # It waits for the row, with none of the user's locked meanwhile.

    def stream(self, activity: str, text: str) -> None:
        """Add to the live text of an activity in flight. Watchers see it, until it finishes; the log never does."""
        if self.held:
            self._streaming.add(activity)
            self._host.streamer.add((self.task_id, self.epoch, activity), text)

    async def until_woken(self) -> None:
        """Return once an unread item wakes the task, or its wait falls due. Call `take` next."""
        while not await self._next_news():
            pass

    def keep(self, on_lost: Callable[[], object] | None = None) -> KeptClaim:
        """Keep the claim through waits, for the sake of work that lives in this process.

        `on_lost` is called, to stop that work, if the claim is over first: the task ended or stopped, the lease was
        lost, or the worker is shutting down.
        """
        self._require_held()
        if inspect.iscoroutinefunction(on_lost):
            raise TypeError("on_lost is called and not awaited, so it cannot be an `async def` function")
        self._kept.append(kept := KeptClaim(self._forget, on_lost))
        return kept

    def on_close(self, callback: Callable[[], object]) -> None:
        """Have `callback` called when the claim is over, however that comes about. It does not keep the claim."""
        self._require_held()
        self._closers.append(callback)

    # Writing

    def _reserve(self) -> None:
        """From the next append on, keep the task from workers of earlier releases, which would misread its log."""
        self._standing["protocol"] = PROTOCOL

    async def _append(self, events: Iterable[Event], patch: dict[str, Any]) -> None:
        async with self._writing:
            self._require_held()
            listed = _listed(events)
            if wait := patch.get("wait"):
                patch.setdefault("keep", bool(self._kept))
                if self._fold.snapshot_is_due(len(listed)):
                    patch["snapshot"] = self._fold.snapshot(_json.stored(listed), self._host.signals, self.task_id)

            append = self._encode(listed, patch)
            leaving = any(patch.get(key) for key in ("wait", "end", "park", "release")) and not patch.get("keep")
            as_stored = [] if leaving else _json.stored(listed)
            self._handing_back = leaving
            try:
                row = await self._send(append)
            finally:
                self._handing_back = False

            if self._streaming:
                self._end_streams(patch.get("finish") or ())
            if wait:
                self._wait, self.kept_lost = wait, False
                if row and row["seq"] == self._fold.seq and self._status == "running" and not self._kept:
                    self._host.signals.emit("suspended_without_wake", self.task_id, "it waits as it did before")
            if leaving:
                self._close()
            if self._host.observer:
                self._host.observer.appended(self, listed, patch)
            if leaving:
                return
            if row:
                self._appended(as_stored, row)
            else:
                await self._read_back()
                if wait and (row := await self._send(self._encode([], {}))):  # For when the wait falls due.
                    self._appended([], row)
                self._woken = True  # The reply that would have said was lost; a take or a new wait finds out.

    async def _send(self, append: str) -> Row | None:
        """Make an append exactly once. None means that it was made, but its reply was lost."""
        try:
            row = await self._write(append)
        except (*_FENCED, LogMoved) as refusal:
            raise self._lose(refusal) from None
        if row:
            return row

        try:
            return await self._persist(lambda: self._host.kernel.append(append))
        except LogMoved:
            return None
        except _FENCED as refusal:
            if self._handing_back:  # Whether that or a lapse ended the claim, there is nothing left to do.
                return None
            raise self._lose(refusal) from None

    async def _write(self, append: str) -> Row | None:
        writer = self._host.writer
        while True:
            try:
                return await writer.append(append)
            except Busy:
                self._require_held()
                writer = self._host.patient_writer

    async def _persist(self, call: Callable[[], Awaitable[Row]]) -> Row:
        """Repeat a call while its row is locked and, for one lease, while the database fails."""
        pauses = backoff(0.02, 1)
        failing_since = None
        while True:
            self._require_held()
            try:
                return await call()
            except psycopg.errors.LockNotAvailable:
                failing_since = None
            except psycopg.Error as error:
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > self._host.lease:
                    raise self._lose(error) from None
                await asyncio.sleep(next(pauses))

    async def _transact_unless_busy(self, work: Callable[[Any], Any]) -> bool:
        pauses = backoff(0.05, 1)
        give_up_at = time.monotonic() + self._host.lease
        try:
            while not await self._transact_once(work):
                if time.monotonic() > give_up_at:
                    raise self._lose("its transaction keeps losing the connection")
                await asyncio.sleep(next(pauses))
        except Busy:
            return False
        return True

    async def _transact_once(self, work: Callable[[Any], Any]) -> bool:
        self._require_held()
        seq = self._fold.seq
        as_stored: list[dict[str, Any]] = []
        activity = {"id": "transaction", "effect": True, "cleanup": self.cancelled}

        def encode(events: Iterable[Event]) -> str:
            as_stored.extend(_json.stored(_listed(events)))
            if not as_stored:
                raise ValueError(
                    "a transaction must return at least one event, or nothing would show that it committed"
                )
            # A thread can get here long after its caller was cancelled, so the seq is the one from before.
            return self._encode(as_stored, {"begin": [activity], "finish": ["transaction"], "after_seq": seq})

        try:
            self._appended(as_stored, await transact(self._host.kernel, work, encode, self._host.lease))
        except Disconnected:
            # The take waits for the row, so it sees how that transaction ended.
            taken = await self._read_back()
            return bool(as_stored and taken) and taken[0]["type"] == as_stored[0]["type"]
        except asyncio.CancelledError:
            self._unread = True  # It may have committed: read the log before going on.
            raise
        return True

    def _encode(self, events: list[dict[str, Any]], patch: dict[str, Any]) -> str:
        patch = {"after_seq": self._fold.seq, **self._standing, **patch}
        append = {"task_id": self.task_id, "epoch": self.epoch, "events": events, "patch": patch}
        return _json.dumps(append, "the task's result" if patch.get("end") else "an event or patch")

    def _appended(self, events: list[dict[str, Any]], row: Row) -> None:
        self._status, self._due_at = row["status"], row["due_at"]
        self._fold.apply(events + (row["records"] or []))
        self._hear(row, fresh=True)

    # Reading

    async def _start(self, row: Row) -> None:
        usable = self._fold.start(row["snapshot"], row["snapshot_seq"])
        if usable:
            self._fold.apply(row["events"])
        if row["more"] or not usable:
            await self._take()

    async def _take_in_turn(self) -> None:
        async with self._writing:
            self._require_held()
            await self._take()

    async def _read_back(self) -> list[dict[str, Any]]:
        """Take, to learn what became of a write. The step did not ask for it, and must not miss a cancel by it."""
        was_cancelled = self.cancelled
        taken = await self._take()
        if self.cancelled and not was_cancelled and not self._defers_cancel:
            self._interrupt()
        return taken

    async def _take(self) -> list[dict[str, Any]]:
        """Bring the fold up to date, and return the first part that was read."""
        first = None
        self._unread = self._woken = self._cancel_heard = False
        self._takes += 1
        try:
            while True:
                row = await self._persist(lambda: self._host.kernel.take(self.task_id, self.epoch, self._fold.seq))
                first = first or row["events"]
                self._status, self.cancelled = row["status"], row["cancelled"]
                if any(event["type"] == "TaskWoken" for event in row["events"]):
                    self._due_at = None
                self._fold.apply(row["events"])
                if not row["more"]:
                    return first or []
        except _FENCED as refusal:
            raise self._lose(refusal) from None
        except InvalidArgument as refusal:
            raise self._lose(f"the log is shorter than it was, as after a failover: {refusal}") from None
        finally:
            self._takes += 1

    def _hear(self, row: Row, fresh: bool) -> None:
        """Note what an append or a renewal says of the inbox. If a take may have overtaken it, it is not fresh."""
        self._unread |= row["unread"]
        self._woken |= row["woken"]
        self._news.set()
        if not self.cancelled and (
            row.get("cancelled") or (fresh and row["cancel_pending"] and self._handler.has_turns)
        ):
            self._cancel_heard = True
            if not self._defers_cancel:
                self._interrupt()

    async def _next_news(self) -> bool:
        """Return True if it is time to take; otherwise wait until something changes."""
        self._require_held()
        if self._woken:
            return True
        self._news.clear()
        if self._due_at is None:
            await self._news.wait()
            return False
        # Our clock errs on the early side, so a take may find nothing due yet. The floor keeps that from spinning.
        return not await wait_for(self._news, max(self._due_at - self.now().timestamp(), 0.005))

    # Letting go

    def _forget(self, kept: KeptClaim) -> None:
        self._kept.remove(kept)
        self._loop.call_soon_threadsafe(self._news.set)

    def _require_held(self) -> None:
        if not self.held:
            raise ClaimLost(f"task {self.task_id}: this claim is over")

    def _lose(self, cause: object) -> ClaimLost:
        if self.held:
            self._close()
            self._host.signals.emit("claim_lost", self.task_id, cause)
            self._interrupt()
        return ClaimLost(f"task {self.task_id}: claim lost: {cause}")

    def _close(self) -> None:
        self.held = False
        self._news.set()
        self._stop_kept()
        if self._streaming:
            self._end_streams(self._streaming)

    def _end_streams(self, activities: Iterable[str]) -> None:
        for activity in self._streaming.intersection(activities):
            self._streaming.remove(activity)
            self._host.streamer.end((self.task_id, self.epoch, activity))

    def _stop_kept(self) -> None:
        closers, self._closers = self._closers, []
        for stop in [*(kept._lose for kept in self._kept), *closers]:
            try:
                stop()
            except Exception:
                log.exception("on_lost or on_close raised, for task %r", self.task_id)


def _listed(events: Iterable[Event]) -> list[dict[str, Any]]:
    return [{"type": event.type, "data": {} if event.data is None else event.data} for event in events]
