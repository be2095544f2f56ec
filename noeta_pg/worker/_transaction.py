"""Run a user's writes and an append in one transaction."""

import inspect
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.rows import dict_row

from noeta_pg._steps import in_thread
from noeta_pg.worker._kernel import APPEND, Kernel, Row, refusal

# A worker that freezes in here would otherwise hold the user's rows, and perhaps the task's, for ever.
_BOUND = "select set_config('idle_in_transaction_session_timeout', %s, true)"


class Disconnected(Exception):
    """The connection failed, so the transaction may or may not have committed."""


async def transact(kernel: Kernel, work: Callable[[Any], Any], encode: Callable[[Any], str], lease: float) -> Row:
    """Call `work` with a connection, and commit the append that `encode` makes of its result.

    The append comes last, so the task's row is locked only for the commit.
    """
    bound = (str(min(int(lease * 1000), 2**31 - 1)),)
    used: list[psycopg.BaseConnection[Any]] = []

    async def on_the_loop() -> Row | None:
        async with kernel.async_transactions.connection() as conn:
            used.append(conn)
            async with conn.transaction():
                await conn.execute(_BOUND, bound)
                append = encode(await work(conn))
                try:
                    cursor: psycopg.AsyncCursor[Row] = conn.cursor(row_factory=dict_row)
                    return await (await cursor.execute(APPEND, (append,))).fetchone()
                except psycopg.Error as error:
                    raise refusal(error) from None
        return None

    def off_the_loop() -> Row | None:
        kernel.sync_transactions.open()
        with kernel.sync_transactions.connection() as conn:
            used.append(conn)
            with conn.transaction():
                conn.execute(_BOUND, bound)
                append = encode(work(conn))
                try:
                    cursor: psycopg.Cursor[Row] = conn.cursor(row_factory=dict_row)
                    return cursor.execute(APPEND, (append,)).fetchone()
                except psycopg.Error as error:
                    raise refusal(error) from None
        return None

    try:
        async with kernel.transactions:
            row: Row | None = await (on_the_loop() if inspect.iscoroutinefunction(work) else in_thread(off_the_loop))
    except psycopg.errors.IdleInTransactionSessionTimeout:
        raise
    except psycopg.Error as error:
        if not used or used[0].broken:
            raise Disconnected from error
        raise
    if row is None:
        raise RuntimeError("the transaction's function raised psycopg.Rollback, so nothing was recorded")
    return row
