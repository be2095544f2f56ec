"""Wait for a condition, never for a time."""

import asyncio
import inspect
import time

from psycopg.rows import scalar_row

POLL_SECONDS = 0.01


def until(condition, timeout=20):
    """Call `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still {value!r} after {timeout} s"
        time.sleep(POLL_SECONDS)
    assert not inspect.isawaitable(value), "an asynchronous condition needs until_async"
    return value


async def until_async(condition, timeout=20):
    """`until`, with the event loop running meanwhile. `condition` may be synchronous or asynchronous."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"the condition is still {value!r} after {timeout} s"
        await asyncio.sleep(POLL_SECONDS)


def until_blocked(observer, blocked, timeout=20):
    """Wait until `blocked`, a connection or a backend's pid, is waiting for a lock. Return the pids in its way.

    `observer` is any other connection, and may be the one that holds the lock.
    """
    __tracebackhide__ = True
    pid = blocked if isinstance(blocked, int) else blocked.info.backend_pid
    with observer.cursor(row_factory=scalar_row) as cursor:
        return until(lambda: cursor.execute("select pg_blocking_pids(%s)", [pid]).fetchone(), timeout)
