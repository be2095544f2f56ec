"""Gathers appends into batches, without delaying a lone one."""

import asyncio
from collections import deque

import psycopg

from noeta_pg.errors import KernelError, _refusal
from noeta_pg.worker._kernel import Kernel, Row

_MAX_APPENDS = 200
_MAX_CHARACTERS = 1_000_000


class Busy(Exception):
    """Another transaction has a row that the append needs."""


class Writer:
    """One batch is in flight at a time, and the next is whatever has arrived meanwhile.

    A worker has two. The patient one gets the appends that found a row locked, so that they hold up no others.
    """

    def __init__(self, kernel: Kernel, patient: bool) -> None:
        self._kernel = kernel
        self._patient = patient
        self._queue: deque[tuple[str, asyncio.Future[Row | None]]] = deque()
        self._arrived = asyncio.Event()

    def append(self, append: str) -> asyncio.Future[Row | None]:
        """Queue an append. None for a result means that it must be tried again, by itself."""
        reply: asyncio.Future[Row | None] = asyncio.get_running_loop().create_future()
        self._queue.append((append, reply))
        self._arrived.set()
        return reply

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._queue:
                await self._write(self._next_batch())

    def _next_batch(self) -> list[tuple[str, asyncio.Future[Row | None]]]:
        batch = [self._queue.popleft()]
        size = len(batch[0][0])
        while self._queue and len(batch) < _MAX_APPENDS and (size := size + len(self._queue[0][0])) < _MAX_CHARACTERS:
            batch.append(self._queue.popleft())
        return batch

    async def _write(self, batch: list[tuple[str, asyncio.Future[Row | None]]]) -> None:
        rows: list[Row] | list[None]
        try:
            rows = await self._kernel.append_many([append for append, _ in batch], self._patient)
        except (psycopg.Error, KernelError):
            rows = [None] * len(batch)

        for (_, reply), row in zip(batch, rows, strict=True):
            if reply.cancelled():
                continue
            if row is None or row["error_code"] is None:
                reply.set_result(row)
            elif row["error_code"] == "55P03":
                reply.set_exception(Busy())
            elif refusal := _refusal(row["error_code"], row["error"]):
                reply.set_exception(refusal)
            else:
                reply.set_result(None)
