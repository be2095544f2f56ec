"""Gathers of 40 things and of 400, which finish one by one. Workers run this file's app."""

import asyncio
import time

from noeta_pg import App

app = App()

LOG_BYTES = "select sum(octet_length(data::text)) from noeta.events where task_id = %s"
HAS_READ = "select inbox_read_seq >= %s and status = 'waiting' from noeta.tasks where task_id = %s"


@app.workflow
async def steps(ctx, count):
    await asyncio.gather(*(ctx.step("nap", asyncio.sleep, n * 0.005) for n in range(count)))


@app.workflow
async def signals(ctx, count):
    await asyncio.gather(*(ctx.signal(f"s{n}") for n in range(count)))


@app.workflow
async def child(ctx):
    await ctx.signal("go")


@app.workflow
async def joins(ctx, count):
    children = [await ctx.spawn(child, task_id=f"{ctx.task_id}/{n}") for n in range(count)]
    await asyncio.gather(*map(ctx.join, children))


def gathers(rig):
    def finish_one_by_one(kind, task_id, count):
        for n in range(count):
            while not rig.value(HAS_READ, n, task_id):
                time.sleep(0.001)
            if kind == "signals":
                rig.client.signal(task_id, f"s{n}")
            else:
                rig.client.signal(f"{task_id}/{n}", "go")

    figures = {}
    with rig.workers(app=__name__) as [worker]:
        for kind in ("steps", "signals", "joins"):
            for count in (40, 400):
                before = sum(worker.cpu_times()[:2])
                [task_id] = rig.start(kind, 1, input=count)
                if kind != "steps":
                    finish_one_by_one(kind, task_id, count)
                rig.until([task_id], "ended")
                seconds = sum(worker.cpu_times()[:2]) - before
                figures[f"µs of the worker's CPU for each of {count:,} {kind}"] = seconds / count * 1e6
                figures[f"log bytes for each of {count:,} {kind}"] = rig.value(LOG_BYTES, task_id) / count
    return figures
