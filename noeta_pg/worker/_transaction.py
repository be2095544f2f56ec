"""Run a user's writes and an append in one transaction."""

import inspect
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg.rows import dict_row, tuple_row

from noeta_pg._steps import in_thread
from noeta_pg.worker._kernel import APPEND, Kernel, Row, refusal
from noeta_pg.worker._writer import Busy

# A worker that freezes in here would otherwise hold the user's rows, and perhaps the task's, for ever. A session
# that is stuck sending it a large result is not idle, so that takes the second timeout.
_BOUND = """
select current_setting('transaction_read_only'),
  set_config('idle_in_transaction_session_timeout', %(ms)s, true), set_config('tcp_user_timeout', %(ms)s, true)
"""

# What one task's function sets must not reach the next user of the session. This is done inside the transaction, since
# behind a pooler the session is someone else's afterwards. Deferred triggers go first, while they see those settings.
# The append then gives way to whoever has the task's row, and who may be waiting for one of the function's.
_RESET = sql.SQL("""
set constraints all immediate; reset role; reset all; set client_encoding = 'UTF8'; set application_name = {};
set local idle_in_transaction_session_timeout = {}; set local lock_timeout = '500ms'
""")


class Disconnected(Exception):
    """The connection failed, so the transaction may or may not have committed."""


async def transact(kernel: Kernel, work: Callable[[Any], Any], encode: Callable[[Any], str], lease: float) -> Row:
    """Call `work` with a connection, and commit the append that `encode` makes of its result.

    The append comes last, so the task's row is locked only for the commit. If another has the row, this raises Busy.
    """
    bound = str(min(int(lease * 1000), 2**31 - 1))
    used: list[psycopg.BaseConnection[Any]] = []

    def prepare(conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> sql.Composed:
        """Make a connection ready for `work`, and return what undoes its settings."""
        used.append(conn)
        conn.row_factory = tuple_row
        return _RESET.format(conn.info.parameter_status("application_name") or "", bound)

    async def on_the_loop() -> Row | None:
        async with kernel.async_transactions.connection() as conn:
            reset = prepare(conn)
            async with conn.transaction():
                _require_writable(await (await conn.execute(_BOUND, {"ms": bound})).fetchall())
                append = encode(await work(conn))
                await conn.execute(reset)
                try:
                    cursor: psycopg.AsyncCursor[Row] = conn.cursor(row_factory=dict_row)
                    return await (await cursor.execute(APPEND, (append,))).fetchone()
                except psycopg.Error as error:
                    raise _explained(error) from None
        return None

    def off_the_loop() -> Row | None:
        kernel.sync_transactions.open()
        with kernel.sync_transactions.connection() as conn:
            reset = prepare(conn)
            with conn.transaction():
                _require_writable(conn.execute(_BOUND, {"ms": bound}).fetchall())
                append = encode(work(conn))
                conn.execute(reset)
                try:
                    cursor: psycopg.Cursor[Row] = conn.cursor(row_factory=dict_row)
                    return cursor.execute(APPEND, (append,)).fetchone()
                except psycopg.Error as error:
                    raise _explained(error) from None
        return None

    try:
        async with kernel.transactions:
            row: Row | None = await (on_the_loop() if inspect.iscoroutinefunction(work) else in_thread(off_the_loop))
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


def _require_writable(rows: list[tuple[str, ...]]) -> None:
    if rows[0][0] == "on":  # There has been a failover, which is no failure of the function's.
        raise Disconnected


def _explained(error: psycopg.Error) -> Exception:
    return Busy() if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected) else refusal(error)
