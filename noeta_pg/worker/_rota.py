"""Decides whether a worker listens.

Postgres wakes every session that listens to anything at each NOTIFY, so fifty idle listeners slow every wake. Of the
idle workers that serve the same queues and kinds, only the holders of two advisory locks listen. The others stand by,
waiting for a lock. A worker that has tasks listens without one, for their sake. All of them poll.
"""

import asyncio
import hashlib
import random
import time
from typing import Any

import psycopg

from noeta_pg import _json
from noeta_pg.worker._kernel import PROTOCOL

_PLACES = 2
# A worker counts as busy once it has had tasks for this long without a break, and as idle once it has had none.
_SETTLE = 0.05

_TAKE_PLACE = "select " + " or ".join(["pg_try_advisory_lock({})"] * _PLACES)
# In short turns, so that no snapshot grows old. They end before log_lock_waits would tell of them, and with no error.
_AWAIT_PLACE = """
do $$ begin
  set local lock_timeout = '900ms';
  perform pg_advisory_lock({});
exception when lock_not_available or query_canceled then
end $$;
"""
_ANSWER_SECONDS = 10


class Rota:
    def __init__(self, queues: list[str], kinds: list[str]) -> None:
        #: Set when `must_listen` has something to do.
        self.changed = asyncio.Event()
        work = _json.dumps(["noeta-pg workers", PROTOCOL, sorted(queues), sorted(kinds)])
        first = int.from_bytes(hashlib.sha256(work.encode()).digest()[:7])
        self._locks = [first + place for place in range(_PLACES)]
        self._has_place = False
        self._busy = self._has_tasks = self._stopping = False
        self._since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def has_tasks(self, has_tasks: bool) -> None:
        if has_tasks != self._has_tasks:
            self._has_tasks, self._since = has_tasks, time.monotonic()
            self._timer = self._timer or asyncio.get_running_loop().call_later(_SETTLE, self._settle)

    def overwhelmed(self) -> None:
        """There may be work that this worker cannot take now, so another should take its place at once."""
        self._set_busy(True)

    def stop(self) -> None:
        self._stopping = True
        self._set_busy(True)

    def connected(self) -> None:
        self._has_place = False

    async def must_listen(self, conn: psycopg.AsyncConnection[Any]) -> bool:
        """Give up a place or try for one, as is fitting. It always sends a statement, which keeps the session alive."""
        self.changed.clear()
        if self._busy:
            self._has_place = False
            await _ask(conn, "select pg_advisory_unlock_all()")
            return True
        self._has_place = await _ask(conn, "select true" if self._has_place else _TAKE_PLACE.format(*self._locks))
        return self._has_place or self._has_tasks or self._busy

    async def stand_by(self, conn: psycopg.AsyncConnection[Any]) -> None:
        """Return once the worker has a place, or has found tasks by polling."""
        while not (self._has_place or self._busy):
            random.shuffle(self._locks)
            await _ask(conn, _AWAIT_PLACE.format(self._locks[0]))
            # The one that it waited for comes first, so that it never has both.
            self._has_place = await _ask(conn, _TAKE_PLACE.format(*self._locks))

    def _settle(self) -> None:
        self._timer = None
        if (left := self._since + _SETTLE - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._settle)
        elif not self._stopping:
            self._set_busy(self._has_tasks)
            if not self._has_place:
                self.changed.set()

    def _set_busy(self, busy: bool) -> None:
        if busy != self._busy:
            self._busy = busy
            self.changed.set()


async def _ask(conn: psycopg.AsyncConnection[Any], statement: str) -> bool:
    async with asyncio.timeout(_ANSWER_SECONDS):
        cursor = await conn.execute(statement)
    return cursor.rowcount == 1 and await cursor.fetchone() == (True,)
