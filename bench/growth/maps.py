"""`ctx.map` with a window, beside spawning every child and joining once. Workers run this file's app."""

import os
import time

from noeta_pg import App

CHILDREN = [int(count) for count in os.environ.get("MAP_CHILDREN", "200,2000,20000").split(",")]
WINDOWS = (10, 100)

app = App()


@app.workflow
async def child(ctx, number):
    return number


@app.workflow
async def parent(ctx, plan):
    numbers = list(range(plan["children"]))
    if plan["window"]:
        results = await ctx.map(child, numbers, window=plan["window"])
    else:
        results = await ctx.join([await ctx.spawn(child, number) for number in numbers])
    assert results == numbers


def maps(rig):
    """The one worker runs the children too, so its CPU includes theirs."""

    def run(children, window):
        since = time.time()
        return rig.seconds_to_end(rig.start("parent", 1, input={"children": children, "window": window}), since)

    figures = {}
    with rig.workers(app=__name__) as [worker]:
        run(50, 10)  # Opens the worker's connections, and prepares its statements.
        for children in CHILDREN:
            for window in (*WINDOWS, None):
                before = sum(worker.cpu_times()[:2])
                seconds = run(children, window)
                cpu = sum(worker.cpu_times()[:2]) - before
                how = f"{children:,}, " + (f"window {window}" if window else "all at once")
                figures[f"µs of the worker's CPU a child, of {how}"] = cpu / children * 1e6
                figures[f"seconds for {how}"] = seconds
    return figures
