"""The connections that carry the worker's own calls, with as little work for each call as psycopg allows."""

import json
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import DictRow
from psycopg_pool import AsyncConnectionPool

from noeta_pg import _forks
from noeta_pg.worker import _isolation

Connection = psycopg.AsyncConnection[DictRow]

# One to claim and one to append.
_AT_HAND = 2

_parse = json.JSONDecoder().raw_decode


class _JsonbLoader(Loader):
    """Half the cost of psycopg's, and deaf to `set_json_loads`, with which an application could change its logs."""

    format = Format.BINARY

    def load(self, data: Buffer) -> Any:
        return _parse(str(data, "utf-8"), 1)[0]  # The first byte is the format's version.


async def configure(conn: Connection) -> None:
    """Prepare statements, unless a pooler is in the way, which would lose them or leave them to others."""
    _forks.withhold(conn)
    conn.adapters.register_loader("jsonb", _JsonbLoader)
    [row] = await (await conn.execute("select pg_catalog.pg_backend_pid() as pid")).fetchall()
    is_direct = row["pid"] == conn.info.backend_pid  # A pooler makes up the one that it announces.
    await _isolation.require_read_committed(conn, is_direct)
    if is_direct:
        conn.prepare_threshold = 5


class Session:
    def __init__(self, conn: Connection, generation: int) -> None:
        self.conn = conn
        self.generation = generation
        # A cursor that runs one query again and again looks its adapters up once.
        self._cursors: dict[str, psycopg.AsyncCursor[DictRow]] = {}

    async def call(self, query: str, arguments: Sequence[Any] | None) -> list[DictRow]:
        if not (cursor := self._cursors.get(query)):
            cursor = self._cursors[query] = self.conn.cursor(binary=True)
        await _isolation.execute(cursor, query, arguments)
        rows = await cursor.fetchall()
        if cursor.pgresult:
            cursor.pgresult.clear()  # It can be megabytes.
        return rows


class Sessions:
    """Keeps the sessions that were used last out of the pool: theirs are the warm caches, on both sides."""

    def __init__(self, pool: AsyncConnectionPool[Connection]) -> None:
        self._pool = pool
        self._at_hand: list[Session] = []
        self._waiting = 0
        self._generation = 0

    async def take(self) -> Session:
        if self._at_hand:
            return self._at_hand.pop()
        self._waiting += 1
        try:
            return Session(await self._pool.getconn(), self._generation)
        finally:
            self._waiting -= 1

    async def give(self, session: Session) -> None:
        is_sound = session.generation == self._generation
        is_sound &= session.conn.pgconn.transaction_status == TransactionStatus.IDLE
        if is_sound and not self._waiting and len(self._at_hand) < _AT_HAND:
            self._at_hand.append(session)
        else:
            await self._pool.putconn(session.conn)

    async def return_all(self) -> None:
        """Give the pool its sessions back, each as soon as it is free, so that it can close or replace them."""
        self._generation += 1
        at_hand, self._at_hand = self._at_hand, []
        for session in at_hand:
            await self._pool.putconn(session.conn)
