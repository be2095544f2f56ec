"""Decides when to claim, and how many."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

import psycopg

from noeta_pg import _json
from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._slots import Slots
from noeta_pg.worker._timing import backoff, wait_for
from noeta_pg.worker._writer import Busy

_MIN_BATCH, _MAX_BATCH = 32, 200

# A claim and its hand-back cost about as much as ten tasks in them do. So while work streams in from many commits,
# claims are this far apart, and fuller. A lone task, or a chain of them, never waits for that.
_PACE = 0.01
_STREAM = 3

# Every idle worker hears of every task. One that keeps coming too late rests for longer and longer, up to this, so
# that fifty do not race for each task. One that gets a task does not rest.
_MAX_REST = 0.25

# A claim skips locked rows, and their unlocking sends no notification. So each claim is followed by a look at what is
# due, this much later: a busy worker shares one look among many claims.
_LOOK_AGAIN = 0.05


class Claimer:
    def __init__(
        self,
        host: Host,
        slots: Slots,
        name: str,
        queues: list[str],
        kinds: list[str],
        poll: float,
        start: Callable[[list[Row], float], None],
    ) -> None:
        self._host = host
        self._slots = slots
        self._name = name
        self._queues = queues
        self._kinds = kinds
        self._poll = poll
        self._start = start
        self._wake = asyncio.Event()
        # The queues that may have work. Each goes to the back once it has been claimed from, so they take turns.
        self._maybe_work = dict.fromkeys(queues)
        # With a few batches under way, the database works on one while this process works on another.
        self._batch = min(max(slots.count // 3, _MIN_BATCH), _MAX_BATCH)
        # The notifications since the last claim began, and those that it answered.
        self._hints = self._hints_before = 0
        self._claimed_at = 0.0
        self._rests = backoff(0.001, _MAX_REST)
        self._resting_until = 0.0
        self._look_at = 0.0
        self._stopping = False

        # Having met a task that was sealed twice, the worker empties itself until this time, to run it alone.
        self._emptying_until = 0.0
        self._patience = backoff(host.lease, math.inf)

    def hint(self, queue: str | None = None, news: str = "ready") -> None:
        """A queue, or any of them, has a task that is ready or has a new due time."""
        if news == "due":
            self._look_at = min(self._look_at, time.monotonic() + 0.005)
        else:
            self._maybe_work |= dict.fromkeys([queue] if queue else self._queues)
            self._hints += 1
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._slots.changed.set()

    async def run(self) -> None:
        """Claim until stopped. It is never cancelled, since the tasks of a claim in flight would be stranded."""
        fruitless = backoff(0.002, min(self._poll, 0.25))
        failing = None
        while not self._stopping:
            try:
                if not self._has_room():
                    self._slots.changed.clear()
                    await wait_for(self._slots.changed, self._poll)
                elif self._maybe_work and (early := self._too_early_by()) > 0:
                    await asyncio.sleep(early)
                elif self._maybe_work:
                    if await self._claim(next(iter(self._maybe_work))):
                        fruitless = backoff(0.002, min(self._poll, 0.25))
                        self._look_at = min(self._look_at, time.monotonic() + _LOOK_AGAIN)
                    else:
                        self._look_at = min(self._look_at, time.monotonic() + next(fruitless))
                    failing = None
                elif (rest := self._look_at - time.monotonic()) > 0:
                    self._wake.clear()
                    await wait_for(self._wake, rest)
                else:
                    await self._look()
            except psycopg.Error as error:
                if failing is None:
                    failing = backoff(0.05, 1)
                    self._host.signals.emit("database_down", None, error)
                self.hint()
                await asyncio.sleep(next(failing))

    def _has_room(self) -> bool:
        needed = self._slots.count if time.monotonic() < self._emptying_until else 1
        return self._slots.free >= needed

    def _too_early_by(self) -> float:
        paced = self._claimed_at + _PACE if self._hints + self._hints_before >= _STREAM else 0
        return max(paced, self._resting_until) - time.monotonic()

    async def _look(self) -> None:
        self._look_at = time.monotonic() + self._poll
        for queue, seconds in (await self._host.kernel.next_due(self._queues, self._kinds)).items():
            if seconds <= 0:
                self._maybe_work[queue] = None
            else:
                self._look_at = min(self._look_at, time.monotonic() + seconds)

    async def _claim(self, queue: str) -> bool:
        slots = self._slots
        empty = slots.free == slots.count
        asked = slots.take(1 if time.monotonic() < self._emptying_until else self._batch)
        del self._maybe_work[queue]
        self._hints, self._hints_before = 0, self._hints
        rows: list[Row] = []
        try:
            rows, asked_at = await self._host.kernel.claim(self._name, queue, asked, self._host.lease, self._kinds)
        finally:
            slots.give(asked - len(rows))
        if len(rows) == asked:
            self._maybe_work[queue] = None
        else:
            self._claimed_at = asked_at
        if rows:
            self._rests = backoff(0.001, _MAX_REST)
        elif self._hints_before:
            self._resting_until = time.monotonic() + next(self._rests)
        self._emptying_until = 0.0

        suspects = [row for row in rows if row["seals"] >= 2]
        if not suspects:
            self._start(rows, asked_at)
        elif empty:
            await self._run_alone(suspects[0], rows, asked_at)
        else:
            # Bounded, so that a long task does not idle the worker; longer each time, so the suspect gets a turn.
            self._emptying_until = time.monotonic() + next(self._patience)
            await self._release(suspects)
            self._start([row for row in rows if row["seals"] < 2], asked_at)
        return bool(rows)

    async def _run_alone(self, suspect: Row, batch: list[Row], asked_at: float) -> None:
        """The task may be what kills workers. Merely holding a neighbour would get that one sealed too."""
        slots = self._slots
        await self._release([row for row in batch if row is not suspect])
        self._patience = backoff(self._host.lease, math.inf)
        others = slots.take(slots.count)
        self._start([suspect], asked_at)
        while not (slots.free or self._stopping):
            slots.changed.clear()
            await slots.changed.wait()
        slots.give(others)

    async def _release(self, rows: list[Row]) -> None:
        self._slots.give(len(rows))
        self.hint()
        releases = [{"task_id": row["task_id"], "epoch": row["epoch"], "patch": {"release": True}} for row in rows]
        await asyncio.gather(*map(self._release_one, map(_json.dumps, releases)), return_exceptions=True)

    async def _release_one(self, release: str) -> None:
        with contextlib.suppress(Busy):
            if await self._host.writer.append(release):
                return
        await self._host.kernel.append(release)
