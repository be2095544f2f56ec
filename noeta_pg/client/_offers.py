"""Signals that are in flight together share one `noeta.offer`, and so one round trip and one commit.

An offer waits for no row and raises for no signal, so callers cannot hold up or fail each other. Whatever it passes
over, its caller sends alone.
"""

import asyncio
import copy
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from noeta_pg import _json

_MAX_SIGNALS = 500
_MAX_CHARACTERS = 8192  # A larger signal goes alone, where only its own caller waits for it.
#: An offer that takes longer is stuck, as on a dead connection. The next one does not wait for it.
_PATIENCE_SECONDS = 0.2
_CANCEL_SECONDS = 5  # As psycopg gives the server for a statement of one caller.
#: How long to do without, on a schema that has no `offer` yet.
_PAUSE_SECONDS = 60

_OFFER = "select n, seq from noeta.offer(%s::jsonb)"

_Connection = psycopg.AsyncConnection[Any]
Connect = Callable[[], AbstractAsyncContextManager[_Connection]]


class _Call:
    __slots__ = ("batch", "delivery", "seq")

    def __init__(self, delivery: str, seq: asyncio.Future[int | None]) -> None:
        self.delivery, self.seq = delivery, seq
        self.batch: _Batch | None = None


class Offers:
    """One event loop's signals. One batch is in flight, and the next is whatever has arrived meanwhile."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Call] = deque()
        self._sending: set[asyncio.Task[None]] = set()
        self._newest: asyncio.Task[None] | None = None
        self._paused_until = self._loop.time()

    async def signal(
        self, task_id: str | None, name: str | None, data: str | None, dedupe_key: str | None, *flags: bool | None
    ) -> int | None:
        """Take the arguments of `noeta.signal`. Return the inbox seq, or None if nothing was delivered."""
        wake, missing_ok = flags
        if not wake or missing_ok is None or self._loop.time() < self._paused_until:
            return None
        key = "" if dedupe_key is None else f',"dedupe_key":{_json.dumps(dedupe_key)}'
        item = f'{{"type":"External","name":{_json.dumps(name)},"data":{data or "null"}}}'
        delivery = f'{{"task_id":{_json.dumps(task_id)},"item":{item}{key}}}'
        if len(delivery) > _MAX_CHARACTERS:
            return None

        self._waiting.append(call := _Call(delivery, self._loop.create_future()))
        if self._newest is None:
            self._send_next(None)
        try:
            return await call.seq
        except asyncio.CancelledError:
            if call.batch:
                await call.batch.settle()
            raise

    def _send_next(self, after: asyncio.Task[None] | None) -> None:
        if after is not self._newest:
            return
        self._newest = None
        if self._waiting:
            # Never eager, whatever the loop's task factory: callers that are about to run can still join.
            self._newest = task = asyncio.Task(self._send(), loop=self._loop)
            self._sending.add(task)
            task.add_done_callback(self._sent)

    def _sent(self, task: asyncio.Task[None]) -> None:
        self._sending.discard(task)
        while self._waiting and self._waiting[0].seq.done():  # A loop that is shutting down must get no new task.
            self._waiting.popleft()
        self._send_next(task)

    async def _send(self) -> None:
        calls = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_SIGNALS))]
        overdue = self._loop.call_later(_PATIENCE_SECONDS, self._send_next, self._newest)
        try:
            async with self._connect() as conn:
                calls = [call for call in calls if not call.seq.done()]
                seqs = await self._offer(conn, calls) if calls else {}
        except Exception as error:
            _fail(calls, error)
        except BaseException:
            _fail(calls, psycopg.OperationalError("the signal was interrupted, and may or may not have been delivered"))
            raise
        else:
            for place, call in enumerate(calls, 1):
                if not call.seq.done():
                    call.seq.set_result(seqs.get(place))
        finally:
            overdue.cancel()

    async def _offer(self, conn: _Connection, calls: list[_Call]) -> dict[int, int]:
        try:
            return await _Batch(conn).send(calls)
        except psycopg.Error as error:
            if not _was_rolled_back(error, conn):
                raise
            if isinstance(error, psycopg.errors.UndefinedFunction):
                self._paused_until = self._loop.time() + _PAUSE_SECONDS
            return {}


class _Batch:
    """One statement, which any of its callers may interrupt."""

    def __init__(self, conn: _Connection) -> None:
        self._conn = conn
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._interruption: asyncio.Task[None] | None = None
        self._warnings: list[str] = []

    async def send(self, calls: list[_Call]) -> dict[int, int]:
        """Return the seqs of the signals that were delivered, by their places from 1."""
        for call in calls:
            call.batch = self
        deliveries = f"[{','.join([call.delivery for call in calls])}]"
        try:
            cursor = await self._conn.execute(_OFFER, [deliveries], prepare=True, binary=True)
        finally:
            self._over.set_result(None)
            if self._interruption:
                self._conn.remove_notice_handler(self._note)
                await self._interruption  # Or else it could strike the connection's next statement.
        if self._warnings:  # The wait for a synchronous standby was cut short, so the commit may yet be lost.
            raise psycopg.OperationalError(self._warnings[0])
        return dict(await cursor.fetchall())

    async def settle(self) -> None:
        """Return once the statement has committed or never will, so that no signal lands after its cancellation."""
        await asyncio.wait([self._over], timeout=_PATIENCE_SECONDS)
        if not self._over.done() and not self._interruption:
            self._conn.add_notice_handler(self._note)
            self._interruption = asyncio.create_task(self._interrupt())
        await asyncio.wait([self._over], timeout=_CANCEL_SECONDS)

    async def _interrupt(self) -> None:
        with suppress(psycopg.Error):
            await self._conn.cancel_safe(timeout=_CANCEL_SECONDS)

    def _note(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "WARNING":
            self._warnings.append(str(notice.message_primary))


def _was_rolled_back(error: psycopg.Error, conn: _Connection) -> bool:
    """Whether the server itself said so. Class 08 is how a pooler says that it has lost the server."""
    refused = error.diag.severity_nonlocalized == "ERROR" and not (error.sqlstate or "08").startswith("08")
    return refused and conn.pgconn.transaction_status == TransactionStatus.IDLE


def _fail(calls: list[_Call], error: Exception) -> None:
    for call in calls:
        if not call.seq.done():
            call.seq.set_exception(copy.copy(error))  # Each gathers its own traceback.
