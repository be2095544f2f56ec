"""A wake of a workflow that restarts at each signal, and of one that loops. Workers run this file's app."""

import os
import statistics
import time

from bench.growth.rig import BULK
from noeta_pg import App

RESTARTS = [int(count) for count in os.environ.get("ENTITY_RESTARTS", "100,100000").split(",")]
ROUNDS = [int(count) for count in os.environ.get("ENTITY_ROUNDS", "100,3000").split(",")]
WAKES = 50

_HAS_COUNTED = """
select status = 'waiting' and (published -> 'count')::int = %s from noeta.tasks where task_id = %s
"""

app = App()


async def count_one(ctx, count):
    sent_at = await ctx.signal("go")
    # No call depends on the clock, and the last value to be published is that of the newest signal.
    ctx.publish(count=count + 1, took=time.monotonic() - sent_at)
    return count + 1


@app.workflow
async def restarting(ctx, count):
    await ctx.restart(await count_one(ctx, count))


@app.workflow
async def looping(ctx, count):
    while True:
        count = await count_one(ctx, count)


def entities(rig):
    def until_counted(task_id, count):
        while not rig.value(_HAS_COUNTED, count, task_id):
            time.sleep(0.02)

    def age(task_id, signals):
        for first in range(0, signals, BULK):
            last = min(first + BULK, signals)
            rig.signal_all([task_id] * (last - first))
            until_counted(task_id, last)

    def wake(task_id, count):
        rig.client.signal(task_id, "go", time.monotonic())
        until_counted(task_id, count)
        return rig.value("select published -> 'took' from noeta.tasks where task_id = %s", task_id)

    figures = {}
    with rig.workers(app=__name__) as [worker]:
        for kind, ages in {"restarting": RESTARTS, "looping": ROUNDS}.items():
            for signals in ages:
                [task_id] = rig.start(kind, 1, input=0)
                age(task_id, signals)
                before = sum(worker.cpu_times()[:2])
                took = [wake(task_id, signals + n + 1) for n in range(WAKES)]
                seconds = sum(worker.cpu_times()[:2]) - before
                when = f"{kind}, after {signals:,} signals"
                figures[f"signal to user code, ms, {when}"] = statistics.median(took) * 1000
                figures[f"worker's CPU a wake, ms, {when}"] = seconds / WAKES * 1000
    return figures
