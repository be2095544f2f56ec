"""Ten minutes of load, ten more with an old snapshot held open, and then the recovery."""

import os
import time

import psycopg

from bench.growth.rig import BULK

MINUTE = float(os.environ.get("SOAK_MINUTE", 60))
PHASES = {"load": 10, "old snapshot": 10, "recovery": 3}
AHEAD = 4  # Batches that the sender may be ahead of the worker.

_ENDED = "select width_bucket(date_part('epoch', ended_at), %s::float8[]), count(*) from noeta.tasks group by 1"


def soak(rig):
    """Each task starts, waits, is signalled and ends, as fast as the worker can keep up."""
    minutes = [phase for phase, count in PHASES.items() for _ in range(count)]
    started, signalled = [], []
    with rig.workers(), psycopg.connect(rig.dsn, autocommit=True) as old:
        since = time.time()
        for minute, phase in enumerate(minutes, 1):
            if minute == PHASES["load"] + 1:
                old.execute("begin isolation level repeatable read; select 1")
            elif phase == "recovery" and minutes[minute - 2] != phase:
                old.execute("rollback")
            while time.time() < since + minute * MINUTE:
                started.append(rig.start("sleeper", BULK))
                if len(started) > AHEAD:
                    rig.until(started[0][-1:], "waiting")
                    rig.signal_all(started[0])
                    signalled.append(started.pop(0)[-1:])
                if len(signalled) > AHEAD:
                    rig.until(signalled.pop(0), "ended")

    ended = dict(rig.db.execute(_ENDED, [[since + minute * MINUTE for minute in range(len(minutes) + 1)]]))
    return {f"tasks/s, minute {n}, {phase}": ended.get(n, 0) / MINUTE for n, phase in enumerate(minutes, 1)}
