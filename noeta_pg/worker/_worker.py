"""Starts and stops the worker's parts."""

import asyncio
import contextlib
import math
import os
import random
import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import psycopg

from noeta_pg._dsn import resolve
from noeta_pg._handler import Handler
from noeta_pg._repeatable import is_repeatable
from noeta_pg.errors import InvalidArgument, NoetaError
from noeta_pg.worker._claimer import Claimer
from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import Kernel, Row
from noeta_pg.worker._leases import Leases
from noeta_pg.worker._listener import Listener
from noeta_pg.worker._rota import Rota
from noeta_pg.worker._run import Run
from noeta_pg.worker._signals import Signal, Signals, log
from noeta_pg.worker._slots import Slots
from noeta_pg.worker._streamer import Streamer
from noeta_pg.worker._timing import wait_for
from noeta_pg.worker._writer import Writer

_SWEEP_SECONDS = 15
# The most of its time that a worker spends sweeping, which is slow while an old snapshot keeps dead rows.
_SWEEP_SHARE = 0.01
_RELEASE_SECONDS = 5


class _HasHandlers(Protocol):
    @property
    def handlers(self) -> Mapping[str, Handler[Any]]: ...


class Worker:
    """Runs an app's tasks on one asyncio loop: `await worker.run()`, or `async with worker:` in the background.

    `queue` may be a list, whose queues take turns. Times are in seconds. `poll` is the longest that it goes without
    looking for work. `grace` is how long `stop` lets running steps finish. `listen_dsn` is a direct connection for
    LISTEN, when `dsn` goes through a pooler.
    """

    def __init__(
        self,
        app: _HasHandlers,
        dsn: str | None = None,
        *,
        queue: str | Sequence[str] = "default",
        concurrency: int = 16,
        lease: float = 30.0,
        poll: float = 2.0,
        grace: float = 10.0,
        listen: bool = True,
        listen_dsn: str | None = None,
        name: str | None = None,
        on_signal: Callable[[Signal], object] | None = None,
    ) -> None:
        found = resolve(dsn)
        if found is None:
            raise NoetaError("No database: pass a DSN, or set NOETA_DSN or libpq's PG* variables.")
        if not app.handlers:
            raise InvalidArgument("the app has no workflows or other handlers")
        queues = [queue] if isinstance(queue, str) else list(dict.fromkeys(queue))
        if not (queues and all(isinstance(each, str) and each for each in queues)):
            raise InvalidArgument(f"queue must be a name, or a list of one or more, not {queue!r}")
        for setting, value in {"concurrency": concurrency, "lease": lease, "poll": poll}.items():
            if not 0 < value < math.inf:
                raise InvalidArgument(f"{setting} must be more than 0, not {value}")

        #: The holder that `noeta.tasks` shows.
        self.name = name or f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._handlers = dict(app.handlers)
        self._schedules = list(getattr(app, "_schedules", {}).values())
        self._poll = poll
        self._grace = grace
        self._started = asyncio.Event()
        self._stopping = asyncio.Event()
        self._hurry = asyncio.Event()
        self._listening = False
        self._runs: set[Run] = set()

        kernel = Kernel(found, concurrency, not all(is_repeatable(each.step) for each in self._handlers.values()))
        writers = Writer(kernel, patient=False), Writer(kernel, patient=True)
        self._host = host = Host(kernel, *writers, Streamer(kernel), Signals(on_signal), lease)
        self._slots = Slots(concurrency)
        self._leases = Leases(host)
        kinds = list(self._handlers)
        self._rota = rota = Rota(queues, kinds)
        self._claimer = Claimer(host, self._slots, rota, self.name, queues, kinds, poll, self._start)
        self._listener = listen and Listener(
            host, rota, listen_dsn or found, self.name, queues, self._claimer.hint, self._leases.hint, self._on_listener
        )

    @property
    def counters(self) -> Counter[str]:
        """How often each reliability signal has occurred."""
        return self._host.signals.counters

    def health(self) -> dict[str, Any]:
        """Return how the worker is doing, as JSON data. Any thread may ask.

        It is `ok` if the database has answered lately, which a blocked event loop also prevents.
        """
        silence = time.monotonic() - self._host.kernel.answered_at
        return {
            "ok": silence < max(self._host.lease, 3 * self._poll) and not self._stopping.is_set(),
            "stopping": self._stopping.is_set(),
            "listening": self._listening,
            "running": len(self._runs),
            "counters": dict(self.counters),
        }

    async def run(self) -> None:
        """Serve until `stop`. An unreachable database raises only at the start; a schema that does not suit, always."""
        if self._started.is_set():
            raise RuntimeError("a worker runs once: make a new one")
        await self._host.kernel.open(self._schedules)
        self._on_listener(up=False)
        claiming = asyncio.create_task(self._claimer.run())
        host, leases = self._host, self._leases
        loops = [host.writer.run(), host.patient_writer.run(), host.locked.writer.run()]
        loops += [host.streamer.run(), self._sweep()]
        parts = [asyncio.create_task(loop) for loop in (*loops, leases.renew_for_ever(), leases.expire_for_ever())]
        if self._listener:
            parts.append(asyncio.create_task(self._listener.run()))
        parts.append(asyncio.create_task(self._until_stopped()))
        self._started.set()
        log.info("worker %s serves %s", self.name, ", ".join(self._handlers))

        try:
            done, _ = await asyncio.wait([claiming, *parts], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            log.info("worker %s is stopping, and gives running steps up to %g s", self.name, self._grace)
            await self._drain()
        finally:
            await self._release_all(claiming)
            leftovers = [run.task for run in self._runs]
            for task in leftovers:
                task.cancel()
            await _end_all({claiming, *parts})
            if leftovers := [*leftovers, *self._host.background]:
                await asyncio.wait(leftovers, timeout=_RELEASE_SECONDS)
            await self._host.kernel.close()

    def stop(self) -> None:
        """Stop claiming, let running steps finish within `grace`, and release the rest. Twice cuts the grace short."""
        (self._hurry if self._stopping.is_set() else self._stopping).set()
        self._rota.stop()
        self._claimer.stop()

    async def __aenter__(self) -> Self:
        self._running = asyncio.create_task(self.run())
        started = asyncio.create_task(self._started.wait())
        try:
            await asyncio.wait([self._running, started], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._running.cancel()
            raise
        finally:
            started.cancel()
        if self._running.done():
            self._running.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._stopping.is_set():
            self.stop()
        await self._running

    def _start(self, rows: list[Row], asked_at: float) -> list[Run]:
        host, finished = self._host, self._finished
        runs = [Run(host, self._handlers[row["kind"]], self._slots, row, asked_at, finished) for row in rows]
        self._leases.add([run.lease for run in runs])
        for run, row in zip(runs, rows, strict=True):
            if row["seals"]:
                self._host.signals.emit(
                    "seal", row["task_id"], f"{row['seals']} lost attempt(s) since it last waited or finished a step"
                )
            self._runs.add(run)
        self._rota.has_tasks(True)
        return runs

    def _finished(self, run: Run) -> None:
        self._runs.discard(run)
        self._rota.has_tasks(bool(self._runs))
        self._leases.remove(run.lease)

    def _on_listener(self, up: bool) -> None:
        self._listening = up
        self._leases.period = min(self._host.lease / 3, math.inf if up else self._poll)
        # Whatever was sent while nobody listened is lost, so look now.
        self._leases.poll_all()
        self._claimer.hint()

    async def _sweep(self) -> None:
        sweep_at = 0.0
        while True:
            await asyncio.sleep(_SWEEP_SECONDS * random.uniform(0.5, 1.5))
            with contextlib.suppress(psycopg.Error):
                await self._host.kernel.check_schema()  # A breaking migration stops the workers that it breaks.
                if (began := time.monotonic()) >= sweep_at:
                    try:
                        await self._host.kernel.sweep()
                    finally:
                        sweep_at = began + (time.monotonic() - began) / _SWEEP_SHARE

    async def _until_stopped(self) -> None:
        await self._stopping.wait()

    def _is_busy(self) -> bool:
        """A task that waits for a locked row has no slot, and yet has work to finish."""
        return self._slots.free < self._slots.count or not all(run.is_idle for run in self._runs)

    async def _drain(self) -> None:
        """Tasks go on for half the grace. In the other half they begin nothing, so that few are cut off mid-effect."""
        for _ in range(2):
            deadline = asyncio.get_running_loop().time() + self._grace / 2
            while self._is_busy() and asyncio.get_running_loop().time() < deadline:
                if await wait_for(self._hurry, 0.02):
                    return
            self._host.draining = True

    async def _release_all(self, claiming: asyncio.Task[None]) -> None:
        self._host.draining = True
        self._claimer.stop()
        await asyncio.wait([claiming], timeout=_RELEASE_SECONDS)
        for run in self._runs:
            run.abort()
        with contextlib.suppress(psycopg.Error, NoetaError, TimeoutError):  # Its entry lapses anyway.
            await asyncio.wait_for(self._host.kernel.leave(), 1)
        if self._runs:
            await asyncio.wait([run.task for run in self._runs], timeout=_RELEASE_SECONDS)
        for run in self._runs:
            run.lease.lose("it could not be released before the worker stopped")


async def _end_all(loops: set[asyncio.Task[None]]) -> None:
    """A cancel that coincides with an error can be lost, as in a TaskGroup. The loop would then go on for ever."""
    while loops:
        for loop in loops:
            loop.cancel()
        _, loops = await asyncio.wait(loops, timeout=1)
