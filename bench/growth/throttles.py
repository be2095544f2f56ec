"""One throttle's key under load: calls from SQL, and workflows that wait for their turns."""

import bisect
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

CALLERS = 16
SECONDS = 5
RATE = 1000
TASKS = 10_000


def throttles(rig):
    def calls(key):
        made, stop_at = 0, time.monotonic() + SECONDS
        with psycopg.connect(rig.dsn, autocommit=True) as conn:
            while time.monotonic() < stop_at:
                conn.execute("select noeta.throttle(%s, %s)", [key, RATE], prepare=True)
                made += 1
        return made

    def rate(keys):
        with ThreadPoolExecutor(CALLERS) as threads:
            return sum(threads.map(calls, keys)) / SECONDS

    figures = {
        f"calls/s on one key, from {CALLERS} connections": rate(["one"] * CALLERS),
        "calls/s, each connection on a key of its own": rate(map(str, range(CALLERS))),
    }
    with rig.db.transaction():
        query = "select noeta.start('throttled', %s) from generate_series(1, %s)"
        ids = [row[0] for row in rig.db.execute(query, [str(RATE), TASKS])]
    with rig.workers(2):
        rig.until(ids, "ended")
    query = "select result::float8 from noeta.tasks where kind = 'throttled' order by 1"
    times = [row[0] for row in rig.db.execute(query)]
    return figures | {
        f"workflows/s under a limit of {RATE:,}, on two workers": TASKS / (times[-1] - times[0]),
        "the most that went on in any one second": max(bisect.bisect(times, at + 1) - n for n, at in enumerate(times)),
    }
