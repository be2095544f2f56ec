"""Isolation levels: the worker's own calls need read committed, and a user's transaction chooses its own."""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus
from psycopg.rows import DictRow


async def require_read_committed(conn: psycopg.AsyncConnection[DictRow]) -> None:
    """Make `execute` on this connection independent of the database's default."""
    [session] = await (await conn.execute("select pg_catalog.pg_backend_pid() as pid")).fetchall()
    if session["pid"] == conn.info.backend_pid:
        await conn.execute("set default_transaction_isolation = 'read committed'")
    else:  # A pooler has another session for each transaction, so each must say so.
        await conn.set_isolation_level(IsolationLevel.READ_COMMITTED)


async def execute(
    conn: psycopg.AsyncConnection[DictRow], query: str, arguments: Sequence[Any] | None
) -> psycopg.AsyncCursor[DictRow]:
    if conn.isolation_level is None:
        return await conn.execute(query, arguments, binary=True)
    try:
        async with conn.pipeline():  # Sent together, so that a worker that freezes holds no lock.
            await conn.execute("begin isolation level read committed")
            cursor = await conn.execute(query, arguments, binary=True)
            await conn.execute("commit")
    finally:
        if conn.info.transaction_status == TransactionStatus.INERROR:
            await conn.rollback()
    return cursor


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
