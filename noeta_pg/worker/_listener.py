"""Hears the kernel's notifications, and notices when it has stopped hearing them."""

import asyncio
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import sql

from noeta_pg import _forks
from noeta_pg._dsn import cleaned
from noeta_pg._steps import in_thread
from noeta_pg.client._sessions import is_pooled
from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import options
from noeta_pg.worker._rota import Rota
from noeta_pg.worker._timing import backoff, wait_for

# No task has an empty id.
_PROBE = ""
_CHANNELS = "select noeta.worker_channel(%s), queue, noeta.queue_channel(queue) from unnest(%s::text[]) queue"
# The server ends the session of a worker that has frozen or been cut off, which frees its place in the rota.
_TIMEOUTS = "set idle_session_timeout = '30s'; set statement_timeout = 0"


class Listener:
    """A half-open connection, or one to another server, hears nothing and reports no error. So this one counts as up
    only while it hears the probes that it sends itself by way of the pool or, while it stands by, gets answers.
    """

    def __init__(
        self,
        host: Host,
        rota: Rota,
        dsn: str,
        worker: str,
        queues: list[str],
        on_work: Callable[[str, str], None],
        on_delivery: Callable[[str], None],
        on_change: Callable[[bool], None],
    ) -> None:
        self._host = host
        self._rota = rota
        self._dsn = cleaned(dsn)
        self._names = (worker, queues)
        self._on_work = on_work
        self._on_delivery = on_delivery
        self._on_change = on_change
        self._heard = asyncio.Event()
        self._up: bool | None = None
        self._pooled: bool | None = None

    async def run(self) -> None:
        pauses = backoff(0.1, 5)
        while True:
            try:
                await self._listen()
            except* (psycopg.Error, TimeoutError) as errors:
                if self._up:
                    pauses = backoff(0.1, 5)
                if self._up is not False:
                    self._up = False
                    self._host.signals.emit("listener_down", None, f"polling instead: {errors.exceptions[0]}")
                    self._on_change(False)
            await asyncio.sleep(next(pauses))

    async def _listen(self) -> None:
        if self._pooled is None:
            self._pooled = await in_thread(lambda: is_pooled(self._dsn, options(self._dsn)))
        if self._pooled:
            raise psycopg.NotSupportedError("a transaction pooler passes on no notifications: give a direct listen_dsn")

        conn = await psycopg.AsyncConnection.connect(self._dsn, **options(self._dsn))
        _forks.withhold(conn)
        try:
            async with asyncio.timeout(10):
                rows = await (await conn.execute(_CHANNELS, self._names)).fetchall()
                queues, worker_channel = {channel: queue for _, queue, channel in rows}, rows[0][0]
                await conn.execute(_TIMEOUTS)
            listen = sql.SQL("; ").join(
                sql.SQL("listen {}").format(sql.Identifier(c)) for c in (*queues, worker_channel)
            )
            self._rota.connected()
            while True:
                async with asyncio.timeout(10):
                    await conn.execute(listen)
                if self._up:
                    self._on_change(True)
                await self._hear_while_needed(conn, queues, worker_channel)
                async with asyncio.timeout(10):
                    await conn.execute("unlisten *")
                await self._rota.stand_by(conn)
        finally:
            await conn.close()

    async def _hear_while_needed(self, conn: psycopg.AsyncConnection[Any], queues: dict[str, str], own: str) -> None:
        async with asyncio.TaskGroup() as group:
            probing = group.create_task(self._probe_for_ever(own))
            self._rota.changed.clear()
            while not self._up or await self._rota.must_listen(conn):
                hearing = group.create_task(self._hear(conn, queues))
                await self._rota.changed.wait()
                self._rota.changed.clear()
                hearing.cancel()  # What arrives from now on is kept for the next.
                await asyncio.wait([hearing])
            probing.cancel()

    async def _hear(self, conn: psycopg.AsyncConnection[Any], queues: dict[str, str]) -> None:
        async for notice in conn.notifies():
            if notice.channel in queues:
                self._on_work(queues[notice.channel], notice.payload)
            elif notice.payload == _PROBE:
                self._heard.set()
            else:
                self._on_delivery(notice.payload)

    async def _probe_for_ever(self, channel: str) -> None:
        period = min(max(self._host.lease / 3, 3), 10)
        while True:
            if self._up:
                await asyncio.sleep(period)
            self._heard.clear()
            await self._host.kernel.notify(channel, _PROBE)
            if not await wait_for(self._heard, 3):
                raise TimeoutError("notifications do not arrive")
            if not self._up:
                if self._up is False:
                    self._host.signals.emit("listener_up", None, "notifications arrive again")
                self._up = True
                self._on_change(True)
            self._rota.changed.set()
