"""Gets a claim's call through to the kernel, past locked rows, lost replies and a database that is down."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.errors import LockNotAvailable

from noeta_pg import _json
from noeta_pg.errors import ClaimLost, InvalidArgument, LimitExceeded, LogMoved, NoSuchTask, TaskEnded
from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._lease import Lease
from noeta_pg.worker._seat import Seat
from noeta_pg.worker._timing import backoff
from noeta_pg.worker._writer import Busy, Ticket

_FENCED = (ClaimLost, TaskEnded, NoSuchTask)

# Errors that an append's own size or content can cause: bad data, a limit, no memory, statement_timeout, and the
# internal error that Postgres gives for an allocation of over 1 GB.
_OWN_FAULTS = ("22", "54", "53200", "57014", "XX000")
_STRIKES = 3


class Courier:
    """Serves one call. `row` is the task whose row the call most likely waits for, if it has to."""

    def __init__(self, host: Host, lease: Lease, seat: Seat, row: str) -> None:
        self._host = host
        self._lease = lease
        self._seat = seat
        self._row = row
        self._locked_since: float | None = None
        self._in_line = False
        self._failing_since: float | None = None
        self._pauses = backoff(0.02, 1)
        self._strikes = 0

    async def append(self, ticket: Ticket, after_seq: int) -> Row | None:
        """See an append through, exactly once. None means that it was made, but its reply was lost."""
        in_doubt = False
        try:
            while not (row := await self._in_batches(ticket)):
                in_doubt = True
                try:
                    return await self._alone(ticket.append, after_seq)
                except LockNotAvailable:
                    ticket = await self._when_unlocked(ticket.append)
            return row
        except (*_FENCED, LogMoved) as refusal:
            # Whether a hand-back or a lapse ended the claim, there is nothing left to do.
            if in_doubt and (isinstance(refusal, LogMoved) or self._lease.handing_back):
                return None
            raise self._lease.lose(refusal) from None
        finally:
            self._leave_the_line()

    async def take(self, after_seq: int) -> Row:
        lease = self._lease
        try:
            while True:
                lease.require()
                try:
                    patient = self._locked_since is not None
                    return await self._host.kernel.take(lease.task_id, lease.epoch, after_seq, patient)
                except LockNotAvailable:
                    # Takes have a connection each, so an empty append does the waiting, in a batch.
                    await self._in_batches(await self._when_unlocked(self._empty_append(None)))
                except psycopg.Error as error:
                    await self._outlast(error)
        except _FENCED as refusal:
            raise lease.lose(refusal) from None
        except InvalidArgument as refusal:
            raise lease.lose(f"the log is shorter than it was, as after a failover: {refusal}") from None
        finally:
            self._leave_the_line()

    async def read(self, query: str, arguments: Sequence[Any]) -> list[Row]:
        while True:
            self._lease.require()
            try:
                return await self._host.kernel.read(query, arguments)
            except LockNotAvailable:
                raise
            except psycopg.Error as error:
                await self._outlast(error)

    async def _in_batches(self, ticket: Ticket) -> Row | None:
        while True:
            try:
                return await ticket.outcome()
            except Busy:
                pass
            ticket = await self._when_unlocked(ticket.append)

    async def _when_unlocked(self, append: str) -> Ticket:
        """Send an append again that found a row locked: at once the first time, since most locks are brief."""
        host, now = self._host, time.monotonic()
        self._lease.require()
        self._failing_since = None
        if self._locked_since is None:
            self._locked_since = now
            if self._lease.handing_back:  # It will not need its slot again.
                self._seat.stand_aside()
            if not host.locked.is_awaited(self._row):
                return host.patient_writer.submit(append)

        self._seat.stand_aside()
        is_free = await host.locked.wait(self._row, most=min(0.25 + 3 * (now - self._locked_since), 60))
        self._in_line = not is_free
        self._lease.require()
        return host.locked.writer.submit(append)

    def _leave_the_line(self) -> None:
        if self._in_line and self._lease.held:
            self._host.locked.freed(self._row)

    async def _alone(self, append: str, after_seq: int) -> Row:
        while True:
            self._lease.require()
            try:
                return await self._host.kernel.append(append)
            except LockNotAvailable:
                raise
            except psycopg.Error as error:
                if (error.sqlstate or "").startswith(_OWN_FAULTS) and await self._takes_other_appends(after_seq):
                    self._strike(error)
                else:
                    await self._outlast(error)

    async def _takes_other_appends(self, after_seq: int) -> bool:
        """Tell an append that can never succeed from a database that is in trouble."""
        try:
            await self._host.kernel.append(self._empty_append(after_seq))
        except LockNotAvailable:
            raise
        except psycopg.Error:
            return False
        return True

    def _strike(self, error: psycopg.Error) -> None:
        self._strikes += 1
        if self._strikes >= _STRIKES:
            refusal = InvalidArgument if isinstance(error, psycopg.DataError) else LimitExceeded
            cause = error.diag.message_primary or error
            raise refusal(f"task {self._lease.task_id}: the database cannot make this append: {cause}") from None

    async def _outlast(self, error: psycopg.Error) -> None:
        """Pause before another try, unless the database has been failing for a whole lease."""
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - self._failing_since > self._host.lease:
            raise self._lease.lose(error) from None
        await asyncio.sleep(next(self._pauses))

    def _empty_append(self, after_seq: int | None) -> str:
        lease = self._lease
        return _json.dumps({"task_id": lease.task_id, "epoch": lease.epoch, "patch": {"after_seq": after_seq}})
