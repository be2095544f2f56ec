"""1 and 32 senders, each with a connection and a commit a signal, while a worker takes what they send."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

SIGNALS = 4800


def senders(rig):
    def send(ids):
        with psycopg.connect(rig.dsn, autocommit=True) as conn:
            for task_id in ids:
                conn.execute("select noeta.signal(%s, 'go', '0')", [task_id])

    def rate(ids, count):
        since = time.monotonic()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(send, [ids[first::count] for first in range(count)]))
        return SIGNALS / (time.monotonic() - since)

    figures = {}
    with rig.workers():
        for count in (1, 32):
            figures[f"signals/s, {count} to distinct tasks"] = rate(ids := rig.sleepers(SIGNALS), count)
            rig.until(ids, "ended")
            rig.until(one := rig.start("veteran", 1, input=0), "waiting")
            figures[f"signals/s, {count} to a single task"] = rate(one * SIGNALS, count)
            rig.until(one, "waiting")
            assert rig.client.task(one[0]).inbox_read_seq == SIGNALS
    return figures
