"""Run a user's writes and an append in one transaction."""

import asyncio
import contextlib
import inspect
import random
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg.rows import dict_row, tuple_row

from noeta_pg._orms import Running, identify, identify_async, watch_for_escapes
from noeta_pg._steps import in_thread
from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import APPEND, Kernel, Row, refusal
from noeta_pg.worker._lease import Lease
from noeta_pg.worker._loan import Loan
from noeta_pg.worker._timing import backoff
from noeta_pg.worker._writer import Busy

# A worker that freezes in here would otherwise hold the user's rows, and perhaps the task's, for ever. A session
# that is stuck sending it a large result is not idle, so that takes the second timeout.
# None of this takes a snapshot, so the function can still choose its isolation level.
_BOUND = sql.SQL("""
show transaction_read_only; set local idle_in_transaction_session_timeout = {0}; set local tcp_user_timeout = {0}
""")
_SCOPE = sql.SQL("; set local noeta.tenant = {}")

# What one task's function sets must not reach the next user of the session. This is done inside the transaction, since
# behind a pooler the session is someone else's afterwards. Deferred triggers go first, while they see those settings.
# The append then gives way to whoever has the task's row, and who may be waiting for one of the function's.
_RESET = sql.SQL("""
set constraints all immediate; reset role; reset all; set client_encoding = 'UTF8'; set application_name = {};
set local idle_in_transaction_session_timeout = {}; set local lock_timeout = {}
""")

# How often a transaction is tried while Postgres rolls it back for the sake of another.
_ATTEMPTS = 30


class Disconnected(Exception):
    """The connection failed, so the transaction may or may not have committed."""


async def transact(
    host: Host, lease: Lease, tenant: str | None, work: Callable[[Any], Any], encode: Callable[[Any], str]
) -> Row:
    """Call `work` with a connection, and commit the append that `encode` makes of its result.

    The append comes last, so the task's row is locked only for the commit. If another has the row, this raises Busy.
    """
    pauses = backoff(0.01, 1)
    try:
        for _ in range(_ATTEMPTS - 1):
            began = time.monotonic()
            try:
                return await _attempt(host.kernel, tenant, work, encode, host.lease)
            except errors.DeadlockDetected:
                await asyncio.sleep(next(pauses) * random.random())
            except errors.SerializationFailure:
                # Above read committed, a renewal since the snapshot fails the append. So the next attempt needs none.
                needed = 2 * (time.monotonic() - began)
                await asyncio.sleep(next(pauses) * random.random())
                with contextlib.suppress(psycopg.Error):
                    await lease.prolong(needed)
            lease.require()
        return await _attempt(host.kernel, tenant, work, encode, host.lease)
    finally:
        lease.undisturbed = False


async def _attempt(
    kernel: Kernel, tenant: str | None, work: Callable[[Any], Any], encode: Callable[[Any], str], lease: float
) -> Row:
    bound = str(min(int(lease * 1000), 2**31 - 1))
    begin = _BOUND.format(bound) + _SCOPE.format(tenant) if tenant else _BOUND.format(bound)
    used: list[psycopg.BaseConnection[Any]] = []
    loan = Loan()
    has_orm = watch_for_escapes()

    def prepare(conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> Callable[[], sql.Composed]:
        """Make a connection ready for `work`, and return a function for what must follow it."""
        used.append(conn)
        conn.row_factory = tuple_row
        name, began = conn.info.parameter_status("application_name") or "", time.monotonic()
        return lambda: _RESET.format(name, bound, _patience_ms(time.monotonic() - began))

    async def on_the_loop() -> Row | None:
        async with kernel.async_transactions.connection() as conn:
            reset = prepare(conn)
            running = Running(conn, await identify_async(conn) if has_orm else None)
            async with conn.transaction():
                _require_writable(await (await conn.execute(begin)).fetchall())
                with running.function():
                    append = encode(await work(conn))
                await conn.execute(reset())
                try:
                    cursor: psycopg.AsyncCursor[Row] = conn.cursor(row_factory=dict_row)
                    return await (await cursor.execute(APPEND, (append,))).fetchone()
                except psycopg.Error as error:
                    raise _explained(error) from None
        return None

    def off_the_loop() -> Row | None:
        row, callbacks = commit_in_this_thread()
        for callback in callbacks:
            callback()
        return row

    def commit_in_this_thread() -> tuple[Row | None, list[Callable[[], object]]]:
        kernel.sync_transactions.open()
        with kernel.sync_transactions.connection() as conn, loan.of(conn):
            reset = prepare(conn)
            running = Running(conn, identify(conn) if has_orm else None)
            with conn.transaction():
                _require_writable(conn.execute(begin).fetchall())
                with running.function():
                    append = encode(work(conn))
                callbacks = running.callbacks_due()
                conn.execute(reset())
                try:
                    cursor: psycopg.Cursor[Row] = conn.cursor(row_factory=dict_row)
                    return cursor.execute(APPEND, (append,)).fetchone(), callbacks
                except psycopg.Error as error:
                    raise _explained(error) from None
        return None, []

    try:
        async with kernel.transactions:
            row: Row | None = await (on_the_loop() if inspect.iscoroutinefunction(work) else in_thread(off_the_loop))
    except asyncio.CancelledError:
        loan.recall()
        raise
    except Disconnected:
        await kernel.reconnect()
        raise
    except errors.IdleInTransactionSessionTimeout:
        raise
    except psycopg.Error as error:
        if not used or used[0].broken:
            raise Disconnected from error
        raise
    if row is None:
        raise RuntimeError("the transaction's function raised psycopg.Rollback, so nothing was recorded")
    return row


def _patience_ms(worked: float) -> int:
    """How long to wait for the task's row: about as long as the work would take to repeat.

    Transactions that have signalled each other's tasks wait for each other. Chance has one of them give way first, and
    now and then lets a task whose row is much in demand wait long enough.
    """
    return int(1000 * min(max(worked, 0.02) / 2 / (1 - random.random()), 0.5))


def _require_writable(rows: list[tuple[str, ...]]) -> None:
    if rows[0][0] == "on":  # There has been a failover, which is no failure of the function's.
        raise Disconnected


def _explained(error: psycopg.Error) -> Exception:
    return Busy() if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected) else refusal(error)
