"""The worker's connections, and its calls to the kernel. One call, one transaction."""

import asyncio
import json
import math
import secrets
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import psycopg
from psycopg.errors import FeatureNotSupported, InvalidSqlStatementName
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from noeta_pg import _forks, schema
from noeta_pg._dsn import parse
from noeta_pg.client import AsyncClient
from noeta_pg.client._plan import Query, explained
from noeta_pg.client._sessions import is_read_only
from noeta_pg.errors import _refusal
from noeta_pg.worker import _isolation
from noeta_pg.worker._sessions import Sessions, configure

Row = dict[str, Any]
#: A call's rows, and when it was sent. The wait for a connection is no part of a lease.
Timed = tuple[list[Row], float]

# The user's DSN overrides these. Without the timeouts, a server that vanishes is noticed only after hours.
_DEFAULTS = {
    "application_name": "noeta-pg worker",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "target_session_attrs": "read-write",  # Of several hosts, the one that is the primary now.
    "tcp_user_timeout": 25_000,
}

#: This worker can read every task that is reserved for this protocol or an earlier one. That of 0.1.0 is 1.
PROTOCOL = 2

# In a run of claims, only one in this long looks for tasks that did not fit other workers' code.
_ADOPT_SECONDS = 0.1

_CLAIM = """
select task_id, kind, epoch, seq, snapshot, snapshot_seq, events, more, cancelled, kept_lost, seals, unattended,
  parent_id, root_id, depth, bytes, tenant, context, date_part('epoch', now) as now
from noeta.claim(%s, %s, %s, %s, %s, %s::jsonb)
"""
_NEXT_DUE = """
select queue, date_part('epoch', noeta.next_due(queue, %s, %s::jsonb)) as seconds from unnest(%s::text[]) queue
"""
_RENEW = """
select held, unread, woken, cancel_pending, cancelled, date_part('epoch', now) as now
from noeta.renew(%s, %s::bigint[], %s)
"""
# A user's transaction reads this as text, where extra_float_digits could round a float8 to the nearest year.
_APPENDED = """
seq, status, unread, woken, cancel_pending, to_jsonb(extract(epoch from due_at)) as due_at,
  nullif(records, '[]') as records
"""
_APPEND_MANY = f"select {_APPENDED}, error_code, error from noeta.append_many(%s::jsonb, %s)"
APPEND = f"""
select {_APPENDED}
from jsonb_to_record(%s::jsonb) as a (task_id text, epoch bigint, events jsonb, patch jsonb),
  noeta.append(a.task_id, a.epoch, a.events, a.patch)
"""

# These have a connection each, so they give up on a locked row, and leave the waiting to a writer's batch.
_BRIEFLY = "(select %s::text from set_config('lock_timeout', %s, true))"
_APPEND_BRIEFLY = APPEND.replace("%s", _BRIEFLY)
_TAKE = f"select seq, events, more, cancelled, status from noeta.take({_BRIEFLY}, %s, %s)"


class Ask(NamedTuple):
    """The arguments of a claim."""

    worker: str
    queue: str
    tasks: int
    lease: float
    kinds: list[str]
    max_bytes: int
    max_seals: int

    def arguments(self, durable: bool, code: str | None) -> tuple[Any, ...]:
        limits = {"max_bytes": self.max_bytes, "max_seals": self.max_seals}
        options = json.dumps({"protocol": PROTOCOL, "durable": durable, **limits, **({"code": code} if code else {})})
        return self.worker, self.queue, self.tasks, timedelta(seconds=self.lease), self.kinds, options


class Kernel:
    def __init__(self, dsn: str, concurrency: int, durable_claims: bool) -> None:
        self._dsn = dsn
        self._durable_claims = durable_claims
        #: Stands for the code that this worker runs. No other can be known to run the same.
        self.code = secrets.token_hex(8)
        self._adopted_at: dict[str, float] = {}
        #: When the database last answered a call, by the monotonic clock.
        self.answered_at = -math.inf
        ours = {**options(dsn), "row_factory": dict_row}
        # One each to claim, renew, append and stream, which never wait for a row, two for the patient writers,
        # and two for single calls.
        self._pool: AsyncConnectionPool[psycopg.AsyncConnection[DictRow]] = AsyncConnectionPool(
            dsn, min_size=1, max_size=8, kwargs=ours, **_pooling(timeout=2, configure=configure)
        )
        self._sessions = Sessions(self._pool)
        self._may_wait = asyncio.Semaphore(2)

        # Users' transactions get connections of their own, so that they can never starve a renewal.
        most = min(concurrency, 10)
        self.transactions = asyncio.Semaphore(most)
        theirs: dict[str, Any] = {"min_size": 0, "kwargs": options(dsn)}
        self.async_transactions: AsyncConnectionPool[Any] = AsyncConnectionPool(
            dsn, connection_class=_isolation.AsyncLent, max_size=most, **theirs, **_pooling(timeout=2)
        )
        # The semaphore is its only limit: a cancelled thread may never return its connection, which has been cut off.
        self.sync_transactions: ConnectionPool[Any] = ConnectionPool(
            dsn, connection_class=_isolation.Lent, max_size=sys.maxsize, **theirs, **_pooling(2, _forks.withhold)
        )
        self.client = AsyncClient(self.async_transactions)

    async def open(self, schedules: Sequence[Query] = ()) -> None:
        # Not through the pool, which would hide a bad DSN behind a timeout.
        async with await psycopg.AsyncConnection.connect(self._dsn, **options(self._dsn)) as conn:
            await schema.check_async(conn)
            for schedule in schedules:
                try:
                    async with conn.transaction():
                        # Under a stricter default, all but one of the workers that start together would fail.
                        await conn.execute("set transaction isolation level read committed")
                        await conn.execute(schedule.sql, schedule.arguments)
                except psycopg.Error as error:
                    raise explained(error, conn) from None
        await self._pool.open()
        await self.async_transactions.open()
        _forks.serving.add(self)

    async def close(self) -> None:
        _forks.serving.discard(self)
        await self.client.close()
        await self._sessions.return_all()
        await self._pool.close(timeout=1)
        await self.async_transactions.close(timeout=1)
        self.sync_transactions.close(timeout=0.1)

    async def claim(self, ask: Ask) -> Timed:
        code = None
        if (now := time.monotonic()) > self._adopted_at.get(ask.queue, -math.inf) + _ADOPT_SECONDS:
            code, self._adopted_at[ask.queue] = self.code, now
        return await self._timed(_CLAIM, ask.arguments(self._durable_claims, code))

    async def tick(self, queues: list[str]) -> None:
        await self.call("select noeta.tick(queue) from unnest(%s::text[]) queue", (queues,))

    async def leave(self) -> None:
        await self.call("select noeta.leave(%s)", (self.code,))

    async def next_due(self, queues: list[str], kinds: list[str]) -> dict[str, float]:
        """Return the seconds until something is claimable, for each queue in which anything will be."""
        rows = await self.call(_NEXT_DUE, (kinds, json.dumps({"protocol": PROTOCOL, "code": self.code}), queues))
        return {row["queue"]: row["seconds"] for row in rows if row["seconds"] is not None}

    async def renew(self, task_ids: list[str], epochs: list[int], lease: float) -> Timed:
        return await self._timed(_RENEW, (task_ids, epochs, timedelta(seconds=lease)))

    async def append_many(self, appends: list[str], patient: bool) -> list[Row]:
        return await self.call(_APPEND_MANY, (f"[{','.join(appends)}]", patient))

    async def append(self, append: str) -> Row:
        async with self._may_wait:
            return (await self.call(_APPEND_BRIEFLY, (append, "5ms")))[0]

    async def take(self, task_id: str, epoch: int, after_seq: int, patient: bool) -> Row:
        async with self._may_wait:
            return (await self.call(_TAKE, (task_id, "200ms" if patient else "5ms", epoch, after_seq)))[0]

    async def read(self, query: str, arguments: Sequence[Any]) -> list[Row]:
        async with self._may_wait:
            return await self.call(query, arguments)

    async def stream(self, chunks: str) -> None:
        await self.call("select count(*) from noeta.stream(%s::jsonb)", (chunks,))

    async def sweep(self) -> None:
        async with self._may_wait:
            await self.call("select noeta.sweep()")

    async def check_schema(self) -> None:
        await self._sessions.return_all()  # Now and then, so that none outlives the pool's limit.
        async with self._may_wait, self._pool.connection() as conn:
            await schema.check_async(conn)

    async def notify(self, channel: str, payload: str) -> None:
        async with self._may_wait:
            await self.call("select pg_notify(%s, %s)", (channel, payload))

    async def call(self, query: str, arguments: Sequence[Any] | None = None) -> list[Row]:
        return (await self._timed(query, arguments))[0]

    async def reconnect(self) -> None:
        """Replace every connection. When one finds its server gone or demoted, the others would too, one by one."""
        await self._sessions.return_all()
        await self._pool.drain()
        await self.async_transactions.drain()
        self.sync_transactions.drain()

    async def _timed(self, query: str, arguments: Sequence[Any] | None) -> Timed:
        session = await self._sessions.take()
        try:
            asked_at = time.monotonic()
            rows = await session.call(query, arguments)
            self.answered_at = time.monotonic()
            return rows, asked_at
        except psycopg.Error as error:
            if isinstance(error, FeatureNotSupported | InvalidSqlStatementName):
                await session.conn.close()  # A migration has changed a prepared statement's result, or it is gone.
            raise refusal(error) from None
        finally:
            # Even after a success: an idle worker only reads, and would never be refused.
            if session.conn.broken or is_read_only(session.conn):
                await self.reconnect()
            await self._sessions.give(session)


def refusal(error: psycopg.Error) -> Exception:
    """Return the kernel's exception for a database error that is one of its refusals, or else the error."""
    return _refusal(error.sqlstate, error.diag.message_primary) or error


def options(dsn: str) -> dict[str, Any]:
    given = parse(dsn)
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in given}
    # No prepared statements until it is known that no transaction pooler would lose them.
    return {**defaults, "client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}


async def _withhold(conn: psycopg.AsyncConnection[Any]) -> None:
    _forks.withhold(conn)


def _pooling(timeout: float, configure: Callable[[Any], object] = _withhold) -> dict[str, Any]:
    # The pool gives up soon, because its own retries would back off for minutes. Each caller asks again.
    return {"open": False, "timeout": timeout, "reconnect_timeout": timeout / 2, "configure": configure}
