"""The code of the innocent tasks, and of their neighbours."""

import asyncio
import time

from noeta_pg import App

app = App()


def hold(conn, seconds):
    conn.execute("select pg_sleep(%s)", [seconds])


def crunch():
    began = time.thread_time()
    while time.thread_time() - began < 0.1:
        sum(range(20_000))


@app.workflow
async def innocent(ctx):
    await ctx.step("charge", asyncio.sleep, 0.2)
    await ctx.sleep(0.2)
    await ctx.transaction("book", hold, 0)


@app.workflow
async def dawdler(ctx, seconds):
    await ctx.step("dawdle", asyncio.sleep, seconds, retry_safe=True)


@app.workflow
async def parent(ctx, children):
    await ctx.join([await ctx.spawn(dawdler, 0.3) for _ in range(children)])


@app.workflow
async def counter(ctx, rows):
    return len(rows)


@app.workflow
async def cruncher(ctx, width):
    await asyncio.gather(*(ctx.step("crunch", crunch, retry_safe=True) for _ in range(width)))


@app.workflow
async def hoarder(ctx):
    await ctx.transaction("hoard", hold, 60)
