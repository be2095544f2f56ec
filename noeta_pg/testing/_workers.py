"""Workers on a thread of their own, so that a test needs no event loop, and may block the one that it has."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from noeta_pg._app import App
from noeta_pg.worker import Worker

#: No move of the clock outruns it, so a claim that is kept through a wait stays kept.
LEASE = timedelta(days=91 * 365)

_STOP_SECONDS = 15


@contextmanager
def in_background(app: App, dsn: str, queues: Sequence[str], clock: Callable[[], datetime]) -> Iterator[Future[None]]:
    """Run a worker for each queue. The future is done only if one of them has broken down."""
    workers = [Worker(app, dsn, queue=queue, lease=LEASE.total_seconds(), poll=0.5, grace=0) for queue in queues]
    for worker in workers:
        worker._host.clock = clock
    loop = asyncio.new_event_loop()
    ended: Future[None] = Future()

    async def serve() -> None:
        try:
            await asyncio.gather(*(worker.run() for worker in workers))
        except BaseException as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    threading.Thread(target=run, name="noeta-pg sandbox", daemon=True).start()
    try:
        yield ended
    finally:
        with suppress(RuntimeError):  # The loop has closed.
            for worker in workers:
                loop.call_soon_threadsafe(worker.stop)
        wait([ended], _STOP_SECONDS)  # Bounded, since a step may be blocking the loop.
