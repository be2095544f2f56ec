"""Isolation levels: the worker's own calls need read committed, and a user's transaction chooses its own."""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus
from psycopg.rows import DictRow


async def require_read_committed(conn: psycopg.AsyncConnection[DictRow], is_direct: bool) -> None:
    """Make `execute` on this connection independent of the database's default."""
    if is_direct:
        await conn.execute("set default_transaction_isolation = 'read committed'")
    else:  # A pooler has another session for each transaction, so each must say so.
        await conn.set_isolation_level(IsolationLevel.READ_COMMITTED)


async def execute(cursor: psycopg.AsyncCursor[DictRow], query: str, arguments: Sequence[Any] | None) -> None:
    conn = cursor.connection
    if conn.isolation_level is None:
        await cursor.execute(query, arguments, prepare=True)
        return
    try:
        async with conn.pipeline():  # Sent together, so that a worker that freezes holds no lock.
            await conn.execute("begin isolation level read committed")
            await cursor.execute(query, arguments)
            await conn.execute("commit")
    finally:
        if conn.info.transaction_status == TransactionStatus.INERROR:
            await conn.rollback()


class Lent(psycopg.Connection[Any]):
    """A connection that is lent with its transaction begun, where psycopg would refuse to set the level."""

    def set_isolation_level(self, value: IsolationLevel | None) -> None:
        if value is not None:
            self.execute(_choice(value))


class AsyncLent(psycopg.AsyncConnection[Any]):
    async def set_isolation_level(self, value: IsolationLevel | None) -> None:
        if value is not None:
            await self.execute(_choice(value))


def _choice(level: IsolationLevel) -> str:
    return f"set transaction isolation level {IsolationLevel(level).name.replace('_', ' ')}"
