"""Gathers appends into batches, without delaying a lone one."""

import asyncio
from collections import deque
from functools import cached_property

import psycopg

from noeta_pg.errors import KernelError, _refusal
from noeta_pg.worker._kernel import Kernel, Row

_MAX_APPENDS = 200
#: No batch of several appends is larger than this.
MAX_CHARACTERS = 1_000_000


class Busy(Exception):
    """Another transaction has a row that the append needs."""


class Ticket:
    """An append in a writer's hands. Its outcome is kept even if whoever awaited `answered` was cancelled."""

    __slots__ = ("_is_settled", "_refusal", "answered", "append", "row")

    def __init__(self, append: str, answered: asyncio.Future[None]) -> None:
        self.append = append
        self.answered = answered
        #: The reply, if the append is known to have been made.
        self.row: Row | None = None
        self._refusal: Exception | None = None
        self._is_settled = False

    def settle(self, row: Row | None) -> None:
        self._is_settled = True
        if row is None or (code := row["error_code"]) is None:
            self.row = row
        else:
            self._refusal = Busy() if code == "55P03" else _refusal(code, row["error"])
        if not self.answered.done():
            self.answered.set_result(None)

    async def outcome(self) -> Row | None:
        """Return the reply, or raise the refusal. None means that the append must be tried again, by itself."""
        if not self._is_settled:
            self.answered = asyncio.get_running_loop().create_future()
            await self.answered
        if self._refusal:
            raise self._refusal
        return self.row


class Writer:
    """One batch is in flight at a time, and the next is whatever has arrived meanwhile.

    A patient writer gets appends that found a row locked, so that they hold up no others.
    """

    def __init__(self, kernel: Kernel, patient: bool) -> None:
        self._kernel = kernel
        self._patient = patient
        self._queue: deque[Ticket] = deque()
        self._arrived = asyncio.Event()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def submit(self, append: str) -> Ticket:
        if not self._queue:
            self._arrived.set()
        self._queue.append(ticket := Ticket(append, self._loop.create_future()))
        return ticket

    async def append(self, append: str) -> Row | None:
        return await self.submit(append).outcome()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            while self._queue:
                await self._write(self._next_batch())
            self._arrived.clear()

    def _next_batch(self) -> list[Ticket]:
        queue = self._queue
        batch = [queue.popleft()]
        size = len(batch[0].append)
        while queue and len(batch) < _MAX_APPENDS and (size := size + len(queue[0].append)) < MAX_CHARACTERS:
            batch.append(queue.popleft())
        return batch

    async def _write(self, batch: list[Ticket]) -> None:
        rows: list[Row] | list[None]
        try:
            rows = await self._kernel.append_many([ticket.append for ticket in batch], self._patient)
        except (psycopg.Error, KernelError):
            rows = [None] * len(batch)
        for ticket, row in zip(batch, rows, strict=True):
            ticket.settle(row)
