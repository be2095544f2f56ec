"""Decides when to claim, and how many."""

import asyncio
import time
from collections.abc import Callable

import psycopg

from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._looks import Looks
from noeta_pg.worker._picker import Picker
from noeta_pg.worker._rota import Rota
from noeta_pg.worker._run import Run
from noeta_pg.worker._slots import Slots
from noeta_pg.worker._timing import backoff, wait_for

_MIN_BATCH, _MAX_BATCH = 32, 200

# A claim and its hand-back cost about as much as ten tasks in them do. So while work streams in from many commits,
# claims are this far apart, and fuller. A lone task, or a chain of them, never waits for that.
_PACE = 0.01
_STREAM = 3

# Several workers hear of each task. One that keeps coming too late rests for longer and longer, up to this, so that
# they do not race for every one. One that gets a task does not rest.
_MAX_REST = 0.05

# A claim skips locked rows, and their unlocking sends no notification. So the last of a run of claims is followed by a
# look at what is due, this much later.
_LOOK_AGAIN = 0.05

# A claim starts what is scheduled and cancels what has timed out. A worker with no room to claim does so this often.
_TICK = 2


class Claimer:
    def __init__(
        self,
        host: Host,
        slots: Slots,
        rota: Rota,
        name: str,
        queues: list[str],
        kinds: list[str],
        poll: float,
        start: Callable[[list[Row], float], list[Run]],
    ) -> None:
        self._host = host
        self._slots = slots
        self._rota = rota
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
        self._looks = Looks(queues, poll)
        # Between looks that find a task due and claims that do not get it.
        self._retries = backoff(0.002, 0.25)
        self._picker = Picker(host, name, kinds, slots.count)
        self._stopping = False

    def hint(self, queue: str | None = None, news: str = "ready") -> None:
        """A queue, or any of them, has a task that is ready or has a new due time."""
        if queue and news == "due":
            self._looks.soon(queue)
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
        failing = None
        while not self._stopping:
            try:
                # A backlog in one queue must not keep the others from being looked at.
                quiet = [queue for queue in self._queues if queue not in self._maybe_work]
                rest = self._looks.next_at(quiet) - time.monotonic()
                if not self._slots.free:
                    self._slots.changed.clear()
                    if not await wait_for(self._slots.changed, min(self._poll, _TICK)):
                        await self._host.kernel.tick(self._queues)
                elif rest <= 0:
                    await self._look(quiet)
                elif not self._maybe_work:
                    self._wake.clear()
                    await wait_for(self._wake, rest)
                elif (early := self._too_early_by()) > 0:
                    await asyncio.sleep(early)
                else:
                    await self._claim(next(iter(self._maybe_work)))
                    failing = None
            except psycopg.Error as error:
                if failing is None:
                    failing = backoff(0.05, 1)
                    self._host.signals.emit("database_down", None, error)
                self.hint()
                await asyncio.sleep(next(failing))

    def _too_early_by(self) -> float:
        paced = self._claimed_at + _PACE if self._hints + self._hints_before >= _STREAM else 0
        return max(paced, self._resting_until) - time.monotonic()

    async def _look(self, queues: list[str]) -> None:
        self._looks.begin(queues)
        seconds = await self._host.kernel.next_due(queues, self._kinds)
        self._looks.found(seconds)
        self._maybe_work |= dict.fromkeys(queue for queue, left in seconds.items() if left <= 0)

    async def _claim(self, queue: str) -> None:
        wanted = self._slots.take(self._batch)
        del self._maybe_work[queue]
        self._hints, self._hints_before = 0, self._hints
        rows: list[Row] = []
        try:
            rows, asked_at, exhausted = await self._picker.pick(queue, wanted)
        finally:
            self._slots.give(wanted - len(rows))

        if exhausted:
            self._claimed_at = asked_at
        else:
            self._maybe_work[queue] = None
        self._looks.claimed(queue, _LOOK_AGAIN if rows or self._hints_before else next(self._retries))
        if not rows:
            if self._hints_before:
                self._resting_until = time.monotonic() + next(self._rests)
            return

        self._rests, self._retries = backoff(0.001, _MAX_REST), backoff(0.002, 0.25)
        for run, row in zip(self._start(rows, asked_at), rows, strict=True):
            if self._picker.started(run, row):
                run.task.add_done_callback(self._unblocked)
        if not exhausted:
            self._rota.overwhelmed()

    def _unblocked(self, _: object) -> None:
        for queue in self._queues:
            self._looks.soon(queue)
        self._wake.set()
