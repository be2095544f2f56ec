"""The console's way to the database. All its viewers share one listening connection."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator
from datetime import timedelta

import psycopg

from noeta_pg.client import AsyncClient
from noeta_pg.client._arguments import text
from noeta_pg.client._async import Alarm, run
from noeta_pg.client._following import TTL_SECONDS, WATCH
from noeta_pg.client._plan import Plan, Query, T
from noeta_pg.errors import NoetaError

_POLL_SECONDS = 2.0
_PAUSE_SECONDS = 0.05


class Store(AsyncClient):
    def __init__(self, dsn: str | None, listen_dsn: str | None) -> None:
        super().__init__(dsn, listen_dsn=listen_dsn)
        self._shared: dict[str, tuple[float, str]] = {}
        self._sharing = asyncio.Lock()

    async def read(self, plan: Plan[T]) -> T:
        async with self._connection() as conn:
            return await run(plan, conn)

    async def value(self, query: str, *arguments: object) -> str:
        return await self.read(_value(query, arguments))

    async def shared_value(self, query: str) -> str:
        """For a query that reads every task: it gets a twentieth of one connection's time, however many ask."""
        async with self._sharing:
            fresh_until, value = self._shared.get(query, (-math.inf, ""))
            if (began := time.monotonic()) > fresh_until:
                value = await self.value(query)
                self._shared[query] = began + max(1, 20 * (time.monotonic() - began)), value
            return value

    async def changes(self, task_id: str | None = None, *, requests: bool = False) -> AsyncGenerator[None, None]:
        """Yield at once, when a task's log or the open requests may have changed, and every two seconds besides."""
        alarm, channels, renew_at = Alarm(), set[str](), -math.inf
        try:
            while True:
                if time.monotonic() >= renew_at:
                    # If this fails, the reader finds out why. Until it succeeds, polling does the job.
                    with contextlib.suppress(psycopg.Error, NoetaError):
                        if requests:
                            self._hear(await self.value("select noeta.request_channel()"), alarm, channels)
                        if task_id is not None:
                            ttl = timedelta(seconds=TTL_SECONDS)
                            self._hear(await self.value(WATCH, text("task_id", task_id), ttl), alarm, channels)
                        renew_at = time.monotonic() + TTL_SECONDS / 3
                yield
                await asyncio.sleep(_PAUSE_SECONDS)
                await alarm.sleep(_POLL_SECONDS)
        finally:
            for channel in channels:
                self._listener.remove(channel, alarm.ring)

    def _hear(self, channel: str, alarm: Alarm, channels: set[str]) -> None:
        channels.add(channel)
        self._listener.add(channel, alarm.ring)


def _value(query: str, arguments: tuple[object, ...]) -> Plan[str]:
    [row] = yield Query(query, arguments)
    return str(*row.values())
