"""Ten minutes of load, ten more with an old snapshot held open, and then the recovery."""

import os
import statistics
import time

import psycopg

from bench.growth.rig import BULK

MINUTE = float(os.environ.get("SOAK_MINUTE", 60))
_LENGTHS = map(int, os.environ.get("SOAK_PHASES", "10,10,3").split(","))
PHASES = dict(zip(("load", "old snapshot", "recovery"), _LENGTHS, strict=True))
AHEAD = 4  # Batches that the sender may be ahead of the worker.
LONE_TASKS = 40


def soak(rig):
    """Each task starts, waits, is signalled and ends, as fast as the worker can keep up."""
    rates, lone = {}, {}
    with rig.workers(), psycopg.connect(rig.dsn, autocommit=True) as old:
        for phase, minutes in PHASES.items():
            if phase == "old snapshot":
                old.execute("begin isolation level repeatable read; select 1")
            for _ in range(minutes):
                when = f"minute {len(rates) + 1}, {phase}"
                rates[f"tasks/s, {when}"] = _rate(rig)
                lone[f"a lone task, ms, after {when}"] = _lone_ms(rig)
            old.rollback()
    return rates | lone


def _rate(rig):
    """Keep the worker busy for a minute, and let it finish what was begun."""
    started, signalled, count, since = [], [], 0, time.monotonic()
    while (busy := time.monotonic() < since + MINUTE) or started:
        if busy:
            started.append(rig.start("sleeper", BULK))
            count += BULK
        if len(started) > AHEAD or not busy:
            rig.until(started[0][-1:], "waiting")
            rig.signal_all(started[0])
            signalled.append(started.pop(0))
        if len(signalled) > AHEAD:
            rig.until(signalled.pop(0)[-1:], "ended")
    for ids in signalled:
        rig.until(ids, "ended")
    return count / (time.monotonic() - since)


def _lone_ms(rig):
    """The median time from starting a task to its code."""
    ids = []
    for _ in range(LONE_TASKS):
        time.sleep(0.025)
        ids.append(rig.client.start("stopwatch", time.monotonic()))
    rig.until(ids, "ended")
    return statistics.median(rig.client.task(task_id).result for task_id in ids) * 1000
