"""A claim's writes to its task's log: one at a time, each exactly once, and folded in order."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from json.encoder import encode_basestring as _quoted
from typing import Any

from noeta_pg import _json
from noeta_pg._handler import Event
from noeta_pg.errors import KernelError, LimitExceeded
from noeta_pg.worker._courier import Courier
from noeta_pg.worker._fold import Fold
from noeta_pg.worker._host import Host
from noeta_pg.worker._kept import Kept
from noeta_pg.worker._kernel import PROTOCOL, Row
from noeta_pg.worker._lease import Lease
from noeta_pg.worker._seat import Seat
from noeta_pg.worker._timing import backoff
from noeta_pg.worker._transaction import Disconnected, transact
from noeta_pg.worker._turn import Turn
from noeta_pg.worker._writer import MAX_CHARACTERS, Busy, Ticket

Events = list[dict[str, Any]]
Patch = dict[str, Any]

# The most that one jsonb value holds. Well over it, Postgres would hang up and give no reason.
_MAX_JSONB = 2**28


class Log:
    __slots__ = (
        "_fold",
        "_host",
        "_kept",
        "_lease",
        "_news",
        "_observe",
        "_parent_id",
        "_reserved",
        "_seat",
        "_tenant",
        "_turn",
        "kept_lost",
        "status",
        "wait",
    )

    def __init__(self, host: Host, row: Row, lease: Lease, fold: Fold, kept: Kept, seat: Seat) -> None:
        self._host = host
        self._lease = lease
        self._news = lease.news
        self._fold = fold
        self._kept = kept
        self._seat = seat
        self._parent_id: str | None = row["parent_id"]
        self._tenant: str | None = row["tenant"]
        self._turn = Turn()
        self._reserved = False
        self._observe: Callable[[Events, Patch], None] | None = None
        self.kept_lost: bool = row["kept_lost"]
        self.status = "running"
        #: The wait that was last declared.
        self.wait: Any = None

    def reserve(self) -> None:
        self._reserved = True

    def observe(self, appended: Callable[[Events, Patch], None] | None) -> None:
        self._observe = appended

    async def settle(self) -> None:
        """Wait for the writes that cancelled callers left behind."""
        async with self._turn:
            pass

    # Appending

    async def append(self, events: Iterable[Event], patch: Patch) -> None:
        """The usual append needs no asyncio task. One is made to see it through if anything gets in its way."""
        listed = _listed(events)
        if self._turn.is_taken:
            return await _shielded(self._append_in_turn(listed, patch))

        ticket, as_stored = self._submit(listed, patch)
        self._turn.take_free()
        try:
            await ticket.answered
        except asyncio.CancelledError:
            # The caller leaves, and the append goes on with nobody to hear its outcome.
            asyncio.shield(_refusal_of(self._see_through(ticket, listed, as_stored, patch))).cancel()
            raise
        if ticket.row is None:
            return await _shielded(self._see_through(ticket, listed, as_stored, patch))
        try:
            self._made(ticket.row, listed, as_stored, patch)
        finally:
            self._turn.give()

    async def _append_in_turn(self, listed: Events, patch: Patch) -> None:
        async with self._turn:
            ticket, as_stored = self._submit(listed, patch)
            await self._finish(ticket, listed, as_stored, patch)

    async def _see_through(self, ticket: Ticket, listed: Events, as_stored: Events, patch: Patch) -> None:
        try:
            await self._finish(ticket, listed, as_stored, patch)
        finally:
            self._turn.give()

    def _submit(self, listed: Events, patch: Patch) -> tuple[Ticket, Events]:
        """Hand an append to the writer. Return its events as the log will have them, if they are to be folded."""
        lease, host, get = self._lease, self._host, patch.get
        lease.require()
        if wait := get("wait"):
            patch.setdefault("keep", bool(self._kept.reasons))
            if self._fold.snapshot_is_due(len(listed)):
                patch["snapshot"] = self._fold.snapshot(_json.stored(listed), host.signals, lease.task_id)

        leaving = bool(wait or get("end") or get("park") or get("release")) and not get("keep")
        events = _json.dumps(listed, "the task's result" if get("end") else "an event or patch") if listed else "[]"
        append = self._encode(events, patch)
        as_stored = _json.read_as_stored(events) if listed and not leaving else []
        lease.handing_back = leaving
        writer = host.writer if len(append) < MAX_CHARACTERS else host.locked.writer
        return writer.submit(append), as_stored

    def _encode(self, events: str, patch: Patch) -> str:
        patch = {"after_seq": self._fold.seq, **patch}
        if self._reserved:
            patch.setdefault("protocol", PROTOCOL)
        lease = self._lease
        text = _json.dumps(patch, "the task's result" if patch.get("end") else "an event or patch")
        if (size := len(events) + len(text)) > _MAX_JSONB:
            raise LimitExceeded(f"task {lease.task_id}: an append of {size} characters is too large for jsonb")
        return f'{{"task_id":{_quoted(lease.task_id)},"epoch":{lease.epoch},"events":{events},"patch":{text}}}'

    async def _finish(self, ticket: Ticket, listed: Events, as_stored: Events, patch: Patch) -> None:
        try:
            row = await self._courier(ends=bool(patch.get("end"))).append(ticket, self._fold.seq)
        except BaseException:
            self._lease.handing_back = False
            raise
        self._made(row, listed, as_stored, patch)
        if row is None and self._lease.held:
            await self._read_back()
            if patch.get("wait"):  # For when the wait falls due.
                ticket = self._host.writer.submit(self._encode("[]", {}))
                if row := await self._courier().append(ticket, self._fold.seq):
                    self._apply([], row)
            self._news.suspect_woken()  # The reply that would have said was lost; a take or a new wait finds out.

    def _made(self, row: Row | None, listed: Events, as_stored: Events, patch: Patch) -> None:
        """Note an append that has been made. It has no row if its reply was lost."""
        lease = self._lease
        leaving, lease.handing_back = lease.handing_back, False
        if finish := patch.get("finish"):
            self._kept.end_streams(finish)
        if wait := patch.get("wait"):
            self.wait, self.kept_lost = wait, False
            if row and row["seq"] == self._fold.seq and self.status == "running" and not self._kept.reasons:
                self._host.signals.emit("suspended_without_wake", lease.task_id, "it waits as it did before")
        if leaving:
            lease.close()
        if self._observe:
            self._observe(listed, patch)
        if row and not leaving:
            self._apply(as_stored, row)

    def _apply(self, events: Events, row: Row) -> None:
        self.status = row["status"]
        self._fold.apply(events + row["records"] if row["records"] else events)
        self._news.appended(row)

    def _courier(self, ends: bool = False) -> Courier:
        return Courier(self._host, self._lease, self._seat, (ends and self._parent_id) or self._lease.task_id)

    # Transactions

    async def transact(self, work: Callable[[Any], Any]) -> None:
        async with self._turn:
            while not await self._transact_unless_busy(work):
                await self._read_back()  # It waits for the row, with none of the user's locked meanwhile.
                if self._seat.aside:
                    await self._seat.come_back()

    async def _transact_unless_busy(self, work: Callable[[Any], Any]) -> bool:
        pauses = backoff(0.05, 1)
        give_up_at = time.monotonic() + self._host.lease
        try:
            while not await self._transact_once(work):
                if time.monotonic() > give_up_at:
                    raise self._lease.lose("its transaction keeps losing the connection")
                await asyncio.sleep(next(pauses))
        except Busy:
            return False
        return True

    async def _transact_once(self, work: Callable[[Any], Any]) -> bool:
        self._lease.require()
        seq = self._fold.seq
        as_stored: Events = []
        activity = {"id": "transaction", "effect": True, "cleanup": self._news.cancelled}

        def encode(events: Iterable[Event]) -> str:
            text = _json.dumps(_listed(events))
            as_stored[:] = _json.read_as_stored(text)
            if not as_stored:
                raise ValueError(
                    "a transaction must return at least one event, or nothing would show that it committed"
                )
            # A thread can get here long after its caller was cancelled, so the seq is the one from before.
            return self._encode(text, {"begin": [activity], "finish": ["transaction"], "after_seq": seq})

        try:
            self._apply(as_stored, await transact(self._host, self._lease, self._tenant, work, encode))
        except Disconnected:
            # The take waits for the row, so it sees how that transaction ended.
            taken = await self._read_back()
            return bool(as_stored and taken) and taken[0]["type"] == as_stored[0]["type"]
        except asyncio.CancelledError:
            self._news.suspect_unread()  # It may have committed: read the log before going on.
            raise
        return True

    # Taking

    async def read(self, query: str, arguments: Sequence[Any]) -> list[Row]:
        return await self._courier().read(query, arguments)

    async def take(self) -> None:
        await _shielded(self._take_in_turn())

    async def _take_in_turn(self) -> None:
        async with self._turn:
            self._lease.require()
            await self._take()

    async def _read_back(self) -> Events:
        """Take, to learn what became of a write. The step did not ask for it, and must not miss a cancel by it."""
        was_cancelled = self._news.cancelled
        taken = await self._take()
        if self._news.cancelled and not was_cancelled:
            self._news.interrupt_for_cancel()
        return taken

    async def _take(self) -> Events:
        """Bring the fold up to date, and return the first part that was read."""
        first = None
        self._news.take_began()
        try:
            while True:
                row = await self._courier().take(self._fold.seq)
                first = first or row["events"]
                self.status = row["status"]
                self._news.took(row)
                self._fold.apply(row["events"])
                if not row["more"]:
                    return first or []
        finally:
            self._news.take_ended()


def _listed(events: Iterable[Event]) -> Events:
    return [{"type": event.type, "data": {} if event.data is None else event.data} for event in events]


async def _shielded(write: Awaitable[None]) -> None:
    """Let a write go on even if its caller is cancelled."""
    if refusal := await asyncio.shield(_refusal_of(write)):
        raise refusal


async def _refusal_of(write: Awaitable[None]) -> KernelError | None:
    """What cancels a caller, as a lost claim does, often refuses its write too. asyncio would log that as an error."""
    try:
        await write
    except KernelError as refusal:
        return refusal
    return None
