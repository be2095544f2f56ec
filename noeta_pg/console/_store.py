"""The console's way to the database. All its viewers share one listening connection."""

import asyncio
import contextlib
import math
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from datetime import timedelta

import anyio
import psycopg

from noeta_pg.client import AsyncClient
from noeta_pg.client._arguments import text
from noeta_pg.client._async import Alarm, run
from noeta_pg.client._following import TTL_SECONDS, WATCH
from noeta_pg.client._loops import PerLoop
from noeta_pg.client._plan import Plan, Query, T
from noeta_pg.errors import NoetaError

_POLL_SECONDS = 2.0
_PAUSE_SECONDS = 0.05
_REQUESTS_PAUSE_SECONDS = 0.5
_MAX_SHARED = 256


@dataclass
class _Shared:
    value: str = ""
    began: float = -math.inf
    took: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Store(AsyncClient):
    def __init__(self, dsn: str | None, listen_dsn: str | None) -> None:
        super().__init__(dsn, listen_dsn=listen_dsn)
        self._shared = PerLoop(lambda: OrderedDict[tuple[object, ...], _Shared]())

    async def read(self, plan: Plan[T]) -> T:
        # A viewer who leaves cancels their stream, and to cancel a query midway would cost the connection.
        with anyio.CancelScope(shield=True):
            async with self._connection() as conn:
                result = await run(plan, conn, own=False, tenant=self._tenant)
        return result

    async def survey(self, plan: Plan[T]) -> T:
        """For reads of many rows. Postgres would compile their queries, which takes longer than to run them."""
        with anyio.CancelScope(shield=True):
            async with self._connection() as conn, conn.transaction():
                await conn.execute("set local jit = off", prepare=False)
                result = await run(plan, conn, own=False, tenant=self._tenant)
        return result

    async def transact(self, plan: Plan[T]) -> T:
        """Run a plan's statements all or none. Each sees what was committed while the one before waited for a lock."""
        async with self._connection() as conn, conn.transaction():
            await conn.execute("set transaction isolation level read committed", prepare=False)
            return await run(plan, conn, own=False, tenant=self._tenant)

    async def value(self, query: str, *arguments: object) -> str:
        return await self.read(_value(query, arguments))

    async def recent_value(self, query: str, *arguments: object) -> str:
        """For a query that reads every task: it gets a twentieth of one connection's time, however many ask."""
        async with (shared := self._share(query, *arguments)).lock:
            if time.monotonic() > shared.began + max(1, 20 * shared.took):
                await self._read_into(shared, query, *arguments)
            return shared.value

    async def fresh_value(self, query: str, *arguments: object) -> str:
        """Never older than the call. It rests between reads, and all who ask meanwhile share the next one."""
        asked = time.monotonic()
        async with (shared := self._share(query, *arguments)).lock:
            if shared.began <= asked:
                rest = min(max(0.1, 5 * shared.took), 5)
                await asyncio.sleep(max(0, shared.began + rest - time.monotonic()))
                await self._read_into(shared, query, *arguments)
            return shared.value

    def _share(self, query: str, *arguments: object) -> _Shared:
        """Only viewers of one tenant share a value. Those of the tenants that asked last are kept."""
        values, key = self._shared(), (self._tenant, query, *arguments)
        values[key] = shared = values.pop(key, None) or _Shared()
        if len(values) > _MAX_SHARED:
            values.popitem(last=False)
        return shared

    async def _read_into(self, shared: _Shared, query: str, *arguments: object) -> None:
        began = time.monotonic()
        shared.value = await self.survey(_value(query, arguments))
        shared.began, shared.took = began, time.monotonic() - began

    async def changes(
        self, task_id: str | None = None, *, requests: bool = False, also: anyio.Event | None = None
    ) -> AsyncGenerator[None, None]:
        """Yield at once, when a task's log or the open requests may have changed, and every two seconds besides."""
        alarm, renew_at = Alarm(), -math.inf
        seldom = _Throttle(alarm.ring, _REQUESTS_PAUSE_SECONDS)
        wakes: dict[str, Callable[[], None]] = {}

        if waiter := also and asyncio.create_task(also.wait()):
            waiter.add_done_callback(lambda _: alarm.ring())

        def hear(channel: str, wake: Callable[[], None]) -> None:
            wakes[channel] = wake
            self._listener.add(channel, wake)

        try:
            while True:
                if time.monotonic() >= renew_at:
                    # If this fails, the reader finds out why. Until it succeeds, polling does the job.
                    with contextlib.suppress(psycopg.Error, NoetaError):
                        if requests:
                            hear(await self.value("select noeta.request_channel()"), seldom.ring)
                        if task_id is not None:
                            ttl = timedelta(seconds=TTL_SECONDS)
                            hear(await self.value(WATCH, text("task_id", task_id), ttl), alarm.ring)
                        renew_at = time.monotonic() + TTL_SECONDS / 3
                yield
                await asyncio.sleep(_PAUSE_SECONDS)
                await alarm.sleep(min(_POLL_SECONDS, max(renew_at - time.monotonic(), 1)))
        finally:
            if waiter:
                waiter.cancel()
            for channel, wake in wakes.items():
                self._listener.remove(channel, wake)


class _Throttle:
    """Passes on rings from another thread: the first at once, and all that come within a pause as one, after it."""

    def __init__(self, wake: Callable[[], None], pause: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._wake = wake
        self._pause = pause
        self._not_before = 0.0
        self._due = False

    def ring(self) -> None:
        if not self._due:
            self._due = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._loop.call_at, self._not_before, self._pass_on)

    def _pass_on(self) -> None:
        self._not_before, self._due = self._loop.time() + self._pause, False
        self._wake()


def _value(query: str, arguments: tuple[object, ...]) -> Plan[str]:
    [row] = yield Query(query, arguments)
    return str(*row.values())
