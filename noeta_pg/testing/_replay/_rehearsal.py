"""Replays logs on a thread of its own, so that code which never yields cannot hang the caller."""

import asyncio
import ctypes
import queue
import threading
from concurrent.futures import Future
from typing import Any

from noeta_pg.testing._replay._logs import Log
from noeta_pg.workflow import Workflow

# For a replay that has timed out to unwind, before its thread is given up.
_GRACE_SECONDS = 0.5

_Job = tuple[Workflow[Any, Any], Log, float, Future[str | None]]


class TimedOut(Exception):
    pass


class Rehearsal:
    """All replays share an event loop, as they do in a worker."""

    _thread: threading.Thread | None = None

    def misfit(self, workflow: Workflow[Any, Any], log: Log, seconds: float) -> str | None:
        if self._thread is None:
            self._jobs = queue.SimpleQueue[_Job | None]()
            self._thread = threading.Thread(target=_serve, args=[self._jobs], name="noeta-pg replay", daemon=True)
            self._thread.start()
        outcome = Future[str | None]()
        self._jobs.put((workflow, log, seconds, outcome))
        try:
            outcome.exception(min(seconds + _GRACE_SECONDS, threading.TIMEOUT_MAX))
        except TimeoutError:
            # This ends a loop in Python, which would slow all that follows. A blocked call is left where it is.
            ident = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
            self.close()
            raise TimedOut from None
        return outcome.result()

    def close(self) -> None:
        if self._thread:
            self._jobs.put(None)
            self._thread = None


def _serve(jobs: queue.SimpleQueue[_Job | None]) -> None:
    with asyncio.Runner() as runner:
        while job := jobs.get():
            runner.run(_replay(*job))


async def _replay(workflow: Workflow[Any, Any], log: Log, seconds: float, outcome: Future[str | None]) -> None:
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            misfit = await workflow._misfit(log, log.events)
    except BaseException as error:
        outcome.set_exception(TimedOut() if limit.expired() else RuntimeError(f"its replay raised {error!r}"))
    else:
        outcome.set_result(misfit)
